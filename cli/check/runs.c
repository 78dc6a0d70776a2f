#include "check/runs.h"

#include <string.h>

#include "check/trial.h"

/* Each is a little past a power of two, a multiple of a GPU's multiprocessors or a grid's limit. */
static const int64_t batch_sizes[] = {1, 2, 3, 5, 9, 17, 33, 67, 133, 265, 530, 1100, 4500, 70000};

enum { MAX_WORKSPACE_BYTES = 1 << 30 };

static arena plain_layout(trial *run, int64_t rows) {
    arena layout = {.posed = run->posed,
                    .rows = rows < run->posed->max_rows ? rows : run->posed->max_rows};
    layout.poison = random_one_in(&run->random, 2) ? 0xff : 0x7b;
    for (int i = 0; i < MAX_ARRAYS; i++)
        layout.places[i] =
            (placement){.is_present = array_is_passed(&run->posed->arrays[i]), .stride = TKS_DENSE};
    return layout;
}

static int64_t some_stride(int64_t length, random_state *random) {
    const int64_t odd = length + 1 + random_below(random, 19), aligned = (length + 64) / 64 * 64;
    const int64_t strides[] = {TKS_DENSE, TKS_DENSE, odd, odd, aligned, -length, -odd, -aligned};
    return RANDOM_CHOICE(random, strides);
}

static bool can_run_in_place(const problem *posed) {
    for (int i = 0; i < MAX_ARRAYS; i++)
        if (posed->arrays[i].may_be_in_place) return true;
    return false;
}

static bool can_broadcast(const row_array *array) {
    return array->is_strided && !array->planes && !array->is_per_draw && !array_is_written(array);
}

static bool is_affordable(const trial *run, int64_t rows, bool repeat_one_row) {
    const problem *posed = run->posed;
    int64_t row_bytes = 256; /* a row has a cost of its own, however narrow it is */
    for (const row_array *array = posed->arrays; array < posed->arrays + MAX_ARRAYS; array++)
        if (array_is_passed(array) && !(repeat_one_row && can_broadcast(array)))
            row_bytes += array_planes(array) * (int64_t)array_row_bytes(array);
    binding shape = binding_create(rows);
    packed_bind(&run->held, &shape);
    size_t workspace_bytes = 0;
    posed->operation->workspace(run->tested->on.device, posed, &shape, &workspace_bytes);
    return rows * row_bytes <= run->max_bytes &&
           rows * problem_row_cost(posed) <= run->max_logits &&
           workspace_bytes <= MAX_WORKSPACE_BYTES;
}

static arena random_layout(trial *run, int64_t rows, bool repeat_one_row) {
    random_state *random = &run->random;
    arena layout = plain_layout(run, rows);
    rows = layout.rows;
    layout.first_key = random_below(random, problem_keys(run->posed));
    layout.repeats_one_row = repeat_one_row;
    layout.as_scalars = (repeat_one_row || rows == 1) && random_one_in(random, 2);
    layout.in_place = !repeat_one_row && can_run_in_place(run->posed) && random_one_in(random, 3);
    const bool is_aligned = random_one_in(random, 3), drops_outputs = random_one_in(random, 3);
    const bool must_broadcast = repeat_one_row && !is_affordable(run, rows, false);
    for (int i = 0; i < MAX_ARRAYS; i++) {
        const row_array *array = &run->posed->arrays[i];
        placement *place = &layout.places[i];
        if (!place->is_present) continue;
        if (array->is_optional && drops_outputs) place->is_present = random_one_in(random, 2);
        if (array->is_strided) place->stride = some_stride(array_line_length(array, rows), random);
        if (repeat_one_row && can_broadcast(array) && (must_broadcast || !random_one_in(random, 3)))
            place->stride = 0;
        if (i > 0 && array->shares_stride) place->stride = place[-1].stride;
        if (!is_aligned) place->skew = random_below(random, 64);
    }
    return layout;
}

static bool call_some_way(trial *run, arena layout) {
    const subject *tested = run->tested;
    const variant *way = &tested->variants[random_below(&run->random, tested->variant_count)];
    const bool as_graph = random_one_in(&run->random, 6) && way->exec.stream;
    if (as_graph) layout.as_scalars = false; /* a replay gets other rows */
    return trial_call(run, layout, way, as_graph);
}

/* One of the four largest batches that are affordable, if any is. */
static bool call_large_batch(trial *run, bool repeat_one_row) {
    int64_t count = 0;
    while (count < COUNT_OF(batch_sizes) && is_affordable(run, batch_sizes[count], repeat_one_row))
        count++;
    if (count < 2) return true;
    const int64_t rows = batch_sizes[count - 1 - random_below(&run->random, count < 4 ? 1 : 4)];
    return call_some_way(run, random_layout(run, rows, repeat_one_row));
}

static bool sample_layouts(trial *run) {
    const int64_t few = 2 + random_below(&run->random, run->posed->distinct);
    return call_some_way(run, random_layout(run, 1, false)) &&
           call_some_way(run, random_layout(run, few, false)) && call_large_batch(run, false) &&
           call_large_batch(run, true);
}

static bool sweep_batch_sizes(trial *run) {
    for (int i = 0; i < COUNT_OF(batch_sizes); i++) {
        const bool repeat_one_row = !is_affordable(run, batch_sizes[i], false);
        if (!is_affordable(run, batch_sizes[i], repeat_one_row)) break;
        if (!call_some_way(run, random_layout(run, batch_sizes[i], repeat_one_row))) return false;
        if (batch_sizes[i] >= run->posed->max_rows) break;
    }
    return trial_call_empty(run, plain_layout(run, 1));
}

static bool call_tokens(trial *run, int64_t tokens) {
    return (tokens > 4 && !is_affordable(run, tokens, false)) ||
           call_some_way(run, random_layout(run, tokens, false));
}

static bool sample_token_counts(trial *run) {
    static const int64_t largest[] = {1, 4, 8, 16, 40};
    for (int64_t i = 0, last = 0; i < COUNT_OF(largest); last = largest[i++])
        if (!call_tokens(run, largest[i] - random_below(&run->random, largest[i] - last)))
            return false;
    return true;
}

static bool sweep_token_counts(trial *run) {
    for (int64_t tokens = 1; tokens <= 17; tokens++)
        if (!call_tokens(run, tokens)) return false;
    return call_tokens(run, 32) && call_tokens(run, 33);
}

/* The first rows at each place in a vector, with the others now at that place and now elsewhere. */
static bool sweep_alignments(trial *run) {
    const int64_t vector_bytes = run->posed->width < 1 << 16 ? 64 : 16;
    const row_array *first = run->posed->arrays;
    while (!first->is_strided) first++;
    const int64_t places = vector_bytes / (int64_t)first->element_bytes;
    for (int64_t skew = 0; skew < places; skew++) {
        arena alike = plain_layout(run, 1), apart = random_layout(run, 2, false);
        for (int i = 0; i < MAX_ARRAYS; i++) alike.places[i].skew = skew;
        apart.places[first - run->posed->arrays].skew = skew;
        if (!call_some_way(run, alike) || !call_some_way(run, apart)) return false;
    }
    return true;
}

/* Every key that the first call left out. */
static bool sweep_draws(trial *run) {
    const problem *posed = run->posed;
    if (posed->draws == 1) return true;
    if (posed->width < 1 << 12 && is_affordable(run, problem_keys(posed), false))
        return call_some_way(run, random_layout(run, problem_keys(posed), false));
    for (int64_t row = 0; row < posed->distinct; row++) {
        if (run->spares_draws && row > 0) break;
        arena draws = random_layout(run, posed->draws - 1, true);
        draws.first_key = posed->distinct + row;
        if (!call_some_way(run, draws)) return false;
    }
    return true;
}

static bool run_style(trial *run, case_style style) {
    const subject *tested = run->tested;
    if (!trial_call(run, plain_layout(run, run->posed->distinct), &tested->variants[0], false) ||
        !sweep_draws(run))
        return false;
    if (run->posed->twin && !trial_call_twin(run, plain_layout(run, run->posed->distinct)))
        return false;
    switch (style) {
    case STYLE_ONE_ROW:
        return trial_call(run, random_layout(run, 1, false), &tested->variants[1], false);
    case STYLE_BATCHES:
        return sweep_batch_sizes(run);
    case STYLE_ALIGNMENTS:
        return sweep_alignments(run);
    case STYLE_TOKENS:
        return sample_token_counts(run);
    case STYLE_TOKEN_COUNTS:
        return sweep_token_counts(run);
    case STYLE_KINDS:
        for (int64_t row = 0; row < run->posed->distinct; row++) {
            arena alone = random_layout(run, 1, false);
            alone.first_key += row - alone.first_key % run->posed->distinct;
            if (!call_some_way(run, alone)) return false;
        }
        return call_large_batch(run, true);
    default:
        return sample_layouts(run);
    }
}

bool run_batches(subject *tested, const problem *posed, case_style style, bool quick,
                 random_state random) {
    /* A GPU takes far larger batches to fill than a CPU, and gets through them far sooner. */
    const bool is_cpu = tested->runs_on_cpu;
    trial run = {tested, posed, random, .max_bytes = 2 << 20,
                 .max_logits = is_cpu ? 1 << 20 : 1 << 28};
    if (style == STYLE_BATCHES) {
        run.max_bytes *= is_cpu || quick ? 16 : can_run_in_place(posed) ? 96 : 24;
        run.max_logits *= 16;
    }
    if (style == STYLE_TOKENS && !is_cpu) run.max_bytes *= 8;
    if (quick) {
        run.max_bytes /= 2;
        const bool is_slow = strcmp(tested->on.info.name, "cpu:reference") == 0 ||
                             (is_cpu && tested->on.info.backend == TKS_BACKEND_VULKAN);
        run.max_logits /= is_slow ? 32 : is_cpu ? 4 : 16;
        run.spares_draws = is_slow;
    }
    run.seen = ledger_create(posed);
    const bool passed =
        packed_create(&run.held, tested, posed, &run.random) && run_style(&run, style);
    ledger_destroy(&run.seen);
    packed_destroy(&run.held);
    return passed;
}
