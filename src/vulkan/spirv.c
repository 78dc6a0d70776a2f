#include "vulkan/spirv.h"

#include <stdlib.h>

/* From the SPIR-V specification, and that of its GLSL.std.450 instructions. */
enum {
    HEADER_WORDS = 5,
    OP_EXT_INST = 12,
    OP_ENTRY_POINT = 15,
    OP_EXECUTION_MODE = 16,
    OP_CAPABILITY = 17,
    OP_TYPE_VOID = 19,
    OP_TYPE_FORWARD_POINTER = 39,
    OP_DECORATE = 71,
    OP_F_ADD = 129,
    OP_F_SUB = 131,
    OP_F_MUL = 133,
    OP_VECTOR_TIMES_SCALAR = 142,
    GLSL_FMA = 50,
    NO_CONTRACTION = 42,
    DENORM_PRESERVE = 4459,
    SIGNED_ZERO_INF_NAN_PRESERVE = 4461,
    ROUNDING_MODE_RTE = 4462,
    MODE_TO_CAPABILITY = 5 /* what to add to each of those three */
};

enum { MODES = 5, MODE_WORDS = 6 };

typedef struct float_mode {
    uint32_t mode, width;
    bool is_on;
} float_mode;

bool tks_vk_has_exact_halves(const VkPhysicalDeviceFloatControlsProperties *floats) {
    return floats->shaderDenormPreserveFloat16 && floats->shaderRoundingModeRTEFloat16 &&
           floats->denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL &&
           floats->roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
}

static uint32_t opcode(const uint32_t *instruction) { return *instruction & 0xffff; }
static uint32_t length(const uint32_t *instruction) { return *instruction >> 16; }

static uint32_t *emit(uint32_t *to, uint32_t op, uint32_t count, const uint32_t *operands) {
    *to = (count + 1) << 16 | op;
    memcpy(to + 1, operands, count * sizeof *operands);
    return to + 1 + count;
}

/* The shaders have no division. */
static bool is_arithmetic(const uint32_t *instruction) {
    const uint32_t op = opcode(instruction);
    return op == OP_F_ADD || op == OP_F_SUB || op == OP_F_MUL || op == OP_VECTOR_TIMES_SCALAR ||
           (op == OP_EXT_INST && instruction[4] == GLSL_FMA);
}

static uint32_t *forbid_contraction(uint32_t *to, const uint32_t *from, const uint32_t *end) {
    for (; from < end; from += length(from))
        if (is_arithmetic(from))
            to = emit(to, OP_DECORATE, 2, (const uint32_t[]){from[2], NO_CONTRACTION});
    return to;
}

uint32_t *tks_vk_make_strict(const tks_vk_shader *shader,
                             const VkPhysicalDeviceFloatControlsProperties *floats, size_t *count) {
    const bool halves = tks_vk_has_exact_halves(floats);
    const bool rounds =
        floats->shaderRoundingModeRTEFloat32 &&
        floats->roundingModeIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
    const float_mode modes[MODES] = {
        {SIGNED_ZERO_INF_NAN_PRESERVE, 32, floats->shaderSignedZeroInfNanPreserveFloat32},
        {SIGNED_ZERO_INF_NAN_PRESERVE, 16, floats->shaderSignedZeroInfNanPreserveFloat16},
        {ROUNDING_MODE_RTE, 32, rounds},
        {ROUNDING_MODE_RTE, 16, halves},
        {DENORM_PRESERVE, 16, halves}};
    /* A decoration is shorter than the instruction that it is for. */
    uint32_t *words = malloc((2 * shader->count + (size_t)MODES * MODE_WORDS) * sizeof *words);
    if (!words) return NULL;
    const uint32_t *from = shader->words + HEADER_WORDS, *end = shader->words + shader->count;
    memcpy(words, shader->words, HEADER_WORDS * sizeof *words);
    uint32_t *to = words + HEADER_WORDS;
    for (int i = 0; i < MODES; i++)
        if (modes[i].is_on)
            to = emit(to, OP_CAPABILITY, 1, (const uint32_t[]){modes[i].mode + MODE_TO_CAPABILITY});

    for (bool is_decorated = false; from < end; from += length(from)) {
        /* Decorations stand right before the types. */
        if (!is_decorated && opcode(from) >= OP_TYPE_VOID &&
            opcode(from) <= OP_TYPE_FORWARD_POINTER)
            to = forbid_contraction(to, from, end), is_decorated = true;
        to = emit(to, opcode(from), length(from) - 1, from + 1);
        for (int i = 0; i < MODES && opcode(from) == OP_ENTRY_POINT; i++)
            if (modes[i].is_on)
                to = emit(to, OP_EXECUTION_MODE, 3,
                          (const uint32_t[]){from[2], modes[i].mode, modes[i].width});
    }
    *count = (size_t)(to - words);
    return words;
}
