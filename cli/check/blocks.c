#include "check/blocks.h"

#include <string.h>

#include "check/logits.h"

#define ORDINARY_WEIGHT 0.02f

enum { HALF_SIGN = 0x8000, HALF_EXPONENT = 0x7c00, HALF_MANTISSA_BITS = 10, HALF_BIAS = 15 };

typedef struct block_format {
    tks_type type;
    int scale_at; /* in bytes */
    int spread;   /* random codes at a scale of 1 give weights near 2^spread */
    /* If not 0, a minimum follows the scale, and centres the weights when it is 2^n times that. */
    int minimum_shift;
} block_format;

static const block_format formats[WEIGHT_TYPES] = {
    {TKS_Q2_0, 0, 0, 0},   {TKS_TQ1_0, 52, 0, 0}, {TKS_TQ2_0, 64, 0, 0},  {TKS_Q4_0, 0, 2, 0},
    {TKS_Q4_1, 0, 2, 3},   {TKS_Q5_0, 0, 3, 0},   {TKS_Q5_1, 0, 3, 4},    {TKS_Q8_0, 0, 6, 0},
    {TKS_Q2_K, 80, 4, 1},  {TKS_Q3_K, 108, 5, 0}, {TKS_Q4_K, 0, 7, 3},    {TKS_Q5_K, 0, 7, 4},
    {TKS_Q6_K, 208, 7, 0}, {TKS_IQ1_S, 0, 3, 0},  {TKS_IQ2_XXS, 0, 6, 0}, {TKS_IQ3_XXS, 0, 7, 0},
    {TKS_IQ4_NL, 0, 6, 0}, {TKS_IQ4_XS, 0, 7, 0}, {TKS_MXFP4, 0, 2, 0},   {TKS_F16, 0, 0, 0},
    {TKS_BF16, 0, 0, 0},   {TKS_F32, 0, 0, 0},
};

tks_type weight_type(int64_t turn) { return formats[turn % WEIGHT_TYPES].type; }

static const block_format *format_of(tks_type type) {
    for (int i = 0; i < WEIGHT_TYPES; i++)
        if (formats[i].type == type) return &formats[i];
    die("weights cannot have the type %d", type);
}

bool has_minimum(tks_type type) { return format_of(type)->minimum_shift != 0; }

size_t blocks_bytes(tks_type type, int64_t width) {
    size_t bytes;
    must(tks_row_bytes(type, width, &bytes));
    return bytes;
}

const char *scales_kind_name(scales_kind kind) {
    static const char *const names[] = {"ordinary", "subnormal", "large", "finite", "arbitrary"};
    return names[kind];
}

static void fill_bytes(unsigned char *bytes, size_t count, random_state *random) {
    for (size_t at = 0; at < count; at += sizeof(uint64_t)) {
        const uint64_t bits = random_bits(random);
        memcpy(bytes + at, &bits, count - at < sizeof bits ? count - at : sizeof bits);
    }
}

/* An f16 without a sign. An ordinary one is from 2^exponent up to twice that. */
static uint16_t some_magnitude(scales_kind kind, int exponent, random_state *random) {
    static const uint16_t edges[] = {0, 1, 0x3ff, 0x400, 0x7bff, HALF_EXPONENT, 0x7e00};
    const int64_t mantissa = random_below(random, 1 << HALF_MANTISSA_BITS);
    if (kind == SCALES_SMALL) return (uint16_t)mantissa;
    if (kind <= SCALES_LARGE)
        return (uint16_t)((exponent + HALF_BIAS) << HALF_MANTISSA_BITS | mantissa);
    if (!random_one_in(random, 4)) return (uint16_t)random_below(random, HALF_EXPONENT);
    return edges[random_below(random, COUNT_OF(edges) - (kind == SCALES_ANY ? 0 : 2))];
}

/* MXFP4's scale is a power of two with f32's range. */
static unsigned char some_power(scales_kind kind, random_state *random) {
    static const unsigned char edges[] = {0, 1, 2, 250, 254, 255};
    if (kind <= SCALES_LARGE) {
        const int lowest = kind == SCALES_SMALL ? 80 : kind == SCALES_LARGE ? 160 : 119;
        return (unsigned char)(lowest + random_below(random, 3));
    }
    if (!random_one_in(random, 4)) return (unsigned char)random_below(random, 251);
    return edges[random_below(random, COUNT_OF(edges) - (kind == SCALES_ANY ? 0 : 2))];
}

static void set_scales(unsigned char *block, const block_format *format, scales_kind kind,
                       random_state *random) {
    if (format->type == TKS_MXFP4) {
        block[format->scale_at] = some_power(kind, random);
        return;
    }
    const int largest =
        kind == SCALES_LARGE ? HALF_BIAS - format->minimum_shift : -6 - format->spread;
    const int exponent = largest - (int)random_below(random, 2);
    const uint16_t sign = random_one_in(random, 2) ? HALF_SIGN : 0;
    uint16_t scales[2] = {sign | some_magnitude(kind, exponent, random), sign};
    if (format->minimum_shift)
        scales[1] |= some_magnitude(kind, exponent + format->minimum_shift, random);
    const bool is_added = format->type == TKS_Q4_1 || format->type == TKS_Q5_1;
    if (is_added) scales[1] ^= HALF_SIGN;
    if (kind >= SCALES_FINITE && random_one_in(random, 2)) scales[1] ^= HALF_SIGN;
    memcpy(block + format->scale_at, scales, (format->minimum_shift ? 2 : 1) * sizeof *scales);
}

static float some_float(tks_type type, scales_kind kind, random_state *random) {
    const bool is_half = type == TKS_F16;
    const float value = bell(random);
    switch (kind) {
    case SCALES_ORDINARY:
        return value * ORDINARY_WEIGHT;
    case SCALES_SMALL:
        return value * (is_half ? 0x1p-16f : 0x1p-40f);
    case SCALES_LARGE:
        return value * (is_half ? 0x1p14f : 0x1p40f);
    default:
        if (kind == SCALES_ANY && random_one_in(random, 64)) return value < 0 ? NAN : INFINITY;
        return ldexpf(value, is_half ? 14 - (int)random_below(random, 40)
                                     : 125 - (int)random_below(random, 270));
    }
}

static void fill_floats(char *floats, tks_type type, int64_t count, scales_kind kind,
                        random_state *random) {
    enum { CHUNK = 1024 };
    float values[CHUNK];
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int64_t length = count - first < CHUNK ? count - first : CHUNK;
        for (int64_t i = 0; i < length; i++) values[i] = some_float(type, kind, random);
        must(tks_convert(floats + blocks_bytes(type, first), type, values, TKS_F32, length));
    }
}

void blocks_fill(void *blocks, tks_type type, int64_t count, scales_kind kind,
                 random_state *random) {
    static const unsigned char extremes[] = {0x00, 0xff, 0xff, 0x80};
    if (!is_block_type(type)) {
        fill_floats(blocks, type, count, kind, random);
        return;
    }
    const block_format *format = format_of(type);
    const size_t step = tks_block_bytes(type), bytes = blocks_bytes(type, count);
    fill_bytes(blocks, bytes, random);
    for (size_t at = 0; at < bytes; at += step) {
        unsigned char *block = (unsigned char *)blocks + at;
        if (random_one_in(random, 64)) memset(block, RANDOM_CHOICE(random, extremes), step);
        set_scales(block, format, kind, random);
    }
}
