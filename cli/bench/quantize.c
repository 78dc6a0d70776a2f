/* Quantizing and dequantizing for `bench`, beside a copy that moves as many bytes. */
#include "check/quantize.h"
#include "bench/data.h"

static const char *const quantize_names[] = {"quantize/1x4096/q8_0", "quantize/4096x4096/q8_0",
                                             NULL};
static const char *const dequantize_names[] = {"dequantize/4096x4096/q8_0",
                                               "dequantize/4096x4096/q4_k-f16", NULL};

static int64_t distinct_rows(const bench_case *timed) { return (1 << 19) / timed->width | 1; }

static problem pose_quantize(const bench_case *timed, random_state *random) {
    return quantize_pose(timed->type, timed->second_type, timed->width, distinct_rows(timed), 1,
                         random);
}

static problem pose_dequantize(const bench_case *timed, random_state *random) {
    return dequantize_pose(timed->type, timed->second_type, timed->width, distinct_rows(timed),
                           SCALES_ORDINARY, random);
}

const benchmark quantize_benchmark = {
    .operation = &quantize_operation,
    .names = quantize_names,
    .max_width = TKS_MAX_WIDTH,
    .has_second_type = true,
    .pose = pose_quantize,
    .outputs = 1U << CONVERTED_OUTPUT,
    .floor = FLOOR_MOVES_AS_MUCH,
};

const benchmark dequantize_benchmark = {
    .operation = &dequantize_operation,
    .names = dequantize_names,
    .max_width = TKS_MAX_WIDTH,
    .has_second_type = true,
    .pose = pose_dequantize,
    .outputs = 1U << CONVERTED_OUTPUT,
    .floor = FLOOR_MOVES_AS_MUCH,
};
