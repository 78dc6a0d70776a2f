/* The checks that the product, the expert layer and its last step share. */
#ifndef TKS_OPS_PRODUCTS_H
#define TKS_OPS_PRODUCTS_H

#include "ops/arguments.h"

const char *tks_weights_type_name(const tks_weights *weights);

/* That a gate has the shape of the weights beside it, which the caller knows as `up_name`. */
tks_status tks_check_gate_shape(const tks_weights *gate, const char *up_name,
                                const tks_weights *up);

/* That these weights can multiply activations of `x_type`, on the path that `asked` leads to. */
tks_status tks_check_activations(const tks_weights *weights, tks_activation asked, tks_type x_type);

/* A residual may be y, but only row for row. */
tks_status tks_check_residual(const void *y, int64_t y_stride, const void *residual,
                              int64_t residual_stride, int64_t tokens);

/* All of tks_combine's arguments but the pointers. Resolves the strides. */
tks_status tks_check_combine(tks_combine_args *args);

/* All of its pointers but `outputs`. */
tks_status tks_check_combine_pointers(const tks_combine_args *args);

#endif
