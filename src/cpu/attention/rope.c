/* The rotary embedding. A token's angles are worked out once, and spread into a cosine and a signed
 * sine for each column. Both pairings are then x * cos + partner * sin. */
#include "cpu/norm.h"
#include "cpu/schedule.h"

enum { ROOM = TKS_MAX_HEAD_DIM + LANES, ELEMENTS_PER_LOGIT = 2 /* that take about as long */ };

typedef struct rotation {
    _Alignas(vf) float cosines[ROOM], sines[ROOM];
} rotation;

/* Taylor's series, which within an eighth of a turn are good to 3e-8. */
INLINE void sine_and_cosine(vf x, vf *sine, vf *cosine) {
    static const float odd[] = {1 / 362880.0F, -1 / 5040.0F, 1 / 120.0F, -1 / 6.0F};
    static const float even[] = {1 / 40320.0F, -1 / 720.0F, 1 / 24.0F, -1 / 2.0F};
    const vf square = x * x;
    vf odd_sum = vf_set(odd[0]), even_sum = vf_set(even[0]);
    UNROLL
    for (int i = 1; i < 4; i++) {
        odd_sum = vf_fma(odd_sum, square, vf_set(odd[i]));
        even_sum = vf_fma(even_sum, square, vf_set(even[i]));
    }
    *sine = vf_fma(odd_sum * square, x, x), *cosine = vf_fma(even_sum, square, vf_set(1));
}

/* The whole quarter turns come off in double, where the product is exact enough. */
INLINE void turn_by(vf frequencies, double quarters_per_radian, vf *sine, vf *cosine) {
    typedef double doubles __attribute__((vector_size(2 * sizeof(vf))));
    typedef uint64_t longs __attribute__((vector_size(2 * sizeof(vf))));
    const double rounder = 0x1.8p52; /* leaves the nearest integer in the low bits */
    const doubles quarters = __builtin_convertvector(frequencies, doubles) * quarters_per_radian;
    const doubles rounded = quarters + rounder;
    const doubles rest = (quarters - (rounded - rounder)) * (0.25 / TKS_TURNS_PER_RADIAN);
    const vw whole = __builtin_convertvector((longs)rounded, vw);
    vf s, c;
    sine_and_cosine(__builtin_convertvector(rest, vf), &s, &c);
    const vw_signed is_odd = (whole & 1) == 1;
    *sine = (vf)(vw_select(is_odd, (vw)c, (vw)s) ^ (whole & 2) << 30);
    *cosine = (vf)(vw_select(is_odd, (vw)s, (vw)c) ^ ((whole + 1) & 2) << 30);
}

static void find_rotation(const tks_rope_job *job, int64_t token, rotation *to) {
    const int64_t pairs = job->rotary_dim / 2;
    const double position = (double)tks_load_id(job->positions, job->positions_type, token);
    rotation of_pairs;
    for (int64_t j = 0; j < pairs; j += LANES) {
        vf sine, cosine;
        turn_by(vf_load_within(job->frequencies, TKS_F32, j, pairs),
                position * (4 * TKS_TURNS_PER_RADIAN), &sine, &cosine);
        vf_store(of_pairs.sines + j, TKS_F32, sine * job->scale);
        vf_store(of_pairs.cosines + j, TKS_F32, cosine * job->scale);
    }
    const int64_t step = job->is_interleaved ? 2 : 1, apart = job->is_interleaved ? 1 : pairs;
    for (int64_t j = 0; j < pairs; j++) {
        to->cosines[j * step] = to->cosines[j * step + apart] = of_pairs.cosines[j];
        to->sines[j * step] = -of_pairs.sines[j], to->sines[j * step + apart] = of_pairs.sines[j];
    }
}

/* Within each pair of lanes. */
INLINE vf swap_neighbours(vf x) {
    typedef uint64_t pairs __attribute__((vector_size(sizeof(vf))));
    return (vf)((pairs)x << 32 | (pairs)x >> 32);
}

/* Turns `count` columns from `first`, whose partners are that far `apart`, or for 0 their
 * neighbours. It writes whole vectors. */
INLINE void rotate_run(const rotation *by, const float *x, float *y, int64_t first, int64_t count,
                       int64_t apart) {
    for (int64_t at = first, end = first + count; at < end; at += LANES) {
        const vf own = vf_load_within(x, TKS_F32, at, end);
        const vf partner =
            apart ? vf_load_within(x, TKS_F32, at + apart, end + apart) : swap_neighbours(own);
        vf_store(y + at, TKS_F32,
                 vf_fma(partner, vf_load_within(by->sines, TKS_F32, at, end),
                        own * vf_load_within(by->cosines, TKS_F32, at, end)));
    }
}

static void rotate_head(const tks_rope_job *job, const rotation *by, const float *x, float *y) {
    const int64_t rotary_dim = job->rotary_dim, pairs = rotary_dim / 2;
    if (job->is_interleaved) {
        rotate_run(by, x, y, 0, rotary_dim, 0);
    } else {
        rotate_run(by, x, y, 0, pairs, pairs);
        rotate_run(by, x, y, pairs, pairs, -pairs);
    }
    if (rotary_dim < job->dim)
        memcpy(y + rotary_dim, x + rotary_dim, (size_t)(job->dim - rotary_dim) * sizeof *y);
}

/* The page of `place` is -1 unless the side is appended. */
static void rotate_side(const tks_rope_job *job, const tks_rope_side *side, const rotation *by,
                        int64_t token, tks_kv_place place) {
    const tks_kv *cache = &job->append.cache;
    const int64_t dim = job->dim;
    _Alignas(vf) float widened_weight[ROOM], own[ROOM], y[ROOM];
    const float *weight =
        side->weight ? as_floats(job->weight_type, side->weight, dim, widened_weight) : NULL;
    vf_store(y + dim, TKS_F32, vf_set(0)); /* rounding reads whole vectors */
    for (int32_t head = 0; head < side->heads; head++) {
        const float *x = as_floats(job->type, tks_head_address(&side->from, token, head), dim, own);
        if (weight) {
            scale_floats(own, x, inverse_rms(sum_of_squares(x, dim), dim, job->epsilon), weight,
                         job->weight_offset, dim);
            x = own;
        }
        rotate_head(job, by, x, y);
        void *output = side->to.data ? tks_head_address(&side->to, token, head) : NULL;
        if (output) PER_ISA(write_row)(job->type, output, TKS_F32, y, dim);
        if (place.page < 0) continue;
        round_floats(job->type, y, dim);
        PER_ISA(write_row)(cache->type, tks_kv_row(&cache->keys, place, head), TKS_F32, y, dim);
    }
}

static void rotate_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const tks_rope_job *job = opaque;
    const tks_append_job *append = &job->append;
    const tks_kv_place nowhere = {-1, 0};
    for (int64_t token = first; token < end; token++) {
        const tks_kv_place place = append->slots ? tks_place_to_append(append, token) : nowhere;
        rotation by;
        find_rotation(job, token, &by);
        if (job->q.heads) rotate_side(job, &job->q, &by, token, nowhere);
        if (job->keys.heads) rotate_side(job, &job->keys, &by, token, place);
        if (place.page < 0 || !append->values.data) continue;
        PER_ISA(write_heads)(&append->cache, &append->cache.values, place, &append->values, token);
    }
}

tks_status PER_ISA(rope)(const tks_exec *exec, const tks_rope_job *job) {
    const int64_t elements = (int64_t)(job->q.heads + 2 * job->keys.heads) * job->dim;
    run_ranges(exec->device, job->tokens, elements / ELEMENTS_PER_LOGIT, rotate_range, job);
    return TKS_OK;
}
