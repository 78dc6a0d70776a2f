/* Gets rows back out of their strips. Codes are transposed while they are still bytes, and each row
 * is then widened and written in runs of 256 columns. */
#include "cpu/kernels.h"
#include "cpu/products/decode.h"
#include "cpu/schedule.h"

enum { RUN = WIDE_GROUPS * GROUP, PAIR = 2 * LANES };

typedef struct expansion {
    const tks_weights *weights;
    const char *matrix;
    const layout *form;
    block_decoder decode;
    void *output;
    int64_t output_stride;
    tks_type output_type;
    float scale;
    bool stream;
    codebook book;
} expansion;

/* Some rows of one strip, the first of which goes to `output`. */
typedef struct strip_rows {
    const char *strip;
    int64_t first_lane, end_lane;
    void *output;
} strip_rows;

/* Each row's run: floats, or levels in the order of their columns. */
typedef struct transposed {
    union {
        float floats[LANES][RUN];
        int8_t levels[LANES][RUN];
    };
    tile tiles[WIDE_GROUPS];
} transposed;

INLINE void transpose_floats(tks_type type, const char *run, int64_t count, transposed *to) {
    for (int64_t first = 0; first < count; first += LANES) {
        vw square[LANES];
        UNROLL
        for (int64_t i = 0; i < LANES; i++)
            square[i] = (vw)vf_load(tks_element(run, type, (first + i) * LANES), type);
        vw_transpose(square);
        UNROLL
        for (int64_t lane = 0; lane < LANES; lane++)
            vw_store(to->floats[lane] + first, square[lane]);
    }
}

static void transpose_codes(const expansion *job, const char *run, int64_t count, transposed *to) {
    const int64_t bytes = block_bytes(job->form);
    for (int64_t g = 0; g * GROUP < count; g += job->form->groups, run += bytes)
        job->decode(run, &job->book, to->tiles + g);
    for (int64_t first = 0; 4 * first < count; first += LANES) {
        const tile *tiles = to->tiles + first / QUADS;
        const int64_t skipped = (int)LANES < QUADS ? first % QUADS : 0;
        vw square[LANES];
        UNROLL
        for (int64_t i = 0; i < LANES; i++)
            square[i] = tiles[i / QUADS].levels[skipped + i % QUADS];
        vw_transpose(square);
        UNROLL
        for (int64_t lane = 0; lane < LANES; lane++)
            vw_store(to->levels[lane] + 4 * first, reorder_columns(square[lane]));
    }
}

INLINE void write_vector(bool stream, void *to, vf bits) {
    if (stream)
        vf_stream(to, TKS_F32, bits);
    else
        vf_store(to, TKS_F32, bits);
}

/* In whole vectors: streaming stores of half the width reach half the speed. */
INLINE void write_pair(tks_type type, bool stream, void *to, vf a, vf b) {
    if (type == TKS_F32) {
        write_vector(stream, to, a);
        write_vector(stream, (float *)to + LANES, b);
    } else {
        write_vector(stream, to,
                     (vf)vw_narrow_pair(vf_round_for(type, a), vf_round_for(type, b), type));
    }
}

INLINE void write_floats(tks_type type, const expansion *job, const float *from, int64_t count,
                         void *to) {
    const vf scale = vf_set(job->scale);
    const bool stream = job->stream;
    int64_t at = 0;
    for (; at + PAIR <= count; at += PAIR)
        write_pair(type, stream, tks_element(to, type, at), vf_load(from + at, TKS_F32) * scale,
                   vf_load(from + at + LANES, TKS_F32) * scale);
    ROLLED
    for (; at < count; at += LANES)
        store_rounded(type, to, at, vf_load(from + at, TKS_F32) * scale,
                      min_i64(LANES, count - at));
}

INLINE void write_levels(tks_type type, bool stream, const transposed *from, int64_t lane,
                         int64_t count, void *to) {
    for (int64_t g = 0; g < count / GROUP; g++) {
        const tile *scales = &from->tiles[g];
        vf weights[GROUP / LANES];
        UNROLL
        for (int64_t at = 0; at < GROUP; at += LANES) {
            const vw levels = vw_load_signed_bytes(from->levels[lane] + g * GROUP + at);
            weights[at / LANES] = vf_fma(vw_to_float(levels), vf_set(scales->scales[at / 16][lane]),
                                         vf_set(scales->minimums[at / 16][lane]));
        }
        UNROLL
        for (int64_t at = 0; at < GROUP; at += PAIR)
            write_pair(type, stream, tks_element(to, type, g * GROUP + at), weights[at / LANES],
                       weights[at / LANES + 1]);
    }
}

INLINE void write_run(tks_type type, const expansion *job, const transposed *from, int64_t lane,
                      int64_t count, void *to) {
    float unscaled[RUN];
    const bool has_levels = job->form->codes != FLOATS;
    if (has_levels && job->scale == 1) {
        write_levels(type, job->stream, from, lane, count, to);
        return;
    }
    if (has_levels) write_levels(TKS_F32, false, from, lane, count, unscaled);
    write_floats(type, job, has_levels ? unscaled : from->floats[lane], count, to);
}

static void expand_rows(const expansion *job, const strip_rows *rows) {
    const layout *form = job->form;
    const int64_t width = job->weights->width;
    const int64_t run_bytes = WIDE_GROUPS / form->groups * block_bytes(form);
    transposed runs;
    for (int64_t first = 0; first < width; first += RUN) {
        const char *run = rows->strip + first / RUN * run_bytes;
        const int64_t count = min_i64(RUN, width - first);
        if (form->codes == FLOATS)
            WITH_TYPE(job->weights->type, transpose_floats, run, count, &runs);
        else
            transpose_codes(job, run, count, &runs);
        for (int64_t lane = rows->first_lane; lane < rows->end_lane; lane++) {
            prefetch_bytes(run, run_bytes + lane * run_bytes / LANES, run_bytes / LANES);
            const int64_t at = (lane - rows->first_lane) * job->output_stride + first;
            WITH_TYPE(job->output_type, write_run, job, &runs, lane, count,
                      tks_element(rows->output, job->output_type, at));
        }
    }
}

/* Rows of one strip go to the output's rows from `output_row` on. */
static void expand(const expansion *job, int64_t first_row, int64_t rows, int64_t output_row) {
    const strip_rows part = {
        job->matrix + first_row / LANES * strip_bytes(job->form, job->weights->width),
        first_row % LANES, first_row % LANES + rows,
        tks_element(job->output, job->output_type, output_row * job->output_stride)};
    expand_rows(job, &part);
}

static void choose_matrix(expansion *job, const tks_weights *weights, int64_t expert) {
    const layout_number number = layout_of(weights);
    job->weights = weights, job->matrix = tks_matrix(weights, expert);
    job->form = &layouts[number], job->decode = PER_ISA(decoder_of)(number);
    PER_ISA(fill_codebook)(job->form, &job->book);
}

typedef struct embed_job {
    expansion rows;
    const tks_embed_args *args;
} embed_job;

static void embed_tokens(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const embed_job *job = opaque;
    const tks_embed_args *args = job->args;
    for (int64_t token = first; token < end; token++) {
        const int64_t id = tks_load_id(args->ids, args->ids_type, token);
        if (id >= 0 && id < args->weights->rows)
            expand(&job->rows, id, 1, token);
        else
            memset(tks_element(args->output, args->output_type, token * args->output_stride), 0,
                   (size_t)(args->weights->width * tks_element_bytes(args->output_type)));
    }
}

tks_status PER_ISA(embed)(const tks_exec *exec, const tks_embed_args *args) {
    embed_job job = {{.output = args->output,
                      .output_stride = args->output_stride,
                      .output_type = args->output_type,
                      .scale = args->scale},
                     args};
    choose_matrix(&job.rows, args->weights, 0);
    run_ranges(exec->device, args->tokens, 2 * args->weights->width, embed_tokens, &job);
    return TKS_OK;
}

typedef struct unpack_job {
    expansion rows;
    int64_t first_row, end_row;
} unpack_job;

/* The items are the strips that hold any of the rows. */
static void unpack_strips(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const unpack_job *job = opaque;
    for (int64_t item = first; item < end; item++) {
        const int64_t top = (job->first_row / LANES + item) * LANES;
        const int64_t row = max_i64(top, job->first_row);
        expand(&job->rows, row, min_i64(top + LANES, job->end_row) - row, row - job->first_row);
    }
    if (job->rows.stream) stream_fence();
}

tks_status PER_ISA(unpack)(const tks_exec *exec, const tks_unpack_args *args) {
    const int64_t width = args->weights->width, element = tks_element_bytes(args->output_type);
    const bool is_aligned =
        ((uintptr_t)args->output | (uintptr_t)(args->output_stride * element)) % LINE_BYTES == 0;
    unpack_job job = {
        {.output = args->output,
         .output_stride = args->output_stride,
         .output_type = args->output_type,
         .scale = 1,
         .stream = is_aligned && exceeds_cache(exec->device, args->rows * width * element, 1)},
        args->first_row,
        args->first_row + args->rows};
    choose_matrix(&job.rows, args->weights, args->expert);
    run_ranges(exec->device, divide_up(job.end_row, LANES) - job.first_row / LANES,
               LANES * width / 2, unpack_strips, &job);
    return TKS_OK;
}
