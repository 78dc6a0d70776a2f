// The tensor cores' instructions. Each adds 16 rows times 8 columns to `c`, of which a lane holds
// rows q and q + 8 (q its quad) in two neighbouring columns. No column affects another.
#pragma once

#include "cuda/primitives.cuh"

namespace tks {

// Bytes, 32 deep.
template <bool kSigned> TKS_DEVICE void mma_bytes(int (&c)[4], const unsigned (&a)[4], uint2 b) {
    if constexpr (kSigned)
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
            "{%8, %9}, {%0, %1, %2, %3};"
            : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y));
    else
        asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
            "{%8, %9}, {%0, %1, %2, %3};"
            : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y));
}

// Signed bytes, 16 deep.
TKS_DEVICE void mma_bytes(int (&c)[4], unsigned upper, unsigned lower, unsigned b) {
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(upper), "r"(lower), "r"(b));
}

// f16, 16 deep.
TKS_DEVICE void mma_halves(float (&c)[4], uint4 a, uint2 b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// bf16, 16 deep.
TKS_DEVICE void mma_bfloats(float (&c)[4], uint4 a, uint2 b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// The leading 11 bits of floats, 8 deep. `first` and `second` are a lane's two rows at two depths.
TKS_DEVICE void mma_tf32(float (&c)[4], float2 first, float2 second, float2 b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(__float_as_uint(first.x)), "r"(__float_as_uint(first.y)),
          "r"(__float_as_uint(second.x)), "r"(__float_as_uint(second.y)), "r"(__float_as_uint(b.x)),
          "r"(__float_as_uint(b.y)));
}

// What mma_tf32 sees of two floats, and what it leaves for a second product.
TKS_DEVICE float2 leading_bits(float2 v) {
    return {__uint_as_float(__float_as_uint(v.x) & 0xffffe000u),
            __uint_as_float(__float_as_uint(v.y) & 0xffffe000u)};
}

TKS_DEVICE float2 trailing_bits(float2 v) {
    const float2 leading = leading_bits(v);
    return {v.x - leading.x, v.y - leading.y};
}

} // namespace tks
