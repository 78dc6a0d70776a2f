/* Refuses a call in which what is written might share memory with anything else. The tests are
 * conservative, but pass slices of one buffer that interleave, such as its left and right halves.
 */
#include "call.h"

#include <stdlib.h>

/* The bytes that an array spans once the axes whose strides are multiples of `period` are left
 * out. A period of 0 leaves none out. */
static void span(const array *view, int64_t period, uintptr_t *low, uintptr_t *high) {
    const int64_t size = element_bytes(view->type);
    *low = (uintptr_t)view->data, *high = *low + size;
    for (int i = 0; i < view->axes; i++) {
        if (view->shape[i] == 0) {
            *low = *high = 0;
            return;
        }
        const int64_t stride = view->shape[i] > 1 ? view->strides[i] * size : 0;
        if (period && stride % period == 0) continue;
        *(stride < 0 ? low : high) += stride * (view->shape[i] - 1);
    }
}

void measure_extent(operand *one) { span(&one->view, 0, &one->low, &one->high); }

/* Modulo one of a's strides, each array may fall in a range of its own. */
static bool interleave(const array *a, const array *b) {
    for (int i = 0; i < a->axes; i++) {
        const uintptr_t period =
            a->shape[i] > 1 ? llabs(a->strides[i]) * element_bytes(a->type) : 0;
        if (period == 0) continue;
        uintptr_t a_low, a_high, b_low, b_high;
        span(a, (int64_t)period, &a_low, &a_high);
        span(b, (int64_t)period, &b_low, &b_high);
        const uintptr_t gap = (b_low % period + period - a_low % period) % period;
        if (a_high - a_low <= gap && gap + (b_high - b_low) <= period) return true;
    }
    return false;
}

/* Each axis must step over all that the axes with smaller strides span. */
static bool overlaps_itself(const array *view) {
    for (int i = 0; i < view->axes; i++) {
        if (view->shape[i] == 1) continue;
        int64_t below = 0;
        for (int j = 0; j < view->axes; j++)
            if (j != i && llabs(view->strides[j]) <= llabs(view->strides[i]))
                below += llabs(view->strides[j]) * (view->shape[j] - 1);
        if (llabs(view->strides[i]) <= below) return true;
    }
    return false;
}

static bool are_same(const call_state *call, const operand *a, const operand *b) {
    for (int i = 0; i < call->axes; i++)
        if (a->strides[i] != b->strides[i]) return false;
    return a->view.data == b->view.data;
}

bool check_overlaps(const call_state *call) {
    const operand *const end = call->operands + call->count;
    for (const operand *one = call->operands; one < end; one++) {
        if (!one->is_written || one->low == one->high) continue;
        const char *name = one->parameter->name;
        if (overlaps_itself(&one->view))
            return RAISE(ValueError, "%s is written, but its elements share memory", name);
        for (const operand *other = call->operands; other < end; other++) {
            if (other == one || other->high <= one->low || one->high <= other->low) continue;
            if (other->parameter->may_be_result && are_same(call, one, other)) continue;
            if (!interleave(&one->view, &other->view) && !interleave(&other->view, &one->view))
                return RAISE(ValueError, "%s is written, but overlaps %s", name,
                             other->parameter->name);
        }
    }
    return true;
}
