/* Stands in for the CUDA back end in a build without nvcc. */
#include "cuda/backend.h"

int tks_cuda_count(void) { return 0; }

bool tks_cuda_is_supported(int ordinal) { return false; }

tks_status tks_cuda_open(tks_device *device, int ordinal) {
    return TKS_FAIL(TKS_UNSUPPORTED, "cuda:%d is not available: tokstep was built without CUDA",
                    ordinal);
}
