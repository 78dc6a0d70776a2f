#include "check/attention/record.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

record record_create(int64_t results, size_t result_bytes) {
    return (record){must_allocate((size_t)results, result_bytes + 1), result_bytes,
                    must_allocate((size_t)results, sizeof(const char *))};
}

void record_destroy(record *seen) {
    free(seen->bits);
    free(seen->calls);
}

/* As a share of the allowance. */
static double error_of(float got, estimate right, const expectation *all) {
    if (got == right.value || (all->excuses != STRICT && !isfinite(got))) return 0;
    if (all->excuses == MAY_BE_UNKNOWN && !isfinite(right.value + right.allowance)) return 0;
    const double beyond = excess(got, right.value, 0x1p-144, all->type); /* subnormals */
    return beyond == 0 || isinf(beyond) ? beyond : beyond / right.allowance;
}

bool expectation_is_met(const expectation *right, const float *got, verdict *result) {
    double worst = 0;
    int64_t at = 0, wrong = 0, first = 0, last = 0;
    for (int64_t i = 0; i < right->count; i++) {
        const double error = error_of(got[i], right->estimates[i], right);
        if (error > worst) worst = error, at = i;
        if (error <= 1) continue;
        if (!wrong++) first = i;
        last = i;
    }
    return verdict_admits(result, right->quantity, worst) ||
           verdict_reject(result,
                          "element %" PRId64 " is %.9g, not %.9g: %.3g times the allowance of %.3g "
                          "(%" PRId64 " of %" PRId64 " are over, from %" PRId64 " to %" PRId64 ")",
                          right->first + at, got[at], right->estimates[at].value, worst,
                          right->estimates[at].allowance, wrong, right->count, right->first + first,
                          right->first + last);
}

/* Where NaN is right or excused, expectation_is_met has had its say. */
static bool is_same(const float *got, const void *earlier, const expectation *right,
                    const char *call, verdict *result) {
    float *before = widened(earlier, right->type, right->count);
    int64_t at = 0, wrong = 0;
    for (int64_t i = right->count - 1; i >= 0; i--) {
        const bool is_excused =
            right->excuses != STRICT && !(isfinite(got[i]) && isfinite(before[i]));
        const bool is_equal = got[i] == before[i] && !signbit(got[i]) == !signbit(before[i]);
        if (!is_equal && !is_excused && !isnan(got[i])) wrong++, at = i;
    }
    if (wrong)
        verdict_reject(result,
                       "not the same bits: element %" PRId64 " is %.9g, but was %.9g (%" PRId64
                       " of %" PRId64 " differ) with %s",
                       right->first + at, got[at], before[at], wrong, right->count, call);
    free(before);
    return !wrong;
}

bool record_accepts(record *seen, int64_t index, const void *got, const expectation *right,
                    const char *call, verdict *result) {
    unsigned char *earlier = seen->bits + (size_t)index * seen->result_bytes;
    const size_t bytes = (size_t)right->count * tks_type_size(right->type);
    const char *earlier_call = seen->calls[index];
    if (bytes == 0 || (earlier_call && memcmp(got, earlier, bytes) == 0)) return true;
    float *values = widened(got, right->type, right->count);
    const bool passed = expectation_is_met(right, values, result) &&
                        (!earlier_call || is_same(values, earlier, right, earlier_call, result));
    /* A later call may not have this one's excuse. */
    bool is_kept = passed && !earlier_call;
    for (int64_t i = 0; i < right->count && right->excuses != STRICT; i++)
        is_kept = is_kept && isfinite(values[i]);
    free(values);
    if (is_kept) {
        memcpy(earlier, got, bytes);
        seen->calls[index] = call;
    }
    return passed;
}
