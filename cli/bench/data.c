#include "bench/data.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const order_names[] = {"random", "ascending", "descending", "equal"};

const char *data_order_name(data_order order) { return order_names[order]; }

bool data_order_from_name(const char *name, data_order *order) {
    for (int i = 0; i < COUNT_OF(order_names); i++) {
        if (strcmp(name, order_names[i]) != 0) continue;
        *order = (data_order)i;
        return true;
    }
    return false;
}

int64_t data_distinct_rows(const bench_case *timed, data_order order) {
    /* Enough that a kernel whose time depends on the data sees a fair sample, and that a CPU cannot
     * learn the branches; odd, so that the rows do not line up with a power of two. */
    const int64_t rows = (order == DATA_RANDOM ? 1 << 22 : 1 << 19) / timed->width;
    return (rows < 1 << 16 ? rows : 1 << 16) | 1;
}

/* Marsaglia's polar method. */
static void fill_normal(float *values, int64_t count, double spread, random_state *random) {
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

void data_fill(problem *posed, data_order order) {
    const int64_t count = posed->distinct * posed->width;
    if (order == DATA_EQUAL) {
        for (int64_t i = 0; i < count; i++) posed->logits[i] = 1;
        return;
    }
    random_state random = {0};
    fill_normal(posed->logits, count, 3, &random);
    for (int64_t row = 0; row < posed->distinct && order != DATA_RANDOM; row++)
        qsort(posed->logits + row * posed->width, (size_t)posed->width, sizeof(float),
              order == DATA_ASCENDING ? ascending : descending);
}
