/* The table of types, against the numbers and sizes that GGUF gives them. */
#include <ctype.h>

#include "check/blocks.h"
#include "testing.h"

static const struct {
    const char *name;
    tks_type number, constant;
    int64_t width;
    size_t bytes;
} for_weights[WEIGHT_TYPES] = {
    {"f32", 0, TKS_F32, 1, 4},
    {"f16", 1, TKS_F16, 1, 2},
    {"q4_0", 2, TKS_Q4_0, 32, 18},
    {"q4_1", 3, TKS_Q4_1, 32, 20},
    {"q5_0", 6, TKS_Q5_0, 32, 22},
    {"q5_1", 7, TKS_Q5_1, 32, 24},
    {"q8_0", 8, TKS_Q8_0, 32, 34},
    {"q2_k", 10, TKS_Q2_K, 256, 84},
    {"q3_k", 11, TKS_Q3_K, 256, 110},
    {"q4_k", 12, TKS_Q4_K, 256, 144},
    {"q5_k", 13, TKS_Q5_K, 256, 176},
    {"q6_k", 14, TKS_Q6_K, 256, 210},
    {"iq2_xxs", 16, TKS_IQ2_XXS, 256, 66},
    {"iq3_xxs", 18, TKS_IQ3_XXS, 256, 98},
    {"iq1_s", 19, TKS_IQ1_S, 256, 50},
    {"iq4_nl", 20, TKS_IQ4_NL, 32, 18},
    {"iq4_xs", 23, TKS_IQ4_XS, 256, 136},
    {"bf16", 30, TKS_BF16, 1, 2},
    {"tq1_0", 34, TKS_TQ1_0, 256, 54},
    {"tq2_0", 35, TKS_TQ2_0, 256, 66},
    {"mxfp4", 39, TKS_MXFP4, 32, 17},
    {"q2_0", 42, TKS_Q2_0, 64, 18},
};

static void weight_types(void) {
    for (int i = 0; i < WEIGHT_TYPES; i++) {
        const tks_type type = for_weights[i].number;
        const int64_t width = for_weights[i].width;
        size_t bytes = 0;
        EXPECT(type == for_weights[i].constant && tks_is_weight_type(type) == 1);
        EXPECT(strcmp(tks_type_name(type), for_weights[i].name) == 0);
        EXPECT(tks_block_width(type) == width && tks_block_bytes(type) == for_weights[i].bytes);
        EXPECT(tks_type_size(type) == (width == 1 ? for_weights[i].bytes : 0));
        EXPECT(tks_row_bytes(type, width << 32, &bytes) == TKS_OK && bytes == for_weights[i].bytes
                                                                                  << 32);
        if (width > 1)
            EXPECT_ERROR(tks_row_bytes(type, width + 16, &bytes), TKS_INVALID_ARGUMENT,
                         for_weights[i].name);
    }
}

/* A type that `check` does not know would go unchecked. */
static void every_number(void) {
    for (tks_type type = -2; type < 300; type++) {
        int listed = 0;
        for (int i = 0; i < WEIGHT_TYPES; i++) listed += weight_type(i) == type;
        EXPECT(listed == tks_is_weight_type(type));
        const char *name = tks_type_name(type);
        EXPECT((tks_block_width(type) > 0) == !!name && (tks_block_bytes(type) > 0) == !!name);
        if (!name) continue;
        char upper[32] = "";
        for (size_t i = 0; name[i]; i++) upper[i] = (char)toupper(name[i]);
        tks_type found = -1, found_upper = -1;
        EXPECT(tks_type_from_name(name, &found) == TKS_OK && found == type);
        EXPECT(tks_type_from_name(upper, &found_upper) == TKS_OK && found_upper == type);
    }
}

bool test_types(void) {
    weight_types();
    every_number();
    const tks_status invalid = TKS_INVALID_ARGUMENT;
    tks_type type = -1;
    size_t bytes = 77;
    EXPECT(strcmp(tks_type_name(9), "q8_1") == 0 && tks_block_bytes(9) == 36);
    EXPECT_ERROR(tks_type_from_name("q4", &type), invalid, "\"q4\" is an unknown type");
    EXPECT_ERROR(tks_type_from_name("q4_k_m", &type), invalid, "\"q4_k_m\"");
    EXPECT_ERROR(tks_type_from_name(NULL, &type), invalid, "name is null");
    EXPECT_ERROR(tks_type_from_name("f32", NULL), invalid, "type is null");
    EXPECT_ERROR(tks_row_bytes(4, 32, &bytes), invalid, "type is 4");
    EXPECT_ERROR(tks_row_bytes(TKS_F32, -1, &bytes), invalid, "width is -1");
    EXPECT_ERROR(tks_row_bytes(TKS_F32, INT64_MAX, &bytes), invalid,
                 "width is 9223372036854775807");
    EXPECT_ERROR(tks_row_bytes(TKS_F32, 1, NULL), invalid, "bytes is null");
    EXPECT(type == -1 && bytes == 77);
    return true;
}
