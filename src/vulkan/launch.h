/* What an operation needs in order to record its shaders. */
#ifndef TKS_VULKAN_LAUNCH_H
#define TKS_VULKAN_LAUNCH_H

#include "core/types.h"
#include "vulkan/params/common.h"
#include "vulkan/traits.h"

/* The build makes tks_shader_NAME of shaders/NAME.comp. */
typedef struct tks_vk_shader {
    const uint32_t *words;
    size_t count;
    const char *name;
} tks_vk_shader;

enum {
    TKS_VK_CONSTANTS = 8,
    /* Up to here a call is bound by latency, so that a thread should take little. */
    TKS_VK_FEW_ELEMENTS = 1 << 20
};

/* Each distinct one becomes a pipeline when it is first used. */
typedef struct tks_vk_kernel {
    const tks_vk_shader *shader;
    uint32_t threads;
    uint32_t constants[TKS_VK_CONSTANTS]; /* the shader's own, from FIRST_CONSTANT on */
    uint32_t form;
} tks_vk_kernel;

/* `inner` is at most TKS_VK_GRID. Where `outer` is more, a few workgroups past it run too. */
typedef struct tks_vk_grid {
    int64_t inner, outer;
    bool is_independent; /* of the dispatch before it, so that no barrier comes between */
} tks_vk_grid;

tks_status tks_vk_dispatch(const tks_exec *exec, const tks_vk_kernel *kernel, tks_vk_grid grid,
                           const void *params, size_t bytes);

/* Does not compile if the struct outgrows the push constants. */
#define TKS_VK_PARAMS(params)                                                                      \
    &(params), sizeof(char[sizeof(params) <= TKS_VK_PARAMS_BYTES ? (int)sizeof(params) : -1])

const tks_vk_traits *tks_vk_traits_of(const tks_device *device);

static inline uint64_t tks_vk_address(const void *pointer) { return (uintptr_t)pointer; }

/* Of an array's element, or null if the array is. */
static inline uint64_t tks_vk_address_at(const void *array, int64_t index, size_t element_bytes) {
    return array ? tks_vk_address(array) + (uint64_t)index * element_bytes : 0;
}

#define TKS_VK_ADDRESS_AT(array, index) tks_vk_address_at(array, index, sizeof *(array))

/* A float that may be given for each row, as the shaders' `setting` takes it. */
static inline uint64_t tks_vk_setting(const float *per_row, int64_t first_row, float scalar) {
    return per_row ? tks_vk_address_at(per_row, first_row, sizeof scalar) : tks_float_bits(scalar);
}

static inline uint64_t tks_vk_scratch(const tks_exec *exec) {
    return tks_vk_address(exec->workspace) + TKS_WORKSPACE_HEADER_BYTES;
}

/* A float type, or Q8_0, in the shaders' two bits. */
static inline uint32_t tks_vk_type(tks_type type) {
    return type == TKS_F32 ? F32 : type == TKS_F16 ? F16 : type == TKS_BF16 ? BF16 : Q8_0;
}

static inline uint32_t tks_vk_flag(bool is_set, uint32_t flag) { return is_set ? flag : 0; }

/* Takes a _FIELD macro, which is a first bit and a count of bits, as its last two arguments. */
static inline uint32_t tks_vk_field(int64_t value, int first_bit, int bits) {
    return (uint32_t)value << first_bit;
}

/* The bits of an address or a stride that rule out whole vectors. Q8_0 needs only to be even. */
static inline uint64_t tks_vk_misalignment(tks_type type, uint64_t bytes) {
    return bytes % (type == TKS_Q8_0 ? 2 : VECTOR_BYTES);
}

/* `bytes` is all of a call's addresses and strides in bytes, or'ed together. A CPU is slow to
 * compile, and so gets no options built in. */
static inline uint32_t tks_vk_form(const tks_vk_traits *traits, uint32_t options, uint64_t bytes,
                                   int64_t width) {
    if (bytes % VECTOR_BYTES != 0 || width % 8 != 0) return 0;
    return IS_REGULAR | (traits->is_software ? 0 : options);
}

static inline int32_t tks_vk_cache_stride(const tks_kv *cache, int64_t bytes) {
    return (int32_t)(bytes / tks_stride_unit(cache->type));
}

/* Whether a stride is too large for the 32 bits that some shaders have room for. */
static inline bool tks_vk_is_far(int64_t stride) {
    return stride > INT32_MAX || stride < -INT32_MAX;
}

static inline int64_t tks_vk_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tks_vk_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tks_vk_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Of the least power of two that reaches `count`. */
static inline uint32_t tks_vk_log2(int64_t count) {
    uint32_t shift = 0;
    while (INT64_C(1) << shift < count) shift++;
    return shift;
}

/* For shaders that give each of `count` things a team of 2^team_shift threads. */
static inline tks_vk_grid tks_vk_grid_of_teams(const tks_vk_kernel *kernel, uint32_t team_shift,
                                               int64_t count) {
    return (tks_vk_grid){1, tks_vk_ceil_div(count, kernel->threads >> team_shift), false};
}

#endif
