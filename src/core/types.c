#include "core/types.h"

const char *tks_type_name(tks_type type) {
    switch (type) {
    case TKS_F32:
        return "f32";
    case TKS_F16:
        return "f16";
    case TKS_BF16:
        return "bf16";
    default:
        return NULL;
    }
}

size_t tks_type_size(tks_type type) {
    const bool is_float = type == TKS_F32 || type == TKS_F16 || type == TKS_BF16;
    return is_float ? (size_t)tks_element_bytes(type) : 0;
}
