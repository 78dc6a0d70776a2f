#include "cpu/backend.h"
#include "cpu/kernels.h"

void PER_ISA(install)(tks_kernels *kernels) {
    kernels->topk_workspace = PER_ISA(topk_workspace);
    kernels->topk = PER_ISA(topk);
    kernels->softmax_workspace = PER_ISA(softmax_workspace);
    kernels->softmax = PER_ISA(softmax);
    kernels->floor = PER_ISA(floor);
}
