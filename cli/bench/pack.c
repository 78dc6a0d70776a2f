/* Packing for `bench`: from the host, as when a model loads, beside a plain copy to the device.
 * Both wait until they are done, so no graph can hold them. */
#include <inttypes.h>
#include <stdlib.h>

#include "bench/timer.h"
#include "check/expand.h"

enum { VERIFIED_BYTES = 8 << 20 }; /* at a time */

static const char *const names[] = {"pack/14336x4096/q2_0", "pack/14336x4096/q4_k",
                                    "pack/14336x4096/q8_0", NULL};

/* The slots are the matrices of a stack on the host. Each is packed into the same memory. */
typedef struct packing {
    rotation slots;
    const char *source;
    size_t source_bytes, packed_bytes; /* of one matrix */
    tks_buffer *memory;
    struct latest {
        tks_weights *weights;
        int64_t slot;
    } * latest;
} packing;

static tks_status pack(const rotation *slots, int64_t slot) {
    const packing *run = (const packing *)slots;
    tks_weights_args args = matrix_arguments(&slots->posed->matrices[0],
                                             run->source + (size_t)slot * run->source_bytes);
    args.memory = tks_buffer_address(run->memory);
    args.memory_bytes = run->packed_bytes;
    tks_weights_destroy(run->latest->weights);
    run->latest->slot = slot;
    return tks_weights_create(&slots->on->exec, &args, &run->latest->weights);
}

static tks_status copy(const rotation *slots, int64_t slot) {
    const packing *run = (const packing *)slots;
    return tks_buffer_write(&slots->on->exec, run->memory, 0,
                            run->source + (size_t)slot * run->source_bytes, run->source_bytes);
}

static bool unpacks_to_source(const packing *run, verdict *result) {
    target *on = run->slots.on;
    const matrix *source = &run->slots.posed->matrices[0];
    const size_t row_bytes = (size_t)source->width * sizeof(float);
    tks_buffer *output;
    must(tks_buffer_create(on->device, VERIFIED_BYTES, &output));
    float *got = must_allocate(VERIFIED_BYTES, 1);
    tks_unpack_args args;
    tks_unpack_init(&args, sizeof args);
    args.weights = run->latest->weights;
    args.output = tks_buffer_address(output);
    args.output_type = TKS_F32;
    bool passed = true;
    for (; args.first_row < source->rows && passed; args.first_row += args.rows) {
        args.rows = (int64_t)(VERIFIED_BYTES / row_bytes);
        if (args.rows > source->rows - args.first_row) args.rows = source->rows - args.first_row;
        size_t workspace_bytes;
        must(tks_unpack_workspace(on->device, &args, &workspace_bytes));
        target_reserve_workspace(on, workspace_bytes);
        must(tks_unpack(&on->exec, &args));
        must(tks_buffer_read(&on->exec, output, 0, got, (size_t)args.rows * row_bytes));
        for (int64_t i = 0; i < args.rows && passed; i++) {
            const int64_t row = matrix_distinct_row(source, run->latest->slot, args.first_row + i);
            passed = verdict_same(result, TKS_F32, got + i * source->width,
                                  source->values + row * source->width, source->width, ZEROS_ALIKE);
        }
    }
    free(got);
    tks_buffer_destroy(output);
    return passed;
}

static bool time_packing(stopwatch *watch, const rotation *slots, timing *times, verdict *result) {
    matrix stack = slots->posed->matrices[0];
    struct latest latest = {0};
    packing run = {*slots, .source_bytes = matrix_source_bytes(&stack), .latest = &latest};
    stack.experts = slots->count;
    char *source = must_allocate(matrix_source_bytes(&stack), 1);
    matrix_write_source(&stack, source);
    run.source = source;
    const tks_weights_args args = matrix_arguments(&slots->posed->matrices[0], source);
    must(tks_weights_bytes(slots->on->device, &args, &run.packed_bytes));
    must(tks_buffer_create(
        slots->on->device,
        run.packed_bytes > run.source_bytes ? run.packed_bytes : run.source_bytes, &run.memory));

    times->bytes = (int64_t)run.source_bytes;
    times->us = time_step(watch, &run.slots, pack);
    const bool passed = unpacks_to_source(&run, result);
    tks_weights_destroy(latest.weights);
    if (passed) times->floor_us = time_step(watch, &run.slots, copy);
    tks_buffer_destroy(run.memory);
    free(source);
    return passed;
}

static problem pose(const bench_case *timed, random_state *random) {
    return unpack_pose(case_matrix(timed), TKS_F32, random);
}

const benchmark pack_benchmark = {
    .name = "pack",
    .operation = &unpack_operation,
    .names = names,
    .max_width = MAX_WEIGHTS_WIDTH,
    .pose = pose,
    .floor = FLOOR_READS_WEIGHTS,
    .time_directly = time_packing,
};
