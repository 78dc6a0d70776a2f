/* Mixture-of-experts routing: from a router's logits to each token's experts and their weights.
 *
 *     score   = softmax, sigmoid or sqrt(softplus) of the logits
 *     groups  = the `top_groups` best groups of neighbouring experts, by score + bias
 *     indices = the k best experts of those groups, by score + bias
 *     weights = score[indices] / (their sum, if renormalized) * scale * expert_scales[indices]
 *
 * Order: larger first; ties go to the lower index; -0 equals +0; NaN ranks with -inf. A token's
 * indices are distinct, in range and in its chosen groups, whatever its logits and the bias hold.
 *
 * With no bias, experts (and groups, under TKS_GROUP_SCORE_MAX) are ranked by their logits, so
 * scores that saturate make no false ties, and every back end gives the same indices. A score plus
 * its bias, or a group's sum, is an f32 within the budget below: back ends may order near ties
 * differently.
 *
 * A logit of -inf has score 0. If all the chosen have it, their weights are 0, renormalized or not.
 * A token with NaN or +inf among its logits gets NaN weights. Other tokens are unaffected.
 *
 * On one back end and instruction set, a token's results have the same bits whatever the batch, its
 * place, address or stride, or the thread count.
 *
 * Error against exact arithmetic, before the scales: 1e-5 relative for scores and weights above
 * 1e-12 (1e-17 absolute below that). Renormalizing keeps that even where every score underflows.
 */
#ifndef TOKSTEP_ROUTE_H
#define TOKSTEP_ROUTE_H

#include <tokstep/device.h>

#define TKS_ROUTE_MAX_EXPERTS 1024
#define TKS_ROUTE_MAX_K 32

typedef int32_t tks_score_function;
enum {
    TKS_SCORE_SOFTMAX = 0,      /* over all experts, those of other groups too */
    TKS_SCORE_SIGMOID = 1,      /* 1 / (1 + exp(-logit)) */
    TKS_SCORE_SQRT_SOFTPLUS = 2 /* sqrt(log(1 + exp(logit))) */
};

typedef int32_t tks_group_score;
enum {
    TKS_GROUP_SCORE_MAX = 0,     /* a group ranks as its best expert */
    TKS_GROUP_SCORE_TOP2_SUM = 1 /* as the sum of its two best; needs two experts in a group */
};

/* Pointers are to device memory and need only their element's alignment. Outputs are dense and
 * overlap nothing. */
typedef struct tks_route_args {
    size_t size;
    const void *logits; /* [tokens, experts] */
    int32_t *indices;   /* [tokens, k], best first */
    float *weights;     /* [tokens, k] */
    int64_t experts;    /* 1 to TKS_ROUTE_MAX_EXPERTS */
    int64_t k;          /* 1 to TKS_ROUTE_MAX_K, and no more than the chosen groups hold */
    int64_t tokens;     /* 0 to TKS_MAX_ROWS; default 1 */

    tks_type type;               /* of the logits; default TKS_F32 */
    tks_score_function score;    /* default TKS_SCORE_SOFTMAX */
    const float *bias;           /* [experts]; only ranks; default null */
    int64_t groups;              /* divides `experts`; default 1 */
    int64_t top_groups;          /* 1, the default, to `groups` */
    tks_group_score group_score; /* default TKS_GROUP_SCORE_MAX */
    int32_t renormalize;         /* 1, the default: the weights sum to 1 before the scales; or 0 */
    float scale;                 /* finite; default 1 */
    int32_t reserved;            /* 0 */
    const float *expert_scales;  /* [experts]; default null */
    int64_t logits_stride;       /* from token to token; default TKS_DENSE */
} tks_route_args;

TKS_API void tks_route_init(tks_route_args *args, size_t size);

/* Checks all but the pointers, which may be null. */
TKS_API tks_status tks_route_workspace(const tks_device *device, const tks_route_args *args,
                                       size_t *bytes);

TKS_API tks_status tks_route(const tks_exec *exec, const tks_route_args *args);

#endif
