#include "core/blocks.h"

tks_source tks_dense_source(tks_type type, int64_t width, const void *blocks, const float *scales) {
    const int64_t row_bytes = width / tks_block_width(type) * (int64_t)tks_block_bytes(type);
    return (tks_source){blocks, scales, scales ? width / 4 : row_bytes, type};
}

int tks_read_weights(float weights[TKS_GROUP], const tks_source *source, int64_t width, int64_t row,
                     int64_t index) {
    if (tks_type_is_float(source->type)) {
        const int64_t first = index * TKS_GROUP;
        const int count = (int)(width - first < TKS_GROUP ? width - first : TKS_GROUP);
        const uint8_t *at = source->blocks + row * source->row_bytes;
        for (int i = 0; i < count; i++) weights[i] = tks_load(at, source->type, first + i);
        return count;
    }
    tks_group group;
    tks_read_group(&group, source, row, index);
    for (int i = 0; i < TKS_GROUP; i++) weights[i] = tks_group_weight(&group, i);
    return TKS_GROUP;
}
