/* Shares a product's strips among threads, and finishes their sums. A row is summed by one lane of
 * one thread, in the order of its columns, so no schedule changes its bits. */
#include "cpu/exponential.h"
#include "cpu/kernels.h"
#include "cpu/products/product.h"
#include "cpu/schedule.h"

/* So many groups are summed in f32, and then in double: no width adds to the error. */
enum { SEGMENT_GROUPS = 64 };

typedef union panel_sums {
    vf vectors[PASS_TOKENS * STREAMS];
    float lanes[PASS_TOKENS * STREAMS * LANES];
} panel_sums;

static panel_kernel kernel_of(const product *job) {
    if (job->args->activation == TKS_ACTIVATION_FLOAT) return PER_ISA(multiply_floats);
    return job->has_dots ? PER_ISA(integer_kernel_with_dots)(job->number)
                         : PER_ISA(integer_kernel)(job->number);
}

static void sum_panel(const product *job, const tks_weights *weights, const int64_t strips[STREAMS],
                      int64_t count, panel_sums *sums) {
    const tks_matvec_args *args = job->args;
    const layout *form = &layouts[job->number];
    const panel_kernel kernel = kernel_of(job);
    const int64_t blocks = strip_blocks(form, weights->width), step = SEGMENT_GROUPS / form->groups;
    const int64_t lanes = stored_tokens(args->activation, job->tokens) * STREAMS * LANES;
    const int64_t bytes = strip_bytes(form, weights->width);
    panel rows = {.count = count};
    for (int64_t s = 0; s < STREAMS; s++)
        rows.strips[s] = tks_matrix(weights, job->expert) + strips[s] * bytes;

    if (blocks <= step) {
        memset(sums, 0, (size_t)lanes * sizeof(float));
        kernel(job, &rows, 0, blocks, sums->vectors);
        return;
    }
    double totals[PASS_TOKENS * STREAMS * LANES];
    memset(totals, 0, (size_t)lanes * sizeof *totals);
    for (int64_t first = 0; first < blocks; first += step) {
        memset(sums, 0, (size_t)lanes * sizeof(float));
        kernel(job, &rows, first, min_i64(first + step, blocks), sums->vectors);
        for (int64_t i = 0; i < lanes; i++) totals[i] += sums->lanes[i];
    }
    for (int64_t i = 0; i < lanes; i++) sums->lanes[i] = (float)totals[i];
}

/* Both functions are g times a sigmoid, which is taken from the side that cannot overflow. */
INLINE vf open_gate(tks_gate_function function, vf g) {
    const double sqrt_8_over_pi = 1.5957691216057308;
    const vf slope = function == TKS_GATE_SILU
                         ? vf_set((float)LOG2_E)
                         : vf_fma(g * g, vf_set((float)(0.044715 * sqrt_8_over_pi * LOG2_E)),
                                  vf_set((float)(sqrt_8_over_pi * LOG2_E)));
    const vf minus_magnitude = (vf)((vw)(g * slope) | 0x80000000);
    const vf small = product_of(power_factors(FINEST, cut_off(minus_magnitude)));
    const vf one = vf_set(EXP_GAIN);
    return g * (vf_where_at_least(g, vf_set(0), one, small) / (one + small));
}

INLINE vf add_bias(vf sums, const float *bias, int64_t row, int64_t rows) {
    if (bias) sums += vf_load_within(bias, TKS_F32, row, rows);
    return sums;
}

static void finish(const product *job, int64_t token, int64_t row, vf sums, const vf *gates) {
    const tks_matvec_args *args = job->args;
    const int64_t rows = args->weights->rows;
    void *y_row = tks_element(args->y, args->y_type, token * args->y_stride);
    vf y = add_bias(sums, args->bias, row, rows);
    if (gates) y *= open_gate(args->gate_function, add_bias(*gates, args->gate_bias, row, rows));
    if (job->y_holds_gates)
        y *= open_gate(args->gate_function, vf_load_within(y_row, TKS_F32, row, rows));
    if (args->residual) {
        const void *residual =
            tks_element(args->residual, args->y_type, token * args->residual_stride);
        y += WITH_TYPE(args->y_type, load_within, residual, row, rows);
    }
    WITH_TYPE(args->y_type, store_rounded, y_row, row, y, min_i64(LANES, rows - row));
}

/* A layer's outputs outgrow the cache, and a store that misses holds up all later ones. */
static void prefetch_outputs(const product *job, const int64_t strips[STREAMS]) {
    const tks_matvec_args *args = job->args;
    for (int64_t token = 0; token < job->tokens; token++) {
        for (int64_t s = 0; s < streams_of(job); s++)
            prefetch(args->y, args->y_type, job->y_rows[token] * args->y_stride + strips[s] * LANES,
                     1);
    }
}

/* Each stream takes its own run of the strips, so that it reads on without a jump. */
void PER_ISA(multiply_strips)(const product *job, int64_t first_strip, int64_t end_strip) {
    const tks_matvec_args *args = job->args;
    const int64_t run = divide_up(end_strip - first_strip, streams_of(job));
    for (int64_t first = first_strip; first < first_strip + run; first++) {
        const int64_t count = divide_up(end_strip - first, run);
        int64_t strips[STREAMS];
        for (int64_t s = 0; s < STREAMS; s++) strips[s] = first + min_i64(s, count - 1) * run;
        panel_sums sums, gates;
        prefetch_outputs(job, strips);
        sum_panel(job, args->weights, strips, count, &sums);
        if (args->gate) sum_panel(job, args->gate, strips, count, &gates);
        for (int64_t token = 0; token < job->tokens; token++) {
            for (int64_t s = 0; s < min_i64(count, STREAMS); s++)
                finish(job, job->y_rows[token], strips[s] * LANES,
                       sums.vectors[token * STREAMS + s],
                       args->gate ? &gates.vectors[token * STREAMS + s] : NULL);
        }
    }
}

void PER_ISA(prefetch_strips)(const product *job, int64_t first_strip, int64_t end_strip) {
    const tks_matvec_args *args = job->args;
    const int64_t run = divide_up(end_strip - first_strip, streams_of(job));
    const int64_t bytes = strip_bytes(&layouts[job->number], args->weights->width);
    for (int64_t at = 0; at < lookahead_of(job); at += LINE_BYTES) {
        for (int64_t strip = first_strip; strip < end_strip; strip += run) {
            prefetch_bytes(tks_matrix(args->weights, job->expert), strip * bytes + at, 1);
            if (args->gate)
                prefetch_bytes(tks_matrix(args->gate, job->expert), strip * bytes + at, 1);
        }
    }
}

void PER_ISA(begin_product)(const tks_device *device, const tks_matvec_args *args, product *job) {
    job->args = args, job->expert = args->expert, job->y_holds_gates = false;
    job->number = layout_of(args->weights), job->has_dots = device->kernels.has_dots;
    job->prefers_one_stream = device->kernels.prefers_one_stream;
    PER_ISA(fill_codebook)(&layouts[job->number], &job->book);
}

typedef struct shared_product {
    product job;
    int64_t strips, item_strips;
} shared_product;

static void prepare_range(const void *job, int64_t first, int64_t end, int64_t worker) {
    PER_ISA(prepare_activations)(job, first, end);
}

static void multiply_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const shared_product *all = opaque;
    const int64_t end_strip = min_i64(end * all->item_strips, all->strips);
    PER_ISA(multiply_strips)(&all->job, first * all->item_strips, end_strip);
}

size_t PER_ISA(matvec_workspace)(const tks_device *device, const tks_matvec_args *args) {
    return workspace_for(activation_bytes(args->weights->width, args->tokens));
}

tks_status PER_ISA(matvec)(const tks_exec *exec, const tks_matvec_args *args) {
    const tks_device *device = exec->device;
    shared_product all;
    product *job = &all.job;
    PER_ISA(begin_product)(device, args, job);
    job->activations = scratch_of(exec);
    all.strips = divide_up(args->weights->rows, LANES);
    all.item_strips = strips_per_item(device, all.strips);
    for (int64_t first = 0; first < args->tokens; first += PASS_TOKENS) {
        job->tokens = min_i64(args->tokens - first, PASS_TOKENS);
        for (int64_t i = 0; i < job->tokens; i++) job->x_rows[i] = job->y_rows[i] = first + i;
        run_ranges(device, groups_of(job), job->tokens * GROUP, prepare_range, job);
        run_ranges(device, divide_up(all.strips, all.item_strips),
                   all.item_strips * cost_of_strip(job) * cost_of_tokens(job->tokens),
                   multiply_range, &all);
    }
    return TKS_OK;
}
