/* Every type that GGUF has: its name, and the size of its blocks. */
#include "core/types.h"

#include <inttypes.h>
#include <strings.h>

#include "core/status.h"

typedef struct type_facts {
    const char *name;
    uint16_t block_width, block_bytes;
    bool for_weights;
} type_facts;

static const type_facts known[] = {
    [TKS_F32] = {"f32", 1, 4, true},
    [TKS_F16] = {"f16", 1, 2, true},
    [TKS_BF16] = {"bf16", 1, 2, true},
    [TKS_Q2_0] = {"q2_0", 64, 18, true},
    [TKS_Q4_0] = {"q4_0", 32, 18, true},
    [TKS_Q4_1] = {"q4_1", 32, 20, true},
    [TKS_Q5_0] = {"q5_0", 32, 22, true},
    [TKS_Q5_1] = {"q5_1", 32, 24, true},
    [TKS_Q8_0] = {"q8_0", 32, 34, true},
    [TKS_Q2_K] = {"q2_k", 256, 84, true},
    [TKS_Q3_K] = {"q3_k", 256, 110, true},
    [TKS_Q4_K] = {"q4_k", 256, 144, true},
    [TKS_Q5_K] = {"q5_k", 256, 176, true},
    [TKS_Q6_K] = {"q6_k", 256, 210, true},
    [TKS_IQ1_S] = {"iq1_s", 256, 50, true},
    [TKS_IQ2_XXS] = {"iq2_xxs", 256, 66, true},
    [TKS_IQ3_XXS] = {"iq3_xxs", 256, 98, true},
    [TKS_IQ4_NL] = {"iq4_nl", 32, 18, true},
    [TKS_IQ4_XS] = {"iq4_xs", 256, 136, true},
    [TKS_TQ1_0] = {"tq1_0", 256, 54, true},
    [TKS_TQ2_0] = {"tq2_0", 256, 66, true},
    [TKS_MXFP4] = {"mxfp4", 32, 17, true},
    [TKS_I32] = {"i32", 1, 4, false},
    [TKS_I64] = {"i64", 1, 8, false},
    /* These are only named and measured, so that a file that has them can be read. */
    [9] = {"q8_1", 32, 36, false},
    [15] = {"q8_k", 256, 292, false},
    [17] = {"iq2_xs", 256, 74, false},
    [21] = {"iq3_s", 256, 110, false},
    [22] = {"iq2_s", 256, 82, false},
    [24] = {"i8", 1, 1, false},
    [25] = {"i16", 1, 2, false},
    [28] = {"f64", 1, 8, false},
    [29] = {"iq1_m", 256, 56, false},
    [40] = {"nvfp4", 64, 36, false},
    [41] = {"q1_0", 128, 18, false},
    [43] = {"f8_e4m3", 1, 1, false},
};

enum { TYPE_NUMBERS = sizeof known / sizeof *known };

static type_facts facts_of(tks_type type) {
    return type >= 0 && type < TYPE_NUMBERS ? known[type] : (type_facts){0};
}

const char *tks_type_name(tks_type type) { return facts_of(type).name; }
int64_t tks_block_width(tks_type type) { return facts_of(type).block_width; }
size_t tks_block_bytes(tks_type type) { return facts_of(type).block_bytes; }
int32_t tks_is_weight_type(tks_type type) { return facts_of(type).for_weights; }

size_t tks_type_size(tks_type type) {
    const type_facts facts = facts_of(type);
    return facts.block_width == 1 ? facts.block_bytes : 0;
}

tks_status tks_type_from_name(const char *name, tks_type *type) {
    if (!name || !type) return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is null", name ? "type" : "name");
    for (tks_type number = 0; number < TYPE_NUMBERS; number++) {
        if (!known[number].name || strcasecmp(name, known[number].name) != 0) continue;
        *type = number;
        return TKS_OK;
    }
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "\"%.64s\" is an unknown type", name);
}

tks_status tks_row_bytes(tks_type type, int64_t width, size_t *bytes) {
    const type_facts facts = facts_of(type);
    if (!bytes) return TKS_FAIL(TKS_INVALID_ARGUMENT, "bytes is null");
    if (!facts.name)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "type is %d, which is an unknown type", type);
    const int64_t limit = INT64_MAX / 8; /* no element takes more bytes */
    if (width < 0 || width > limit)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "width is %" PRId64 ", but must be from 0 to %" PRId64, width, limit);
    if (width % facts.block_width)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "width is %" PRId64 ", but must be a multiple of %d, the block of %s",
                        width, facts.block_width, facts.name);
    *bytes = (size_t)(width / facts.block_width) * facts.block_bytes;
    return TKS_OK;
}
