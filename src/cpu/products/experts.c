/* The expert layer. Slots are sorted into batches that share an expert, and so one read of its
 * weights. The threads then meet twice: after every batch's gate and up, and after every down.
 *
 * In each of those stages, the strips of all batches form one line, stretched by their cost, and
 * threads take ranges of it. So they are evenly loaded whether there is one batch or a thousand.
 */
#include "core/experts.h"

#include "cpu/kernels.h"
#include "cpu/products/product.h"
#include "cpu/schedule.h"

/* Slots of one expert. A slot's number is token * k + its place in the token. */
typedef struct batch {
    int32_t expert, count;
    int32_t first_slot;  /* in the sorted list */
    int32_t cost_before; /* of a strip of each earlier batch */
} batch;

typedef struct layer {
    const tks_experts_args *args;
    int32_t *slots; /* sorted by expert */
    batch *batches; /* and one more, for the total cost */
    int64_t batch_count;
    uint8_t *quantized_x;
    float *hidden, *outputs; /* a row for each slot */
    char *activations;       /* each worker's own */
    size_t worker_bytes;
} layer;

/* Where a layer's arrays begin in the scratch, after `slots`. */
typedef struct plan {
    size_t batches, quantized_x, hidden, outputs, activations, end;
    size_t worker_bytes;
} plan;

static plan plan_of(const tks_device *device, const tks_experts_args *args) {
    const int64_t slots = args->tokens * args->k, width = args->up->width;
    const int64_t batches = min_i64(slots, TKS_ROUTE_MAX_EXPERTS + slots / PASS_TOKENS) + 1;
    const int64_t x_bytes = args->tokens * (width / GROUP) * TKS_Q8_0_BYTES;
    plan at = {.worker_bytes = activation_bytes(max_i64(width, args->down->width), slots)};
    at.batches = whole_lines(slots);
    at.quantized_x = at.batches + whole_lines(batches * (int64_t)sizeof(batch) / 4);
    at.hidden = at.quantized_x + whole_lines(divide_up(x_bytes, 4));
    at.outputs = at.hidden + whole_lines(slots * args->up->rows);
    at.activations = at.outputs + whole_lines(slots * args->down->rows);
    at.end = at.activations + (size_t)device->info.processors * at.worker_bytes;
    return at;
}

/* A counting sort. Slots without an expert are left out. */
static void make_batches(layer *all) {
    const tks_experts_args *args = all->args;
    int32_t places[TKS_ROUTE_MAX_EXPERTS] = {0}; /* counts, and then where the next slot goes */
    for (int64_t token = 0; token < args->tokens; token++) {
        for (int64_t slot = 0; slot < args->k; slot++) {
            const int32_t expert = tks_expert_of_slot(args, token, slot);
            if (expert >= 0) places[expert]++;
        }
    }
    batch *next = all->batches;
    int32_t sorted = 0, cost = 0;
    for (int32_t expert = 0; expert < args->up->experts; expert++) {
        const int32_t end = sorted + places[expert];
        for (places[expert] = sorted; sorted < end; next++) {
            *next = (batch){expert, (int32_t)min_i64(end - sorted, PASS_TOKENS), sorted, cost};
            sorted += next->count, cost += (int32_t)cost_of_tokens(next->count);
        }
    }
    next->cost_before = cost, all->batch_count = next - all->batches;
    for (int64_t token = 0; token < args->tokens; token++) {
        for (int64_t slot = 0; slot < args->k; slot++) {
            const int32_t expert = tks_expert_of_slot(args, token, slot);
            if (expert >= 0) all->slots[places[expert]++] = (int32_t)(token * args->k + slot);
        }
    }
}

/* A product for every batch. Where gate and up differ in type they are two, and the second finds
 * the first's results in its y. */
typedef struct stage {
    const layer *all;
    tks_matvec_args args[2];
    product products[2];
    int64_t count, slots_per_x;
    int64_t strips, item_strips;
} stage;

static void multiply_batch(const stage *step, int64_t which, const batch *slots,
                           int64_t first_strip, int64_t end_strip, int64_t worker) {
    const layer *all = step->all;
    product job = step->products[which];
    job.expert = slots->expert, job.tokens = slots->count, job.y_holds_gates = which == 1;
    job.activations = all->activations + (size_t)worker * all->worker_bytes;
    for (int64_t i = 0; i < job.tokens; i++) {
        job.y_rows[i] = all->slots[slots->first_slot + i];
        job.x_rows[i] = job.y_rows[i] / step->slots_per_x;
    }
    PER_ISA(prefetch_strips)(&job, first_strip, end_strip);
    PER_ISA(prepare_activations)(&job, 0, groups_of(&job));
    PER_ISA(multiply_strips)(&job, first_strip, end_strip);
}

/* The first of a batch's strips whose item begins at or after `position` on the line. */
static int64_t strip_at(const stage *step, const batch *slots, int64_t position) {
    const int64_t start = slots->cost_before * divide_up(step->strips, step->item_strips);
    const int64_t item = divide_up(max_i64(position - start, 0), cost_of_tokens(slots->count));
    return min_i64(item * step->item_strips, step->strips);
}

static void multiply_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const stage *step = opaque;
    const int64_t items = divide_up(step->strips, step->item_strips);
    const batch *slots = step->all->batches;
    while (slots[1].cost_before * items <= first) slots++;
    for (; slots->cost_before * items < end; slots++) {
        const int64_t first_strip = strip_at(step, slots, first);
        const int64_t end_strip = strip_at(step, slots, end);
        for (int64_t which = 0; which < step->count && first_strip < end_strip; which++)
            multiply_batch(step, which, slots, first_strip, end_strip, worker);
    }
}

static void run_stage(const tks_device *device, stage *step) {
    const layer *all = step->all;
    int64_t strip_cost = 0;
    for (int64_t i = 0; i < step->count; i++) {
        PER_ISA(begin_product)(device, &step->args[i], &step->products[i]);
        strip_cost += cost_of_strip(&step->products[i]);
    }
    step->strips = divide_up(step->args[0].weights->rows, LANES);
    step->item_strips = strips_per_item(device, all->batch_count * step->strips);
    run_ranges(device,
               all->batches[all->batch_count].cost_before *
                   divide_up(step->strips, step->item_strips),
               step->item_strips * strip_cost, multiply_range, step);
}

/* Once for each token, rather than for each of its slots. */
static tks_status quantize_x(const tks_exec *exec, const layer *all, stage *step) {
    const tks_experts_args *args = all->args;
    const tks_quantize_args blocks = {.input = args->x,
                                      .input_type = args->x_type,
                                      .input_stride = args->x_stride,
                                      .output = all->quantized_x,
                                      .output_stride = args->up->width / GROUP * TKS_Q8_0_BYTES,
                                      .rows = args->tokens,
                                      .width = args->up->width};
    bool is_needed = false;
    for (tks_matvec_args *each = step->args; each < step->args + step->count; each++) {
        if (each->activation != TKS_ACTIVATION_Q8_0 || each->x_type == TKS_Q8_0) continue;
        each->x = blocks.output, each->x_type = TKS_Q8_0, each->x_stride = blocks.output_stride;
        is_needed = true;
    }
    return is_needed ? PER_ISA(quantize_q8_0)(exec, &blocks) : TKS_OK;
}

static tks_status open_hidden(const tks_exec *exec, const layer *all) {
    const tks_experts_args *args = all->args;
    const bool is_fused = tks_have_one_type(args->gate, args->up);
    stage step = {.all = all, .count = is_fused ? 1 : 2, .slots_per_x = args->k};
    for (int64_t i = 0; i < step.count; i++) {
        tks_matvec_args *each = &step.args[i];
        *each = tks_product_of(args, i + 1 < step.count ? args->gate : args->up);
        each->gate = is_fused ? args->gate : NULL;
        each->x = args->x, each->x_type = args->x_type, each->x_stride = args->x_stride;
        each->y = all->hidden, each->y_stride = args->up->rows;
    }
    TKS_TRY(quantize_x(exec, all, &step));
    run_stage(exec->device, &step);
    return TKS_OK;
}

static void project_down(const tks_exec *exec, const layer *all) {
    const tks_weights *down = all->args->down;
    stage step = {
        .all = all, .args = {tks_product_of(all->args, down)}, .count = 1, .slots_per_x = 1};
    step.args[0].x = all->hidden, step.args[0].x_stride = down->width;
    step.args[0].y = all->outputs, step.args[0].y_stride = down->rows;
    run_stage(exec->device, &step);
}

size_t PER_ISA(experts_workspace)(const tks_device *device, const tks_experts_args *args) {
    return workspace_for(plan_of(device, args).end);
}

tks_status PER_ISA(experts)(const tks_exec *exec, const tks_experts_args *args) {
    const plan at = plan_of(exec->device, args);
    char *scratch = scratch_of(exec);
    layer all = {.args = args,
                 .slots = (void *)scratch,
                 .batches = (void *)(scratch + at.batches),
                 .quantized_x = (void *)(scratch + at.quantized_x),
                 .hidden = (void *)(scratch + at.hidden),
                 .outputs = (void *)(scratch + at.outputs),
                 .activations = scratch + at.activations,
                 .worker_bytes = at.worker_bytes};
    make_batches(&all);
    if (all.batch_count) {
        TKS_TRY(open_hidden(exec, &all));
        project_down(exec, &all);
    }
    const tks_combine_args sum = tks_combine_of(args, all.outputs);
    return PER_ISA(combine)(exec, &sum);
}
