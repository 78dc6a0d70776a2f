/* What the rotary embedding should give, for `check` and `bench`. */
#ifndef TKS_CLI_CHECK_ATTENTION_ROPE_H
#define TKS_CLI_CHECK_ATTENTION_ROPE_H

#include "check/exact.h"

/* One head. `options` has its `frequencies` on the host. `weight` is there too, or null. */
void rope_exactly(const tks_rope_args *options, const void *head, const void *weight,
                  int64_t position, estimate *to);

#endif
