/* The handle behind tks_weights. What `data` holds is each back end's own business. */
#ifndef TKS_CORE_WEIGHTS_H
#define TKS_CORE_WEIGHTS_H

#include <stdbool.h>

#include <tokstep/weights.h>

struct tks_weights {
    const tks_device *device;
    char *data; /* `experts` matrices, one after the other */
    size_t matrix_bytes;
    int64_t rows, width, experts;
    tks_type type;
    bool has_f32_scales; /* Q2_0 from separate planes */
    bool owns_data;
};

static inline char *tks_matrix(const tks_weights *weights, int64_t expert) {
    return weights->data + (size_t)expert * weights->matrix_bytes;
}

#endif
