#include "bench/data.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const order_names[] = {"random", "ascending", "descending", "equal", "similar"};

const char *data_order_name(data_order order) { return order_names[order]; }

bool data_order_from_name(const char *name, data_order *order) {
    for (int i = 0; i < COUNT_OF(order_names); i++) {
        if (strcmp(name, order_names[i]) != 0) continue;
        *order = (data_order)i;
        return true;
    }
    return false;
}

static bool is_unordered(data_order order) { return order == DATA_RANDOM || order == DATA_SIMILAR; }

int64_t data_distinct_rows(const bench_case *timed, data_order order, int64_t max_calls) {
    /* Enough that a kernel whose time depends on the data sees a fair sample, and that a CPU cannot
     * learn the branches; odd, so that the rows do not line up with a power of two. */
    const double listed = timed->terms[TERM_BIAS] + timed->terms[TERM_HISTORY] +
                          timed->terms[TERM_SHARDS] * timed->terms[TERM_K];
    const int64_t length = (int64_t)fmax((double)timed->width, listed);
    int64_t rows = (is_unordered(order) ? 1 << 22 : 1 << 19) / length;
    const int64_t used = timed->batch * (timed->of->reuses_input ? 1 : max_calls);
    if (rows > used) rows = used;
    /* A batch takes as long as its slowest row, and for sampling that one may be rare. */
    const int64_t affordable = (1 << 24) / length;
    if (timed->of == &sample_benchmark && is_unordered(order) && rows < timed->batch)
        rows = timed->batch < affordable ? timed->batch : affordable;
    return (rows < 1 << 16 ? rows : 1 << 16) | 1;
}

/* Marsaglia's polar method. */
void data_fill_normal(float *values, int64_t count, double spread, random_state *random) {
    for (int64_t filled = 0; filled < count;) {
        const double x = 2 * random_fraction(random) - 1, y = 2 * random_fraction(random) - 1;
        const double square = x * x + y * y;
        if (square >= 1) continue;
        const double scale = spread * sqrt(-2 * log(square) / square);
        values[filled++] = (float)(x * scale);
        if (filled < count) values[filled++] = (float)(y * scale);
    }
}

static int ascending(const void *one, const void *other) {
    const float a = *(const float *)one, b = *(const float *)other;
    return (a > b) - (a < b);
}

static int descending(const void *one, const void *other) { return -ascending(one, other); }

void data_fill(const problem *posed, float *logits, data_order order, random_state *random) {
    const int64_t count = posed->distinct * posed->width;
    if (order == DATA_EQUAL) {
        for (int64_t i = 0; i < count; i++) logits[i] = 1;
        return;
    }
    data_fill_normal(logits, count, 3, random);
    for (int64_t row = 0; row < posed->distinct && !is_unordered(order); row++)
        qsort(logits + row * posed->width, (size_t)posed->width, sizeof(float),
              order == DATA_ASCENDING ? ascending : descending);
}

void *data_store_rows(tks_type type, int64_t rows, int64_t width, float *floats) {
    void *stored = must_allocate((size_t)rows, blocks_bytes(type, width));
    if (type != TKS_Q8_0) {
        must(tks_convert(stored, type, floats, TKS_F32, rows * width));
        must(tks_convert(floats, TKS_F32, stored, type, rows * width));
        return stored;
    }
    target reference = target_open("cpu:reference", 1);
    tks_quantize_args there;
    tks_quantize_init(&there, sizeof there);
    there.input = floats, there.output = stored, there.rows = rows, there.width = width;
    must(tks_quantize(&reference.exec, &there));
    tks_dequantize_args back;
    tks_dequantize_init(&back, sizeof back);
    back.input = stored, back.output = floats, back.rows = rows, back.width = width;
    must(tks_dequantize(&reference.exec, &back));
    target_close(&reference);
    return stored;
}

void *data_draw_rows(tks_type type, int64_t rows, int64_t width, float **exact,
                     random_state *random) {
    *exact = must_allocate((size_t)(rows * width), sizeof **exact);
    data_fill_normal(*exact, rows * width, 1, random);
    return data_store_rows(type, rows, width, *exact);
}

int32_t *data_shuffle(int64_t count, random_state *random) {
    int32_t *numbers = must_allocate((size_t)count, sizeof *numbers);
    for (int64_t i = 1; i < count; i++) {
        const int64_t place = random_below(random, i + 1);
        numbers[i] = numbers[place];
        numbers[place] = (int32_t)i;
    }
    return numbers;
}
