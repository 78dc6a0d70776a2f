/* For top-k and sampling. One dispatch leaves a summary of each row, and a second works from it. */
#ifndef TKS_VULKAN_PARAMS_RANKING_H
#define TKS_VULKAN_PARAMS_RANKING_H

#include "common.h"

/* A group is one thread's 64 bytes of a row, and a tile is one warp's groups. A row's summary is
 * the key of each group's maximum, and then for each tile a vector: its maximum, and its sums of
 * weights at the row's temperature and at 1.
 *
 * A row that sampling adjusts has the tiles of its raw logits next, and then its adjusted ones. */
#define GROUP_BYTES 64U

IN_BOTH uint32_t groups_of(uint32_t row_bytes) { return ceil_div(row_bytes, GROUP_BYTES); }
IN_BOTH uint32_t tiles_of(uint32_t row_bytes, uint32_t lanes) {
    return ceil_div(groups_of(row_bytes), lanes);
}
IN_BOTH uint32_t tiles_offset(uint32_t row_bytes) {
    return ceil_div(groups_of(row_bytes), 4U) * VECTOR_BYTES;
}
IN_BOTH uint32_t summary_bytes(uint32_t row_bytes, uint32_t lanes) {
    return tiles_offset(row_bytes) + tiles_of(row_bytes, lanes) * VECTOR_BYTES;
}
IN_BOTH uint32_t adjusted_offset(uint32_t vocab, uint32_t lanes) {
    return summary_bytes(4U * vocab, lanes) + tiles_of(4U * vocab, lanes) * VECTOR_BYTES;
}
IN_BOTH uint32_t adjusted_bytes(uint32_t vocab, uint32_t lanes) {
    return adjusted_offset(vocab, lanes) + groups_of(4U * vocab) * GROUP_BYTES;
}

struct summarize_params {
    uint64_t logits, summaries, temperature;
    uint64_t repetitions, frequencies, presences, prompt_lengths; /* sampling's, or null */
    int64_t stride;                                               /* in bytes */
    uint32_t vocab, has_temperatures;
};

struct select_params {
    uint64_t logits, summaries, temperature, indices, probs, lse, values, row_max, row_sum;
    int64_t stride; /* in bytes */
    uint32_t vocab, k, has_temperatures, as_log, renormalizes;
};

#endif
