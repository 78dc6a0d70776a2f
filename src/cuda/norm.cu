// RMSNorm, in three ways that give a row the same bits.
//
// For a few tokens it is a chain of latencies between two products. So a thread takes one piece,
// has its addresses ready before the wait, starts all its loads at once, and knows their type. The
// block is small enough to sit beside a product's, which streams its weights in the meantime.
//
// For many, a thread holds two pieces, which keeps more bytes under way. Rows that are too wide to
// hold, or not in vectors, are read anew for each pass.
#include "cuda/gpu.cuh"
#include "cuda/norm.cuh"

namespace tks {
namespace {

constexpr int kMaxHeldWidth = kMaxThreads * kPiece;
constexpr int kSharedThreads = 128; // of a block with several teams
constexpr tks_type kAnyType = -1;

enum class Form { kPlain, kAddFirst, kAddAfter };

template <bool kHolds, int kEach, tks_type kInputs> struct Way {
    static constexpr bool kHeld = kHolds;
    static constexpr int kPieces = kEach, kMaxTeam = kMaxThreads / kEach;
    static constexpr tks_type kType = kInputs;
};
using Streamed = Way<false, 2, kAnyType>;
using Bulk = Way<true, 2, kAnyType>;
template <tks_type kType> using Quick = Way<true, 1, kType>;

struct Rows {
    char *first;
    int64_t stride; // in bytes
    tks_type type;

    Rows() = default;
    Rows(const void *array, tks_type of, int64_t step)
        : first(static_cast<char *>(const_cast<void *>(array))), stride(step * tks_stride_unit(of)),
          type(of) {}
};

struct NormParams {
    Rows x, residual, weight, next_weight, sum, y;
    int64_t rows;
    int width, team_threads;
    int team_bits; // for a block that is one team, enough to number its threads
    int block_rows;
    float inverse_width, epsilon, offset, next_offset;
};

// A thread's pieces in one round over the row.
template <Form kForm, class Way> class Share {
    static constexpr int kPieces = Way::kPieces;
    static constexpr bool kHeld = Way::kHeld, kAdds = kForm != Form::kPlain;
    static constexpr bool kAddsAfter = kForm == Form::kAddAfter;

  public:
    // A team past the last row has no columns.
    TKS_DEVICE explicit Share(const NormParams &p) : p_(p) {
        const int64_t row = int64_t{blockIdx.x} * p.block_rows + (thread_id() >> p.team_bits);
        const int column = (thread_id() & ((1 << p.team_bits) - 1)) * kPiece;
        const auto start = [&](const Rows &rows, int offset) {
            char *at = rows.first ? rows.first + row * rows.stride + offset : nullptr;
            return kPieces == 1 ? pinned(at) : at;
        };
        const auto start_input = [&](const Rows &rows) {
            return start(rows, bytes_of(type_of(rows), column));
        };
        left_ = (row < p.rows ? p.width : 0) - column;
        x_ = start_input(p.x), weight_ = start_input(p.weight);
        if (kAdds) residual_ = start_input(p.residual), sum_ = start_input(p.sum);
        if (kAddsAfter) next_weight_ = start_input(p.next_weight);
        y_ = start(p.y, p.y.type == TKS_Q8_0 ? codes_offset(column) : bytes_of(p.y.type, column));
        if (kPieces > 1 || left_ <= 0) return;
        if (weight_) prefetch(weight_);
        if (next_weight_) prefetch(next_weight_);
    }

    TKS_DEVICE void fetch() {
        RawPiece x[kPieces];
        fetch(x_, p_.x, x);
        if (kAdds) fetch(residual_, p_.residual, residuals_);
        fetch(weight_, p_.weight, weights_);
        if (kAddsAfter) fetch(next_weight_, p_.weight, next_weights_);
#pragma unroll
        for (int n = 0; n < kPieces; n++) x[n].widen(type_of(p_.x), values_[n]);
    }

    // Calls visit() for every round, with x in hand. A held row has one, and is already there.
    template <class Visit> TKS_DEVICE void each_round(Visit visit) {
        if constexpr (kHeld) {
            visit();
        } else {
#pragma unroll 1
            for (done_ = 0; done_ < p_.width; done_ += kPieces * kPiece * p_.team_threads) {
                fetch();
                visit();
            }
        }
    }

    // Of what prepare() leaves in hand.
    template <class Prepare>
    TKS_DEVICE float find_inverse(const TeamSum<kPieces> &sum, Prepare prepare) {
        double totals[kPieces] = {};
        float squares[kPieces] = {};
        each_round([&] {
            prepare();
#pragma unroll
            for (int n = 0; n < kPieces; n++) {
                squares[n] = sum_of_squares(values_[n]);
                if (!kHeld) squares[n] = static_cast<float>(totals[n] += squares[n]);
            }
        });
        return inverse_rms(sum(squares), p_.inverse_width, p_.epsilon);
    }

    // Turns x into the sum.
    TKS_DEVICE void add(float x_inverse) {
        if (!kAdds) return;
        if (kAddsAfter) scale(x_inverse, weights_, p_.offset);
#pragma unroll
        for (int n = 0; n < kPieces; n++) {
            Piece residual;
            residuals_[n].widen(type_of(p_.residual), residual);
#pragma unroll
            for (int i = 0; i < kPiece; i++) values_[n][i] += residual[i];
            round_piece(type_of(p_.residual), values_[n]);
        }
    }

    TKS_DEVICE void write(float sum_inverse) {
        if (sum_) store(sum_, type_of(p_.sum));
        if (!kAddsAfter)
            scale(sum_inverse, weights_, p_.offset);
        else if (next_weight_)
            scale(sum_inverse, next_weights_, p_.next_offset);
        if (p_.y.type != TKS_Q8_0) return store(y_, p_.y.type);
#pragma unroll
        for (int n = 0; n < kPieces; n++)
            quantize_piece(count(n) > 0 ? y_ + ahead(n) / TKS_GROUP * TKS_Q8_0_BYTES : nullptr,
                           values_[n]);
    }

  private:
    static TKS_DEVICE tks_type type_of(const Rows &rows) {
        return Way::kType == kAnyType ? rows.type : Way::kType;
    }
    static TKS_DEVICE int bytes_of(tks_type type, int count) {
        return count * (type == TKS_F32 ? 4 : 2);
    }

    // From the thread's first column to a piece's; and the columns from there to the row's end.
    TKS_DEVICE int ahead(int n) const { return done_ + n * kPiece * p_.team_threads; }
    TKS_DEVICE int count(int n) const { return left_ - ahead(n); }

    TKS_DEVICE void fetch(const char *from, const Rows &rows, RawPiece (&to)[kPieces]) const {
        const tks_type type = type_of(rows);
#pragma unroll
        for (int n = 0; n < kPieces; n++)
            to[n].template fetch<kHeld>(from ? from + bytes_of(type, ahead(n)) : nullptr, type,
                                        from ? count(n) : 0);
    }

    TKS_DEVICE void store(char *to, tks_type type) const {
#pragma unroll
        for (int n = 0; n < kPieces; n++)
            store_piece<kHeld>(to + bytes_of(type, ahead(n)), type, count(n), values_[n]);
    }

    TKS_DEVICE void scale(float inverse, const RawPiece (&weights)[kPieces], float offset) {
#pragma unroll
        for (int n = 0; n < kPieces; n++)
            scale_piece(values_[n], inverse, weights[n], type_of(p_.weight), offset);
    }

    const NormParams &p_;
    // At the thread's first column; null for what the call does without.
    const char *x_, *weight_, *residual_ = nullptr, *next_weight_ = nullptr;
    char *y_, *sum_ = nullptr;
    int left_, done_ = 0;
    Piece values_[kPieces];
    RawPiece residuals_[kPieces], weights_[kPieces], next_weights_[kPieces];
};

// Beside a product's block there are registers for 512 threads with 32 each, or 256 with 64.
template <Form kForm, class Way>
constexpr int kResidentBlocks = Way::kHeld && (Way::kPieces == 1 ? kForm == Form::kPlain
                                                                 : kForm != Form::kAddAfter)
                                    ? 2
                                    : 1;

template <Form kForm, class Way>
__global__ __launch_bounds__(Way::kMaxTeam, (kResidentBlocks<kForm, Way>)) void norm_kernel(
    const __grid_constant__ NormParams p) {
    __shared__ Partials partials[2];
    const TeamSum<Way::kPieces> last_sum(partials[0], p.team_threads, thread_id());
    const auto first_sum = kForm == Form::kAddAfter
                               ? TeamSum<Way::kPieces>(partials[1], p.team_threads, thread_id())
                               : last_sum;
    Share<kForm, Way> share(p);
    await_predecessor();
    if (Way::kHeld) share.fetch();
    const float x_inverse = kForm == Form::kAddAfter ? share.find_inverse(first_sum, [] {}) : 1;
    const bool ends_with_norm = kForm != Form::kAddAfter || p.next_weight.first;
    const auto add = [&] { share.add(x_inverse); };
    const float sum_inverse = ends_with_norm ? share.find_inverse(last_sum, add) : 1;
    share.each_round([&] {
        if (!Way::kHeld || !ends_with_norm) add();
        share.write(sum_inverse);
    });
}

using NormKernel = void (*)(NormParams);

template <class Way> NormKernel kernel_of(Form form) {
    if (form == Form::kPlain) return norm_kernel<Form::kPlain, Way>;
    return form == Form::kAddFirst ? norm_kernel<Form::kAddFirst, Way>
                                   : norm_kernel<Form::kAddAfter, Way>;
}

template <class Way> tks_status launch_norm(const tks_exec *exec, Form form, NormParams &p) {
    const int wanted = ceil_div(p.width, Way::kPieces * kPiece);
    p.team_threads = wanted <= kWarp ? std::max(1 << ceil_log2(wanted), TKS_GROUP / kPiece)
                                     : std::min(ceil_div(wanted, kWarp) * kWarp, Way::kMaxTeam);
    p.team_bits = ceil_log2(p.team_threads);
    p.block_rows = p.team_threads <= kWarp ? kSharedThreads / p.team_threads : 1;
    return launch(exec, kernel_of<Way>(form),
                  {ceil_div<int64_t>(p.rows, p.block_rows), p.block_rows * p.team_threads}, p);
}

tks_status run_rms_norm(const tks_exec *exec, const tks_rms_norm_args *args) {
    NormParams p = {};
    p.x = Rows(args->x, args->x_type, args->x_stride);
    p.residual = Rows(args->residual, args->residual_type, args->residual_stride);
    p.weight = Rows(args->weight, args->weight_type, 0);
    p.next_weight = Rows(args->next_weight, args->weight_type, 0);
    p.sum = Rows(args->sum, args->residual_type, args->sum_stride);
    p.y = Rows(args->y, args->y_type, args->y_stride);
    p.rows = args->rows, p.width = static_cast<int>(args->width);
    p.inverse_width = 1 / static_cast<float>(p.width), p.epsilon = args->epsilon;
    p.offset = args->weight ? args->weight_offset : 1, p.next_offset = args->weight_offset;

    bool is_held = p.width % kPiece == 0 && p.width <= kMaxHeldWidth;
    for (const Rows &rows : {p.x, p.residual, p.weight, p.next_weight, p.sum, p.y})
        is_held &= rows.type == TKS_Q8_0 || is_in_vectors(rows.first, rows.stride);
    // Up to a warp's worth of pieces, a row's bits follow its team.
    bool is_quick = p.rows <= gpu_of(exec->device).multiprocessors && p.width > kWarp * kPiece;
    for (const Rows &rows : {p.residual, p.weight, p.next_weight})
        is_quick &= !rows.first || rows.type == p.x.type;
    const auto run = !is_held              ? launch_norm<Streamed>
                     : !is_quick           ? launch_norm<Bulk>
                     : p.x.type == TKS_F32 ? launch_norm<Quick<TKS_F32>>
                     : p.x.type == TKS_F16 ? launch_norm<Quick<TKS_F16>>
                                           : launch_norm<Quick<TKS_BF16>>;
    const Form adding = args->residual_after ? Form::kAddAfter : Form::kAddFirst;
    return run(exec, args->residual ? adding : Form::kPlain, p);
}

} // namespace

tks_status install_rms_norm(Gpu &gpu, tks_kernels &kernels) {
    kernels.rms_norm = run_rms_norm;
    for (const Form form : {Form::kPlain, Form::kAddFirst, Form::kAddAfter})
        for (const auto find : {kernel_of<Streamed>, kernel_of<Bulk>, kernel_of<Quick<TKS_F32>>,
                                kernel_of<Quick<TKS_F16>>, kernel_of<Quick<TKS_BF16>>})
            TKS_TRY(load_for_overlap(gpu, find(form)));
    return TKS_OK;
}

} // namespace tks
