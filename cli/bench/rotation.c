#include "bench/rotation.h"

#include <stdlib.h>
#include <string.h>

enum { ROTATION_CACHES = 4 };
enum { MAX_STACK_COPIES = 256 }; /* each takes a packing, which waits */

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static size_t dense_bytes(const rotation *slots, int array) {
    const row_array *own = &slots->posed->arrays[array];
    return (size_t)array_lines(own, slots->timed->batch) *
           array_line_bytes(own, slots->timed->batch);
}

static bool is_input(const rotation *slots, int array) {
    return array_is_passed(&slots->posed->arrays[array]) && !slots->posed->arrays[array].is_output;
}

static size_t bytes_read(const rotation *slots) {
    size_t bytes = 0;
    for (int i = 0; i <= slots->timed->of->last_read; i++)
        bytes += is_input(slots, i) ? dense_bytes(slots, i) : 0;
    return bytes;
}

static size_t weights_read(const rotation *slots) {
    size_t bytes = 0;
    for (const matrix *one = slots->posed->matrices; one < slots->posed->matrices + MAX_MATRICES;
         one++)
        bytes += slots->timed->of->gathers_rows
                     ? (size_t)slots->timed->batch * (one->row_bytes + one->scales_bytes)
                     : matrix_source_bytes(one);
    return bytes;
}

static size_t floor_bytes(const rotation *slots) {
    const benchmark *of = slots->timed->of;
    if (of->floor == FLOOR_READS_INPUTS) return bytes_read(slots) * (of->copied_to ? 2 : 1);
    size_t bytes = weights_read(slots);
    if (of->experts_touched) {
        const size_t expert_bytes = bytes / (size_t)slots->posed->matrices[0].experts;
        return (size_t)((double)expert_bytes * of->experts_touched(slots));
    }
    for (int i = 0; i < MAX_ARRAYS && of->floor == FLOOR_MOVES_AS_MUCH; i++)
        if (is_input(slots, i) || of->outputs >> i & 1) bytes += dense_bytes(slots, i);
    return bytes;
}

/* The bytes of a slot that count towards the rotation's size. A history may dwarf the logits. */
static size_t counted_bytes(const rotation *slots) {
    const size_t own =
        slots->timed->of->floor == FLOOR_READS_INPUTS ? bytes_read(slots) : slots->floor_bytes;
    return own > slots->input_bytes / 2 ? own : slots->input_bytes / 2;
}

size_t bytes_beyond_caches(const target *on) {
    const size_t caches = ROTATION_CACHES * (size_t)on->info.cache_bytes;
    return caches > ROTATION_BYTES ? caches : ROTATION_BYTES;
}

static size_t rotation_bytes(const rotation *slots) {
    const bool reads_weights = slots->timed->of->floor == FLOOR_READS_WEIGHTS;
    return reads_weights ? bytes_beyond_caches(slots->on) : ROTATION_BYTES;
}

static matrix stack_of(const rotation *slots, int index) {
    matrix stack = slots->posed->matrices[index];
    if (!slots->timed->of->gathers_rows && !slots->timed->of->experts_touched)
        stack.experts = slots->count;
    return stack;
}

static size_t sources_bytes(const rotation *slots) {
    size_t bytes = 0;
    for (int i = 0; i < MAX_MATRICES; i++) {
        const matrix stack = stack_of(slots, i);
        bytes += round_up(matrix_source_bytes(&stack), 256);
    }
    return bytes;
}

static size_t floor_slot_bytes(const rotation *slots) {
    return slots->timed->of->floor == FLOOR_READS_INPUTS ? 0 : round_up(slots->floor_bytes, 512);
}

static int64_t enough_for_rotation(const rotation *slots, size_t bytes_each) {
    return (int64_t)((rotation_bytes(slots) - 1) / bytes_each + 1);
}

static void count_calls(rotation *slots, int64_t max_calls) {
    const benchmark *of = slots->timed->of;
    if (of->experts_touched) {
        slots->count = smaller(problem_keys(slots->posed) / slots->timed->batch, max_calls);
        slots->repeats = smaller(enough_for_rotation(slots, weights_read(slots)),
                                 smaller(max_calls / slots->count, MAX_STACK_COPIES));
    }
    slots->floor_bytes = floor_bytes(slots);
    if (!of->experts_touched) {
        const int64_t calls = smaller(enough_for_rotation(slots, counted_bytes(slots)), max_calls);
        slots->count = of->reuses_input ? 1 : calls;
        slots->repeats = calls / slots->count;
    }
    slots->calls = slots->count * slots->repeats;
}

int64_t rotation_floor_calls(const rotation *slots) {
    if (!slots->timed->of->experts_touched) return slots->calls;
    return smaller(slots->calls, enough_for_rotation(slots, slots->floor_bytes));
}

static double all_floors_bytes(const rotation *slots) {
    return (double)floor_slot_bytes(slots) * (double)rotation_floor_calls(slots);
}

void require_memory(const target *on, const char *name, double bytes) {
    if (on->info.memory_bytes > 0 && bytes > 0.9 * (double)on->info.memory_bytes)
        die("%s needs %.1f GiB, but %s has only %.1f GiB in all", name, bytes * 0x1p-30,
            on->info.name, (double)on->info.memory_bytes * 0x1p-30);
}

rotation rotation_plan(target *on, const bench_case *timed, const problem *posed,
                       int64_t max_calls) {
    rotation slots = {.on = on, .timed = timed, .posed = posed};
    const unsigned written = timed->of->outputs | timed->of->naive_outputs;
    double slot_bytes = 0;
    for (int i = 0; i < MAX_ARRAYS; i++) {
        const size_t bytes = round_up(dense_bytes(&slots, i), 256);
        slots.input_offsets[i] = slots.input_bytes;
        if (is_input(&slots, i)) slots.input_bytes += bytes;
        if (written >> i & 1) slots.output_bytes[i] = bytes;
        if (is_input(&slots, i) || written >> i & 1) slot_bytes += (double)bytes;
    }
    count_calls(&slots, max_calls);
    const double sources = (double)sources_bytes(&slots);
    const double total = slot_bytes * (double)slots.count + sources * (double)slots.repeats +
                         fmax(sources, all_floors_bytes(&slots)) +
                         (timed->of->naive ? (double)slots.input_bytes : 0);
    require_memory(on, timed->name, total);
    return slots;
}

static void flush(const rotation *slots, window *view) {
    if (view->end == view->start) return;
    must(tks_buffer_write(&slots->on->exec, slots->inputs, view->start, view->bytes,
                          view->end - view->start));
    view->start = view->end;
}

/* Offsets must rise. */
static void write_row(const rotation *slots, window *view, size_t offset, const void *row,
                      size_t bytes) {
    if (offset + bytes > view->start + WINDOW_BYTES) {
        flush(slots, view);
        view->start = view->end = offset;
    }
    if (bytes > WINDOW_BYTES) {
        must(tks_buffer_write(&slots->on->exec, slots->inputs, offset, row, bytes));
        return;
    }
    memcpy(view->bytes + (offset - view->start), row, bytes);
    view->end = offset + bytes;
}

static void write_input(const rotation *slots, window *view, int64_t slot, int array) {
    const row_array *input = &slots->posed->arrays[array];
    const size_t bytes = array_row_bytes(input);
    const int64_t rows = input->is_shared ? 1 : slots->timed->batch;
    size_t offset = (size_t)slot * slots->input_bytes + slots->input_offsets[array];
    for (int64_t plane = 0; plane < array_planes(input); plane++)
        for (int64_t row = 0; row < rows; row++, offset += bytes) {
            const char *planes = problem_input(slots->posed, array, slot * rows + row);
            write_row(slots, view, offset, planes + (size_t)plane * bytes, bytes);
        }
}

static void pack_copies(rotation *slots, int index, const void *on_device) {
    const matrix stack = stack_of(slots, index);
    void *on_host = NULL;
    if (!target_packs_from_device(slots->on)) {
        on_host = must_allocate(matrix_source_bytes(&stack), 1);
        matrix_write_source(&stack, on_host);
    }
    const tks_weights_args args = matrix_arguments(&stack, on_host ? on_host : on_device);
    for (int64_t copy = 0; copy < slots->repeats; copy++)
        must(tks_weights_create(&slots->on->exec, &args, &slots->weights[copy][index]));
    free(on_host);
}

/* Bytes that no weights fill are random too, since zeros may be cheaper to move. */
static void fill_source(rotation *slots) {
    const tks_exec *exec = &slots->on->exec;
    const size_t sources = sources_bytes(slots);
    const size_t floors = (size_t)all_floors_bytes(slots);
    slots->weights = (tks_weights * (*)[MAX_MATRICES])
        must_allocate((size_t)slots->repeats, sizeof *slots->weights);
    must(tks_buffer_create(exec->device, sources > floors ? sources : floors, &slots->source));
    size_t offset = 0;
    for (int i = 0; i < MAX_MATRICES && slots->posed->matrices[i].blocks; i++) {
        const matrix stack = stack_of(slots, i);
        matrix_send_source(&stack, exec, slots->source, offset);
        pack_copies(slots, i, (char *)tks_buffer_address(slots->source) + offset);
        offset += round_up(matrix_source_bytes(&stack), 256);
    }
    uint64_t noise[4096];
    random_state random = {0};
    for (int i = 0; i < COUNT_OF(noise); i++) noise[i] = random_bits(&random);
    if (offset < floors)
        send_repeated(exec, slots->source, offset, floors - offset, noise, sizeof noise);
}

void rotation_fill(rotation *slots) {
    const tks_device *device = slots->on->device;
    const benchmark *of = slots->timed->of;
    must(tks_buffer_create(device, (size_t)slots->count * slots->input_bytes, &slots->inputs));
    for (int i = 0; i < MAX_ARRAYS; i++)
        if (slots->output_bytes[i])
            must(tks_buffer_create(device, (size_t)slots->count * slots->output_bytes[i],
                                   &slots->outputs[i]));
    if (of->floor != FLOOR_READS_INPUTS) fill_source(slots);
    const binding where = rotation_binding(slots, 0, of->outputs);
    size_t bytes;
    must(of->operation->workspace(device, slots->posed, &where, &bytes));
    target_reserve_workspace(slots->on, bytes);
    if (of->naive) {
        must(tks_buffer_create(device, slots->input_bytes, &slots->spare));
        target_reserve_workspace(slots->on, of->naive_workspace(slots));
    }
    window view = {.bytes = must_allocate(WINDOW_BYTES, 1)};
    for (int64_t slot = 0; slot < slots->count; slot++)
        for (int i = 0; i < MAX_ARRAYS; i++)
            if (is_input(slots, i)) write_input(slots, &view, slot, i);
    flush(slots, &view);
    free(view.bytes);
}

void rotation_destroy(rotation *slots) {
    for (int i = 0; i < MAX_ARRAYS; i++) tks_buffer_destroy(slots->outputs[i]);
    tks_buffer_destroy(slots->inputs);
    tks_buffer_destroy(slots->spare);
    for (int64_t copy = 0; slots->weights && copy < slots->repeats; copy++)
        for (int i = 0; i < MAX_MATRICES; i++) tks_weights_destroy(slots->weights[copy][i]);
    free((void *)slots->weights);
    tks_buffer_destroy(slots->source);
}

static char *inputs_of(const rotation *slots, int64_t slot) {
    return (char *)tks_buffer_address(slots->inputs) + (size_t)slot * slots->input_bytes;
}

static char *output_of(const rotation *slots, int array, int64_t slot) {
    return (char *)tks_buffer_address(slots->outputs[array]) +
           (size_t)slot * slots->output_bytes[array];
}

binding rotation_binding(const rotation *slots, int64_t call, unsigned outputs) {
    const int64_t slot = call / slots->repeats;
    binding where = binding_create(slots->timed->batch);
    where.step = slot;
    for (int i = 0; i < MAX_MATRICES && slots->weights; i++)
        where.weights[i] = slots->weights[call % slots->repeats][i];
    char *inputs = inputs_of(slots, slot);
    for (int i = 0; i < MAX_ARRAYS; i++) {
        if (is_input(slots, i)) where.addresses[i] = inputs + slots->input_offsets[i];
        if (outputs >> i & 1 && slots->outputs[i]) where.addresses[i] = output_of(slots, i, slot);
    }
    return where;
}

tks_status rotation_run_operation(const rotation *slots, int64_t call) {
    const binding where = rotation_binding(slots, call, slots->timed->of->outputs);
    return slots->posed->operation->launch(&slots->on->exec, slots->posed, &where);
}

tks_status run_floor(const tks_exec *exec, const void *input, void *output, size_t bytes) {
    tks_floor_args args;
    tks_floor_init(&args, sizeof args);
    args.input = input, args.output = output, args.bytes = (int64_t)round_up(bytes, 16);
    return tks_floor(exec, &args);
}

tks_status rotation_run_floor(const tks_exec *exec, const rotation *slots, int64_t call) {
    const int copied_to = slots->timed->of->copied_to, last = slots->timed->of->last_read;
    if (slots->timed->of->floor == FLOOR_READS_INPUTS) {
        const int64_t slot = call / slots->repeats;
        return run_floor(exec, inputs_of(slots, slot),
                         copied_to ? output_of(slots, copied_to, slot) : NULL,
                         slots->input_offsets[last] + dense_bytes(slots, last));
    }
    const bool copies = slots->timed->of->floor == FLOOR_MOVES_AS_MUCH;
    char *own = (char *)tks_buffer_address(slots->source) + (size_t)call * floor_slot_bytes(slots);
    return run_floor(exec, own, copies ? own + floor_slot_bytes(slots) / 2 : NULL,
                     slots->floor_bytes / (copies ? 2 : 1));
}
