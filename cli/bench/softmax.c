/* Softmax for `bench`: out of place, beside a copy of as many bytes. */
#include "check/softmax.h"
#include "bench/cases.h"

static const char *const names[] = {
    "softmax/4x8288/f32",       "softmax/1x151936/f32",
    "softmax/32x151936/f32",    "softmax/32768x1024/f32",
    "softmax/16384x4096/bf16",  "softmax/4096x32768/bf16",
    "softmax/4096x50257/bf16",  "softmax/1024x131072/f32",
    "softmax/1024x262144/bf16", NULL,
};

const benchmark softmax_benchmark = {
    .operation = &softmax_operation,
    .names = names,
    .max_width = TKS_SOFTMAX_MAX_WIDTH,
    .outputs = 1U << SOFTMAX_OUTPUT,
    .copied_to = SOFTMAX_OUTPUT,
};
