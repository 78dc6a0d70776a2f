/* Element types: scalar conversions and addressing. */
#ifndef TKS_CORE_TYPES_H
#define TKS_CORE_TYPES_H

#include <stdbool.h>
#include <string.h>

#include <tokstep/base.h>

#include "core/everywhere.h"

TKS_EVERYWHERE uint32_t tks_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TKS_EVERYWHERE float tks_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TKS_EVERYWHERE float tks_bf16_to_float(uint16_t bits) {
    return tks_bits_float((uint32_t)bits << 16);
}

TKS_EVERYWHERE uint16_t tks_float_to_bf16(float value) {
    const uint32_t bits = tks_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000) return (uint16_t)(bits >> 16 | 0x40); /* stays NaN */
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

TKS_EVERYWHERE float tks_f16_to_float(uint16_t bits) {
    const uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = bits & 0x7fff;
    if (magnitude < 0x400)
        return tks_bits_float(sign | tks_float_bits((float)magnitude * 0x1p-24f));
    const uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    return tks_bits_float(sign | ((magnitude << 13) + (rebias << 23)));
}

TKS_EVERYWHERE uint16_t tks_float_to_f16(float value) {
    const uint32_t bits = tks_float_bits(value), magnitude = bits & 0x7fffffff;
    uint32_t half;
    if (magnitude > 0x7f800000) {
        half = 0x7e00;
    } else if (magnitude >= tks_float_bits(65520.0f)) {
        half = 0x7c00;
    } else if (magnitude < tks_float_bits(0x1p-14f)) {
        /* Next to 0.5, f32 has f16's subnormal spacing, so the addition does the rounding. */
        half = tks_float_bits(tks_bits_float(magnitude) + 0.5f) - tks_float_bits(0.5f);
    } else {
        half = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    }
    return (uint16_t)((bits >> 16 & 0x8000) | half);
}

static inline bool tks_type_is_float(tks_type type) {
    return type == TKS_F32 || type == TKS_F16 || type == TKS_BF16;
}

/* tks_type_size for a float type, in a form that folds away when the type is a constant. */
static inline int64_t tks_element_bytes(tks_type type) { return type == TKS_F32 ? 4 : 2; }

TKS_EVERYWHERE float tks_load(const void *array, tks_type type, int64_t index) {
    if (type == TKS_F32) return ((const float *)array)[index];
    const uint16_t bits = ((const uint16_t *)array)[index];
    return type == TKS_F16 ? tks_f16_to_float(bits) : tks_bf16_to_float(bits);
}

TKS_EVERYWHERE int64_t tks_load_id(const void *array, tks_type type, int64_t index) {
    return type == TKS_I64 ? ((const int64_t *)array)[index] : ((const int32_t *)array)[index];
}

TKS_EVERYWHERE void tks_store(void *array, tks_type type, int64_t index, float value) {
    if (type == TKS_F32)
        ((float *)array)[index] = value;
    else if (type == TKS_F16)
        ((uint16_t *)array)[index] = tks_float_to_f16(value);
    else
        ((uint16_t *)array)[index] = tks_float_to_bf16(value);
}

/* The nearest value that a float type holds. */
TKS_EVERYWHERE float tks_round(tks_type type, float value) {
    if (type == TKS_F32) return value;
    return type == TKS_F16 ? tks_f16_to_float(tks_float_to_f16(value))
                           : tks_bf16_to_float(tks_float_to_bf16(value));
}

/* The address of an element. Like strchr, it serves const and mutable arrays. */
static inline void *tks_element(const void *array, tks_type type, int64_t index) {
    return (char *)array + index * tks_element_bytes(type);
}

/* What a stride counts for this type: elements, or a block type's bytes. */
static inline int64_t tks_stride_unit(tks_type type) {
    return tks_type_is_float(type) ? tks_element_bytes(type) : 1;
}

static inline bool tks_temperature_is_valid(float temperature) {
    return temperature >= TKS_MIN_TEMPERATURE && temperature <= TKS_MAX_TEMPERATURE;
}

#endif
