#include "reference/backend.h"
#include "reference/distribution.h"

static void softmax_row(const void *opaque, int64_t row) {
    const tks_softmax_args *args = opaque;
    const void *input = tks_element(args->input, args->type, row * args->input_stride);
    void *output = tks_element(args->output, args->type, row * args->output_stride);
    int64_t length = args->width;
    if (args->lengths && args->lengths[row] < length) length = args->lengths[row];

    const float temperature = args->temperatures ? args->temperatures[row] : args->temperature;
    const distribution whole = distribution_of(input, args->type, length, temperature);
    for (int64_t i = 0; i < args->width; i++) {
        float result = args->log ? -INFINITY : 0;
        if (i < length)
            result = distribution_probability(&whole, tks_load(input, args->type, i), args->log);
        tks_store(output, args->type, i, result);
    }
}

tks_status tks_reference_softmax(const tks_exec *exec, const tks_softmax_args *args) {
    tks_reference_rows(exec, args->rows, args->width, softmax_row, args);
    return TKS_OK;
}
