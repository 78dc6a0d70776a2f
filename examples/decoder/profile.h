/* Where a token's time goes, beside the floor: the time to merely read its bytes. */
#ifndef DECODER_PROFILE_H
#define DECODER_PROFILE_H

#include "step.h"

/* At position p, the cache holds p tokens and the step adds one. Overwrites the engine's state. */
void profile(const engine *self, const int64_t *positions, int count, bool json);

#endif
