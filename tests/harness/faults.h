/* Deliberately wrong kernels, chosen by the environment's FAULT. With none they are the real ones.
 */
#ifndef TKS_TESTS_FAULTS_H
#define TKS_TESTS_FAULTS_H

#include <stdbool.h>

#include <tokstep/tokstep.h>

/* The linker gives the library's own functions these names. */
tks_status __real_tks_topk(const tks_exec *exec, const tks_topk_args *args);
tks_status __real_tks_softmax(const tks_exec *exec, const tks_softmax_args *args);

bool fault_is(const char *name);
tks_status faulty_topk(const tks_exec *exec, tks_topk_args args);
tks_status faulty_softmax(const tks_exec *exec, tks_softmax_args args);

#endif
