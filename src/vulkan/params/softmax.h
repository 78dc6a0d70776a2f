#ifndef TKS_VULKAN_PARAMS_SOFTMAX_H
#define TKS_VULKAN_PARAMS_SOFTMAX_H

#include "common.h"

/* What a dispatch does. A row that a team cannot hold is cut into tiles. */
#define SOFTMAX_WHOLE 0U     /* all of it */
#define SOFTMAX_MEASURE 1U   /* leaves each tile's maximum and sum */
#define SOFTMAX_TOTAL 2U     /* joins those of a row, where they are too many for each tile to */
#define SOFTMAX_NORMALIZE 3U /* writes each tile */

struct softmax_params {
    uint64_t from, to, temperature, lengths;
    uint64_t totals; /* [rows, tiles + 1] of a maximum and a sum; the last is the whole row's */
    int64_t from_stride, to_stride; /* in bytes */
    uint32_t units;                 /* rows, or their tiles: one for each team */
    uint32_t width, tile_width, tiles;
    uint32_t has_temperatures, has_total, as_log;
    uint32_t zero;
};

#endif
