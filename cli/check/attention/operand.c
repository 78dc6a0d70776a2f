#include "check/attention/operand.h"

#include <inttypes.h>

static int64_t padded(int64_t extent, int64_t vector, tidiness tidy, random_state *random) {
    if (tidy == TIDY_DENSE) return extent;
    const int64_t padding = random_one_in(random, 2) ? 0 : 1 + random_below(random, 3);
    if (tidy == TIDY_ROUGH) return extent + padding * (random_one_in(random, 2) ? 1 : vector / 2);
    return ((extent + vector - 1) / vector + padding) * vector;
}

size_t operand_place(operand *array, size_t start, tidiness tidy, random_state *random) {
    const int64_t vector = 16 / (int64_t)array->unit;
    int order[AXES] = {0, 1, 2};
    for (int i = array->axes - 1; i > 0 && tidy != TIDY_DENSE; i--) {
        const int other = (int)random_below(random, i + 1), axis = order[i];
        order[i] = order[other], order[other] = axis;
    }
    int64_t extent = array->width, before = 0;
    for (int i = array->axes - 1; i >= 0; i--) {
        const int axis = order[i];
        if (axis == 0 && array->repeats) continue;
        const int64_t step = padded(extent, vector, tidy, random);
        const int64_t count = array->counts[axis] > 1 ? array->counts[axis] : 1;
        const bool is_backward = tidy != TIDY_DENSE && random_one_in(random, 8);
        array->strides[axis] = is_backward ? -step : step;
        before += is_backward ? (count - 1) * step : 0;
        extent = count * step;
    }
    const int64_t skew = tidy == TIDY_DENSE ? 0 : random_below(random, 16);
    start += (size_t)(tidy == TIDY_ALIGNED ? skew * vector : skew) * array->unit;
    array->is_dense = tidy == TIDY_DENSE && !array->repeats;
    array->first = start + (size_t)before * array->unit;
    return start + (size_t)extent * array->unit;
}

void operand_describe(const operand *array, subject *tested) {
    if (!array->name || array->is_dense || (!array->axes && array->first % 16 == 0)) return;
    subject_describe(tested, "; %s at 256n+%zu", array->name, array->first % 256);
    for (int axis = 0; axis < array->axes; axis++)
        subject_describe(tested, "%s%" PRId64, axis ? "," : " strides ", array->strides[axis]);
}

void operand_name_byte(const operand *array, size_t offset, int64_t *distance, char *text,
                       size_t capacity) {
    int64_t rows = array->name ? 1 : 0;
    for (int axis = 0; axis < array->axes; axis++) rows *= array->counts[axis];
    const int64_t bytes = (int64_t)operand_row_bytes(array);
    for (int64_t row = 0; row < rows; row++) {
        int64_t index[AXES] = {0}, rest = row;
        for (int axis = AXES - 1; axis >= 0; axis--)
            if (axis < array->axes)
                index[axis] = rest % array->counts[axis], rest /= array->counts[axis];
        const int64_t at = (int64_t)(offset - operand_offset(array, index[0], index[1], index[2]));
        const int64_t away = at < 0 ? -at : at < bytes ? 0 : at - bytes + 1;
        if (away >= *distance) continue;
        *distance = away;
        int used = snprintf(text, capacity, "byte %" PRId64 " of %s", at, array->name);
        for (int axis = 0; axis < array->axes; axis++)
            used += snprintf(text + used, capacity - (size_t)used, "[%" PRId64 "]", index[axis]);
        snprintf(text + used, capacity - (size_t)used, ", which has %" PRId64 ",", bytes);
    }
}
