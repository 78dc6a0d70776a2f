/* Register tiles. Every type becomes f32 exactly, and a sum's order is the same in every shape of
 * tile, so a query's bits do not depend on which others it is tiled with. */
#include "cpu/attention/tiles.h"

#include "core/blocks.h"
#include "cpu/products/words.h"

enum {
    GROUP = TKS_GROUP,
    MAX_GROUPS = TKS_MAX_HEAD_DIM / GROUP,
    TILE_DOTS = REGISTERS / 2, /* that are summed at once, each in a vector of its own */
    CHAIN = 32 * LANES,        /* columns summed in a row: more could exceed the error budget */
    EXPAND_QUERIES = 12        /* from here on, tiles would convert a row too many times */
};

/* One vector on x86, and four with NEON. */
typedef float tile_dots __attribute__((vector_size(TILE_DOTS * sizeof(float))));

/* A step as the tiles read it. */
typedef struct source {
    step_rows rows;
    step_cursor ahead;
    int64_t dim, pace;
    float scales[MAX_GROUPS][STEP]; /* of Q8_0 */
} source;

#define WITH_CACHE_TYPE(type, function, ...)                                                       \
    ((type) == TKS_Q8_0 ? function(TKS_Q8_0, __VA_ARGS__) : WITH_TYPE(type, function, __VA_ARGS__))

INLINE int64_t bytes_of(tks_type type, uint64_t columns) {
    if (type != TKS_Q8_0) return (int64_t)columns * tks_element_bytes(type);
    return (int64_t)(columns / GROUP * TKS_Q8_0_BYTES + columns % GROUP);
}

/* The vector `index` of a run that starts at `from`, and either starts or stays in a group. */
INLINE vf load_vector(tks_type type, const char *from, const float *scale, int64_t index) {
    from += bytes_of(type, index * LANES);
    if (type != TKS_Q8_0) return vf_load(from, type);
    return vw_to_float(vw_load_signed_bytes(from + 2)) *
           vf_set(scale[index * LANES / GROUP * STEP]);
}

/* Scalar moves leave the vector units one conversion for a whole step's scales. */
static void gather_scales(source *from) {
    uint16_t bits[MAX_GROUPS][STEP];
    const int64_t groups = from->dim / GROUP;
    for (int64_t group = 0; group < groups; group++) {
        const int64_t at = from->rows.offset + group * TKS_Q8_0_BYTES;
        UNROLL
        for (int i = 0; i < STEP; i++) memcpy(&bits[group][i], from->rows.starts[i] + at, 2);
    }
    for (int64_t group = 0; group < groups; group++)
        for (int i = 0; i < STEP; i += LANES)
            vf_store(&from->scales[group][i], TKS_F32, vf_load(&bits[group][i], TKS_F16));
}

INLINE void expand_row(tks_type type, const source *from, int64_t row, float *to) {
    const char *start = from->rows.starts[row] + from->rows.offset;
    const int64_t dim = from->dim;
    int64_t column = 0;
    for (; column + GROUP <= dim; column += GROUP, start += bytes_of(type, GROUP)) {
        UNROLL
        for (int64_t i = 0; i < GROUP / LANES; i++)
            vf_store(to + column + i * LANES, TKS_F32,
                     load_vector(type, start, &from->scales[column / GROUP][row], i));
    }
    if (type == TKS_Q8_0 || column == dim) return;
    for (int64_t i = 0; column + i < dim; i += LANES)
        vf_store(to + column + i, TKS_F32, vf_load_within(start, type, i, dim - column));
    for (int64_t i = dim; i < padded(dim); i++) to[i] = 0;
}

/* Returns the type to read. Rows that many tiles need, or that end within a vector, are first
 * expanded to f32. */
static tks_type open_step(const kv_step *step, const char *expanded[STEP], source *from) {
    from->rows = step->rows, from->ahead = step->ahead;
    from->dim = step->dim, from->pace = step->pace;
    if (step->type == TKS_Q8_0) gather_scales(from);
    if (step->dim % LANES == 0 && (step->queries < EXPAND_QUERIES || step->type == TKS_F32))
        return step->type;
    for (int64_t row = 0; row < STEP; row++) {
        WITH_CACHE_TYPE(step->type, expand_row, from, row, step->expanded[row]);
        expanded[row] = (const char *)step->expanded[row];
    }
    from->rows = (step_rows){expanded, 0}, from->dim = padded(step->dim);
    return TKS_F32;
}

/* What goes with multiplying `count` columns of one row. */
INLINE void prefetch_columns(tks_type type, source *from, int64_t count) {
    step_cursor *ahead = &from->ahead;
    prefetch_bytes(ahead->starts[ahead->row], ahead->at,
                   type == TKS_Q8_0 ? count : bytes_of(type, count));
    ahead->at += count * from->pace >> 5;
    if (__builtin_expect(ahead->at >= ahead->end, 0))
        ahead->at = ahead->first, ahead->row = (ahead->row + 1) & (STEP - 1);
}

/* Adds `vectors` from `column` on, of the rows from `row`, to sums[query * stride + their number].
 */
INLINE void dot_columns(tks_type type, int queries, int rows, int vectors, source *from,
                        int64_t row, int64_t column, query_row *q, int stride, vf *sums) {
    const int64_t at = from->rows.offset + bytes_of(type, column);
    UNROLL_ALL
    for (int r = 0; r < rows; r++) prefetch_columns(type, from, vectors * LANES);
    UNROLL_ALL
    for (int64_t v = 0; v < vectors; v++) {
        vf keys[TILE_DOTS];
        UNROLL_ALL
        for (int r = 0; r < rows; r++)
            keys[r] = load_vector(type, from->rows.starts[row + r] + at,
                                  &from->scales[(uint64_t)column / GROUP][row + r], v);
        UNROLL_ALL
        for (int i = 0; i < queries; i++) {
            const vf query = vf_in_register(vf_load(q[i] + column + v * LANES, TKS_F32));
            UNROLL_ALL
            for (int r = 0; r < rows; r++)
                sums[i * stride + r] = vf_fma(keys[r], query, sums[i * stride + r]);
        }
    }
}

/* A tile's dot products, query by query, over the columns from `first` to `end`. */
INLINE tile_dots dot_tile(tks_type type, int queries, source *from, int64_t row, int64_t first,
                          int64_t end, query_row *q) {
    const int stride = TILE_DOTS / queries, rows = stride < 4 ? stride : 4;
    vf sums[TILE_DOTS];
    UNROLL_ALL
    for (int i = 0; i < TILE_DOTS; i++) sums[i] = vf_set(0);
    UNROLL_ALL
    for (int r = 0; r < stride; r += rows) {
        int64_t column = first;
        ROLLED
        for (; column + GROUP <= end; column += GROUP)
            dot_columns(type, queries, rows, GROUP / LANES, from, row + r, column, q, stride,
                        sums + r);
        ROLLED
        for (; type != TKS_Q8_0 && column < end; column += LANES)
            dot_columns(type, queries, rows, 1, from, row + r, column, q, stride, sums + r);
    }
    union {
        vf parts[TILE_DOTS / LANES];
        tile_dots whole;
    } dots;
    UNROLL_ALL
    for (int64_t i = 0; i < TILE_DOTS / LANES; i++) dots.parts[i] = vf_sums_of(sums + i * LANES);
    return dots.whole;
}

INLINE void dot_step(tks_type type, int queries, source *from, query_row *q, float *scores) {
    const int64_t rows = TILE_DOTS / queries;
    ROLLED
    for (int64_t row = 0; row < STEP; row += rows) {
        tile_dots dots = {0};
        ROLLED
        for (int64_t first = 0; first < from->dim; first += CHAIN)
            dots += dot_tile(type, queries, from, row, first, min_i64(first + CHAIN, from->dim), q);
        UNROLL_ALL
        for (int64_t i = 0; i < queries; i++)
            memcpy(scores + i * LEAF + row, (const float *)&dots + i * rows, rows * sizeof(float));
    }
}

/* The queries of the next tile. */
INLINE int64_t tile_of(int64_t left) {
    return left >= TILE_QUERIES ? TILE_QUERIES : left > 1 ? 2 : 1;
}

void PER_ISA(dot_keys)(const kv_step *step, query_row *q, leaf_row *scores, int64_t first) {
    const char *expanded[STEP];
    source from;
    const tks_type type = open_step(step, expanded, &from);
    for (int64_t i = 0, count; i < step->queries; i += count) {
        count = tile_of(step->queries - i);
        float *to = (float *)(scores + i) + first;
        if (count == TILE_QUERIES)
            WITH_CACHE_TYPE(type, dot_step, TILE_QUERIES, &from, q + i, to);
        else if (count == 2)
            WITH_CACHE_TYPE(type, dot_step, 2, &from, q + i, to);
        else
            WITH_CACHE_TYPE(type, dot_step, 1, &from, q + i, to);
    }
}

INLINE void add_tile(tks_type type, int queries, int vectors, source *from, int64_t column,
                     const float *weights, bool is_fresh, float *to) {
    const int64_t at = from->rows.offset + bytes_of(type, column), dim = from->dim;
    vf sums[TILE_QUERIES][4];
    UNROLL_ALL
    for (int64_t i = 0; i < (int64_t)queries * vectors; i++) {
        const float *kept = to + i / vectors * dim + column + i % vectors * LANES;
        sums[i / vectors][i % vectors] = is_fresh ? vf_set(0) : vf_load(kept, TKS_F32);
    }
    ROLLED
    for (int64_t row = 0; row < STEP; row++) {
        prefetch_columns(type, from, vectors * LANES);
        vf values[4];
        UNROLL_ALL
        for (int v = 0; v < vectors; v++)
            values[v] = load_vector(type, from->rows.starts[row] + at,
                                    &from->scales[(uint64_t)column / GROUP][row], v);
        UNROLL_ALL
        for (int64_t i = 0; i < queries; i++) {
            const vf weight = vf_set(weights[i * LEAF + row]);
            UNROLL_ALL
            for (int v = 0; v < vectors; v++) sums[i][v] = vf_fma(values[v], weight, sums[i][v]);
        }
    }
    UNROLL_ALL
    for (int64_t i = 0; i < (int64_t)queries * vectors; i++)
        vf_store(to + i / vectors * dim + column + i % vectors * LANES, TKS_F32,
                 sums[i / vectors][i % vectors]);
}

INLINE void add_step(tks_type type, int queries, source *from, const float *weights, bool is_fresh,
                     float *sums) {
    const int64_t widest = queries * 4 <= REGISTERS / 2 ? 4 : 2;
    int64_t column = 0;
    ROLLED
    for (; column + widest * LANES <= from->dim; column += widest * LANES)
        add_tile(type, queries, widest, from, column, weights, is_fresh, sums);
    if (widest > 2 && column + 2 * LANES <= from->dim) {
        add_tile(type, queries, 2, from, column, weights, is_fresh, sums);
        column += 2 * LANES;
    }
    if (type != TKS_Q8_0 && column < from->dim)
        add_tile(type, queries, 1, from, column, weights, is_fresh, sums);
}

void PER_ISA(add_values)(const kv_step *step, leaf_row *weights, int64_t first, bool is_fresh,
                         float *sums) {
    const char *expanded[STEP];
    source from;
    const tks_type type = open_step(step, expanded, &from);
    for (int64_t i = 0, count; i < step->queries; i += count) {
        count = tile_of(step->queries - i);
        const float *own = (const float *)(weights + i) + first;
        float *to = sums + i * from.dim;
        if (count == TILE_QUERIES)
            WITH_CACHE_TYPE(type, add_step, TILE_QUERIES, &from, own, is_fresh, to);
        else if (count == 2)
            WITH_CACHE_TYPE(type, add_step, 2, &from, own, is_fresh, to);
        else
            WITH_CACHE_TYPE(type, add_step, 1, &from, own, is_fresh, to);
    }
}
