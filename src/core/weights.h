/* The handle behind tks_weights. What `data` holds is each back end's own business. */
#ifndef TKS_CORE_WEIGHTS_H
#define TKS_CORE_WEIGHTS_H

#include <stdbool.h>

#include <tokstep/matvec.h>

#include "core/types.h"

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

static inline bool tks_have_one_type(const tks_weights *a, const tks_weights *b) {
    return a->type == b->type && a->has_f32_scales == b->has_f32_scales;
}

/* Float weights have no integer product. */
static inline tks_activation tks_path_of(const tks_weights *weights, tks_activation asked) {
    return tks_type_is_float(weights->type) ? TKS_ACTIVATION_FLOAT : asked;
}

#endif
