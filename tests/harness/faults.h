/* Deliberately wrong kernels, chosen by the environment's FAULT. With none they are the real ones.
 */
#ifndef TKS_TESTS_FAULTS_H
#define TKS_TESTS_FAULTS_H

#include <stdbool.h>

#include <tokstep/tokstep.h>

#define EACH_OPERATION(apply)                                                                      \
    apply(topk) apply(topk_merge) apply(softmax) apply(sample) apply(logprobs) apply(compare)      \
        apply(quantize) apply(dequantize) apply(embed) apply(unpack) apply(matvec) apply(route)    \
            apply(combine) apply(experts) apply(attention_merge) apply(rms_norm) apply(advance)
#define EACH_CACHE_OPERATION(apply)                                                                \
    apply(attention) apply(attention_scores) apply(attention_apply) apply(kv_append) apply(rope)

/* The linker gives the library's own function the first name. */
#define DECLARE_FAULTY(name)                                                                       \
    tks_status __real_tks_##name(const tks_exec *exec, const tks_##name##_args *args);             \
    tks_status faulty_##name(const tks_exec *exec, tks_##name##_args args);
EACH_OPERATION(DECLARE_FAULTY)
EACH_CACHE_OPERATION(DECLARE_FAULTY)

extern bool is_busy; /* a call was made since the last wait */

bool fault_is(const char *name);

static inline int64_t step_of(int64_t stride, int64_t width) {
    return stride == TKS_DENSE ? width : stride;
}

/* Changes the last bit. */
void nudge(float *value);

#endif
