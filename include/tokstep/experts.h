/* The mixture-of-experts layer after routing: the whole of it, or only the sum at its end. A token
 * has k slots, each with an expert's id and a weight, as tks_route writes them.
 *
 * Ids and weights are read on the device, so one captured graph serves any routing. A slot whose id
 * is not among the experts at hand, such as -1, adds nothing, whatever its weight and output hold.
 * So each process can hold a part of the experts, and their results add up to the layer's.
 *
 * On one back end and instruction set, a token's outputs have the same bits whatever the other
 * tokens, their number or their experts, any address or stride, or the thread count.
 *
 * Pointers are to device memory and need only their element's alignment. Strides go from token to
 * token, and default to TKS_DENSE. `y` overlaps no input but `residual`, nor its rows each other.
 */
#ifndef TOKSTEP_EXPERTS_H
#define TOKSTEP_EXPERTS_H

#include <tokstep/matvec.h>
#include <tokstep/route.h>

/* For engines that run their own experts. For each token, in this order and in f32:
 *
 *     y = weights[0] * outputs[0] + ... + weights[k - 1] * outputs[k - 1]
 *         + sigmoid(shared_gate) * shared + residual
 *
 * Only y is rounded to its type. Error before that: 3e-6 of the sum of the terms' magnitudes, where
 * a sigmoid counts as at least 1e-12. NaN and infinities spread as in any arithmetic. */
typedef struct tks_combine_args {
    size_t size;
    const void *outputs;  /* [tokens, k, width]: the experts' outputs, slot by slot */
    const float *weights; /* [tokens, k] */
    void *y;              /* [tokens, width] */
    int64_t width;        /* 1 to TKS_MAX_WIDTH */
    int64_t k;            /* 1 to TKS_ROUTE_MAX_K */
    int64_t tokens;       /* 0 to TKS_MAX_ROWS; default 1 */

    tks_type outputs_type;     /* a float type, as are the next three; default TKS_F32 */
    tks_type y_type;           /* the residual's too */
    tks_type shared_type;      /* default TKS_F32 */
    tks_type shared_gate_type; /* default TKS_F32 */
    const void *shared;        /* [tokens, width]: a shared expert's output; default null */
    const void *shared_gate;   /* [tokens]: logits; needs `shared`; default null, for a factor 1 */
    const void *residual; /* [tokens, width]: y itself, stride and all, or apart; default null */

    /* [tokens, k]. Only the slots with an id from `first_expert` to `first_expert + experts - 1`
     * count. Default null: all do, and those two must keep their defaults. */
    const void *indices;
    tks_type indices_type; /* TKS_I32, the default, or TKS_I64 */
    int32_t reserved;      /* 0 */
    int64_t first_expert;  /* 0, the default, to TKS_MAX_EXPERTS - 1 */
    int64_t experts;       /* 1 to TKS_MAX_EXPERTS, the default */

    int64_t outputs_stride;      /* dense is k * outputs_slot_stride */
    int64_t outputs_slot_stride; /* in `outputs`, from slot to slot */
    int64_t weights_stride;
    int64_t indices_stride;
    int64_t shared_stride;
    int64_t shared_gate_stride;
    int64_t residual_stride;
    int64_t y_stride;
} tks_combine_args;

TKS_API void tks_combine_init(tks_combine_args *args, size_t size);

/* Checks all but the pointers, which may be null. */
TKS_API tks_status tks_combine_workspace(const tks_device *device, const tks_combine_args *args,
                                         size_t *bytes);

TKS_API tks_status tks_combine(const tks_exec *exec, const tks_combine_args *args);

/* Longer batches go in passes of this many tokens, so the workspace stops growing here. */
#define TKS_EXPERTS_PASS_TOKENS 512

/* The routed SwiGLU or GeGLU layer. For each token, and each of its slots with an expert e:
 *
 *     outputs[slot] = down[e] * (f(gate[e] * x) * (up[e] * x))
 *
 * and then y is as for tks_combine. In a pass, an expert's weights are read once for up to 16
 * tokens that share it.
 *
 * Each product is tks_matvec's, on its path and within its budget, and what lies between them is
 * f32. If `gate` and `up` have one type, y has the very bits that tks_matvec with a gate,
 * tks_matvec and tks_combine give on the same device. */
typedef struct tks_experts_args {
    size_t size;
    /* Stacks of equally many experts, up to TKS_ROUTE_MAX_EXPERTS, each stack of any type. */
    const tks_weights *gate; /* [experts, expert_width, width] */
    const tks_weights *up;   /* [experts, expert_width, width] */
    const tks_weights *down; /* [experts, rows, expert_width]; rows is up to TKS_MAX_WIDTH */
    const void *x;           /* [tokens, width] */
    const void *indices;     /* [tokens, k] */
    const float *weights;    /* [tokens, k] */
    void *y;                 /* [tokens, rows] */
    int64_t k;               /* 1 to TKS_ROUTE_MAX_K */
    int64_t tokens;          /* 0 to TKS_MAX_ROWS; default 1 */

    /* A float type; default TKS_F32. Also TKS_Q8_0, if `gate` and `up` both take that path. */
    tks_type x_type;
    tks_type y_type;                 /* a float type, the residual's too; default TKS_F32 */
    tks_activation activation;       /* of all three products; default TKS_ACTIVATION_Q8_0 */
    tks_gate_function gate_function; /* default TKS_GATE_SILU */
    tks_type indices_type;           /* TKS_I32, the default, or TKS_I64 */
    int32_t reserved;                /* 0 */
    int64_t first_expert; /* the id of the stacks' first: 0, the default, to TKS_MAX_EXPERTS - 1 */

    /* As for tks_combine, with `rows` for its width. */
    tks_type shared_type;
    tks_type shared_gate_type;
    const void *shared;
    const void *shared_gate;
    const void *residual;

    int64_t x_stride;
    int64_t weights_stride;
    int64_t indices_stride;
    int64_t shared_stride;
    int64_t shared_gate_stride;
    int64_t residual_stride;
    int64_t y_stride;

    /* For tks_experts_workspace while all three stacks are null, before any exist: the greater of
     * x's and y's widths, and the experts' own. Otherwise they are ignored. Default 0. */
    int64_t width;
    int64_t expert_width;
} tks_experts_args;

TKS_API void tks_experts_init(tks_experts_args *args, size_t size);

/* Checks all but the pointers to device memory, which may be null. Without stacks, it reads only
 * `tokens`, `k` and the two widths. The size covers every layer with no more tokens, no greater k
 * and no greater widths, whatever its experts, types and path. */
TKS_API tks_status tks_experts_workspace(const tks_device *device, const tks_experts_args *args,
                                         size_t *bytes);

TKS_API tks_status tks_experts(const tks_exec *exec, const tks_experts_args *args);

#endif
