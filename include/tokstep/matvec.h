/* Packed weights times a few tokens' activations. For each token:
 *
 *     y = weights * x + bias + residual                              or, with a gate,
 *     y = f(gate * x + gate_bias) * (weights * x + bias) + residual
 *
 * Sums are f32, and only y is rounded to its type. The weights are read once for up to 16 tokens
 * (8 on Vulkan); more go in passes.
 *
 * On one back end and instruction set, a token's outputs have the same bits whatever the other
 * tokens, their number, any address or stride, or the thread count. Activations that tks_quantize
 * made ahead give the same bits as those quantized inside the call.
 *
 * A NaN or an infinity among a token's activations makes all its outputs NaN, and no other token's.
 *
 * Pointers are to device memory and need only their element's alignment.
 */
#ifndef TOKSTEP_MATVEC_H
#define TOKSTEP_MATVEC_H

#include <tokstep/weights.h>

/* How activations meet weights of a block type. Float weights have no integer product, and always
 * take the float path. Errors are of a token's products, relative to their norm, at widths up to
 * 2^18. */
typedef int32_t tks_activation;
enum {
    /* Quantized as by tks_quantize, which moves a product by about 0.5%, then integer dot products.
     * Error against exact arithmetic on the quantized activations: 2e-6. Types with a minimum
     * (Q4_1, Q5_1, Q2_K, Q4_K, Q5_K) subtract two large sums if the activations' mean is not zero:
     * 1e-4.
     *
     * The scales are f16. So a magnitude of 127 * 65520 or more acts like NaN, and 32 neighbours
     * that are all under 1e-3 lose precision, until under 4e-6 they are zeros. */
    TKS_ACTIVATION_Q8_0 = 0,
    /* Kept as floats. A token's largest magnitude may be anywhere in f32's range, and all within
     * 2^-28 of it keep at least f16's precision. Weights must be under 2^90. Error against exact
     * arithmetic: 5e-4. */
    TKS_ACTIVATION_FLOAT = 1
};

typedef int32_t tks_gate_function;
enum {
    TKS_GATE_SILU = 0,     /* g / (1 + exp(-g)) */
    TKS_GATE_GELU_TANH = 1 /* g * (1 + tanh(sqrt(2 / pi) * (g + 0.044715 * g^3))) / 2 */
};

typedef struct tks_matvec_args {
    size_t size;
    const tks_weights *weights; /* [rows, width]; with a gate, "up" */
    const void *x;              /* [tokens, width] */
    void *y;                    /* [tokens, rows]; overlaps no input but `residual` */
    int64_t tokens;             /* 0 to TKS_MAX_ROWS; default 1 */

    /* A float type; default TKS_F32. On the Q8_0 path also TKS_Q8_0, to quantize once for several
     * products. */
    tks_type x_type;
    tks_type y_type;                 /* a float type, the residual's too; default TKS_F32 */
    tks_activation activation;       /* default TKS_ACTIVATION_Q8_0 */
    tks_gate_function gate_function; /* default TKS_GATE_SILU */
    const tks_weights *gate;         /* of the same type and shape as `weights`; default null */
    const float *bias;               /* [rows]; default null */
    const float *gate_bias;          /* [rows]; needs a gate; default null */
    const void *residual;    /* [tokens, rows]: y itself, stride and all, or apart; default null */
    int64_t expert;          /* which matrix of a stack; default 0 */
    int64_t x_stride;        /* from token to token; default TKS_DENSE */
    int64_t y_stride;        /* likewise; rows must not overlap */
    int64_t residual_stride; /* likewise */
    /* For tks_matvec_workspace while `weights` is null, before any exist: their width. Otherwise it
     * is ignored. Default 0. */
    int64_t width;
} tks_matvec_args;

TKS_API void tks_matvec_init(tks_matvec_args *args, size_t size);

/* Checks all but the pointers to device memory, which may be null. The size covers every product
 * with no more tokens and no greater width, whatever its types and path. */
TKS_API tks_status tks_matvec_workspace(const tks_device *device, const tks_matvec_args *args,
                                        size_t *bytes);

TKS_API tks_status tks_matvec(const tks_exec *exec, const tks_matvec_args *args);

#endif
