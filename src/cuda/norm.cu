// RMSNorm. For a token it is a chain of latencies between two products, so a thread starts all its
// loads at once, and holds its 16 elements in registers from there to the stores. The block is small
// enough to sit beside a product's, which then streams its weights in the meantime.
//
// Rows that are too wide for that, or not in vectors, are read anew for each pass, with the same
// bits.
#include <type_traits>

#include "cuda/gpu.cuh"
#include "cuda/norm.cuh"

namespace tks {
namespace {

constexpr int kPieces = 2, kMaxTeam = 512;
constexpr int kSharedThreads = 128; // of a block with several teams

enum class Form { kPlain, kAddFirst, kAddAfter };

struct Rows {
    char *first;
    int64_t stride; // in bytes
    int element_bytes;
    tks_type type;

    Rows() = default;
    Rows(const void *array, tks_type of, int64_t step)
        : first(static_cast<char *>(const_cast<void *>(array))), stride(step * tks_stride_unit(of)),
          element_bytes(static_cast<int>(tks_stride_unit(of))), type(of) {}

    TKS_DEVICE char *at(int64_t row, int column) const {
        return first + row * stride + column * element_bytes;
    }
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
template <Form kForm, bool kHeld> class Share {
  public:
    // A team past the last row has no columns.
    TKS_DEVICE explicit Share(const NormParams &p)
        : p_(p), row_(int64_t{blockIdx.x} * p.block_rows + (thread_id() >> p.team_bits)),
          width_(row_ < p.rows ? p.width : 0),
          start_((thread_id() & ((1 << p.team_bits) - 1)) * kPiece), column_(start_) {}

    TKS_DEVICE void prefetch_weights() const {
#pragma unroll
        for (int n = 0; n < kPieces; n++) {
            if (count(n) <= 0) continue;
            if (p_.weight.first) prefetch(p_.weight.at(0, column(n)));
            if (kForm == Form::kAddAfter && p_.next_weight.first)
                prefetch(p_.next_weight.at(0, column(n)));
        }
    }

    TKS_DEVICE void fetch() {
        RawPiece x[kPieces];
        fetch(p_.x, x);
        if (kForm != Form::kPlain) fetch(p_.residual, residual_);
        fetch(p_.weight, weight_);
        if (kForm == Form::kAddAfter) fetch(p_.next_weight, next_weight_);
#pragma unroll
        for (int n = 0; n < kPieces; n++) x[n].widen(p_.x.type, values_[n]);
    }

    // Calls visit() for every round, with x in hand. A held row has one, and is already there.
    template <class Visit> TKS_DEVICE void each_round(Visit visit) {
        if constexpr (kHeld) {
            visit();
        } else {
#pragma unroll 1
            for (column_ = start_; column_ - start_ < p_.width;
                 column_ += kPieces * kPiece * p_.team_threads) {
                fetch();
                visit();
            }
        }
    }

    // Of what prepare() leaves in hand.
    template <class Prepare> TKS_DEVICE float find_inverse(float *partials, Prepare prepare) {
        std::conditional_t<kHeld, float, double> squares = 0;
        each_round([&] {
            prepare();
            squares += sum_of_squares(values_[0]) + sum_of_squares(values_[1]);
        });
        return inverse_rms(team_sum(static_cast<float>(squares), p_.team_threads, 0, partials),
                           p_.inverse_width, p_.epsilon);
    }

    // Turns x into the sum.
    TKS_DEVICE void add(float x_inverse) {
        if (kForm == Form::kPlain) return;
        if (kForm == Form::kAddAfter) scale(x_inverse, weight_, p_.offset);
#pragma unroll
        for (int n = 0; n < kPieces; n++) {
            Piece residual;
            residual_[n].widen(p_.residual.type, residual);
#pragma unroll
            for (int i = 0; i < kPiece; i++) values_[n][i] += residual[i];
            round_piece(p_.residual.type, values_[n]);
        }
    }

    TKS_DEVICE void write(float sum_inverse) {
        if (kForm != Form::kPlain && p_.sum.first) store(p_.sum);
        if (kForm != Form::kAddAfter)
            scale(sum_inverse, weight_, p_.offset);
        else if (p_.next_weight.first)
            scale(sum_inverse, next_weight_, p_.next_offset);
        if (p_.y.type != TKS_Q8_0) return store(p_.y);
#pragma unroll
        for (int n = 0; n < kPieces; n++)
            quantize_piece(count(n) > 0 ? p_.y.at(row_, 0) : nullptr, column(n), values_[n]);
    }

  private:
    TKS_DEVICE int column(int n) const { return column_ + n * kPiece * p_.team_threads; }
    TKS_DEVICE int count(int n) const { return width_ - column(n); }

    TKS_DEVICE void fetch(const Rows &from, RawPiece (&to)[kPieces]) const {
#pragma unroll
        for (int n = 0; n < kPieces; n++)
            to[n].template fetch<kHeld>(from.at(row_, column(n)), from.type,
                                        from.first ? count(n) : 0);
    }

    TKS_DEVICE void store(const Rows &to) const {
#pragma unroll
        for (int n = 0; n < kPieces; n++)
            store_piece<kHeld>(to.at(row_, column(n)), to.type, count(n), values_[n]);
    }

    TKS_DEVICE void scale(float inverse, const RawPiece (&weight)[kPieces], float offset) {
#pragma unroll
        for (int n = 0; n < kPieces; n++)
            scale_piece(values_[n], inverse, weight[n], p_.weight.type, offset);
    }

    const NormParams &p_;
    const int64_t row_;
    const int width_, start_;
    int column_;
    Piece values_[kPieces];
    RawPiece residual_[kPieces], weight_[kPieces], next_weight_[kPieces];
};

template <Form kForm, bool kHeld>
__global__ __launch_bounds__(kMaxTeam, kHeld && kForm != Form::kAddAfter ? 2 : 1) void norm_kernel(
    const __grid_constant__ NormParams p) {
    __shared__ float partials[2][kMaxTeam / kWarp];
    Share<kForm, kHeld> share(p);
    share.prefetch_weights();
    await_predecessor();
    if (kHeld) share.fetch();
    const float x_inverse = kForm == Form::kAddAfter ? share.find_inverse(partials[0], [] {}) : 1;
    const bool ends_with_norm = kForm != Form::kAddAfter || p.next_weight.first;
    const auto add = [&] { share.add(x_inverse); };
    const float sum_inverse = ends_with_norm ? share.find_inverse(partials[1], add) : 1;
    share.each_round([&] {
        if (!kHeld || !ends_with_norm) add();
        share.write(sum_inverse);
    });
}

using NormKernel = void (*)(NormParams);

template <Form kForm> NormKernel kernel_of(bool is_held) {
    return is_held ? norm_kernel<kForm, true> : norm_kernel<kForm, false>;
}

NormKernel kernel_of(Form form, bool is_held) {
    if (form == Form::kPlain) return kernel_of<Form::kPlain>(is_held);
    return form == Form::kAddFirst ? kernel_of<Form::kAddFirst>(is_held)
                                   : kernel_of<Form::kAddAfter>(is_held);
}

// A row's bits depend on this, and so it depends on the width alone. Q8_0 needs four lanes.
int team_for(int width) {
    const int wanted = ceil_div(width, kPieces * kPiece);
    if (wanted <= kWarp) return std::max(1 << ceil_log2(wanted), TKS_GROUP / kPiece);
    return std::min(ceil_div(wanted, kWarp) * kWarp, kMaxTeam);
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
    p.team_threads = team_for(p.width), p.team_bits = ceil_log2(p.team_threads);
    p.block_rows = p.team_threads <= kWarp ? kSharedThreads / p.team_threads : 1;
    p.inverse_width = 1 / static_cast<float>(p.width), p.epsilon = args->epsilon;
    p.offset = args->weight ? args->weight_offset : 1, p.next_offset = args->weight_offset;

    bool is_held = p.width % kPiece == 0 && p.width <= kMaxTeam * kPieces * kPiece;
    for (const Rows &rows : {p.x, p.residual, p.weight, p.next_weight, p.sum, p.y})
        is_held &= rows.type == TKS_Q8_0 ||
                   is_in_vectors(rows.first, rows.type, rows.stride / rows.element_bytes);
    const Form form = !args->residual        ? Form::kPlain
                      : args->residual_after ? Form::kAddAfter
                                             : Form::kAddFirst;
    return launch(exec, kernel_of(form, is_held),
                  {ceil_div<int64_t>(p.rows, p.block_rows), p.block_rows * p.team_threads}, p);
}

} // namespace

tks_status install_rms_norm(Gpu &gpu, tks_kernels &kernels) {
    kernels.rms_norm = run_rms_norm;
    for (const Form form : {Form::kPlain, Form::kAddFirst, Form::kAddAfter})
        for (const bool is_held : {false, true})
            TKS_TRY(load_for_overlap(gpu, kernel_of(form, is_held)));
    return TKS_OK;
}

} // namespace tks
