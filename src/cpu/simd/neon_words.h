/* cpu/products/words.h for NEON, with or without the dot-product instructions. */
#ifndef TKS_CPU_SIMD_NEON_WORDS_H
#define TKS_CPU_SIMD_NEON_WORDS_H

enum {
    REGISTERS = 32,
    SHIFTS_BYTES = true,
    LARGEST_INDEX = 15,
    DOT_IS_SIGNED = true,
    DOT_LARGEST_CODE = 255
};

/* Given the other's form, GCC adds a DUP, and Clang goes through a general register. */
INLINE uint8x8_t load_four_bytes(const void *from) {
    uint32_t four;
    memcpy(&four, from, sizeof four);
#ifdef __clang__
    return (uint8x8_t)vdup_n_u32(four);
#else
    return vcreate_u8(four);
#endif
}

/* TBL gives 0 for an index beyond its table, so it widens in one step. */
INLINE vw vw_load_bytes(const void *from) {
    const uint8x16_t bytes = vcombine_u8(load_four_bytes(from), vdup_n_u8(0));
    return (vw)vqtbl1q_u8(bytes, (uint8x16_t)((vw){0, 1, 2, 3} | 0xffffff00));
}

INLINE vw vw_load_signed_bytes(const void *from) {
    return (vw)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)load_four_bytes(from))));
}

INLINE void vw_store_bytes(void *to, vw x) {
    const vw gathered = (vw)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)vw_set(0x0c080400));
    memcpy(to, &(uint32_t){gathered[0]}, LANES);
}

INLINE vw vw_narrow_pair(vf a, vf b, tks_type type) {
    if (type == TKS_F16) return (vw)vcvt_high_f16_f32(vcvt_f16_f32(a), b);
    return (vw)vrshrn_high_n_u32(narrow(a, type), (uint32x4_t)b, 16);
}

INLINE vw vw_max_signed(vw a, vw b) { return (vw)vmaxq_s32((vi)a, (vi)b); }

INLINE vw vw_multiply_high(vw x, uint16_t factor) {
    const uint16x8_t halves = (uint16x8_t)x;
    return (vw)vuzp2q_u16((uint16x8_t)vmull_n_u16(vget_low_u16(halves), factor),
                          (uint16x8_t)vmull_high_n_u16(halves, factor));
}

INLINE void vw_transpose(vw x[LANES]) {
    uint64x2_t pairs[4];
    UNROLL
    for (int i = 0; i < 4; i += 2) {
        pairs[i] = (uint64x2_t)vtrn1q_s32((vi)x[i], (vi)x[i + 1]);
        pairs[i + 1] = (uint64x2_t)vtrn2q_s32((vi)x[i], (vi)x[i + 1]);
    }
    UNROLL
    for (int i = 0; i < 2; i++) {
        x[i] = (vw)vtrn1q_u64(pairs[i], pairs[i + 2]);
        x[i + 2] = (vw)vtrn2q_u64(pairs[i], pairs[i + 2]);
    }
}

INLINE vw vw_load_table(const void *from) { return vw_load(from); }

INLINE vw vw_look_up(vw table, vw indices) {
    return (vw)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

INLINE vw vw_pin(vw x) { return x; } /* There are registers to spare. */

typedef struct entry_table {
    uint8_t bytes[2][256]; /* low and high */
} entry_table;

INLINE void fill_entry_table(entry_table *table, const uint16_t entries[256]) {
    for (int i = 0; i < 256; i++)
        table->bytes[0][i] = (uint8_t)entries[i], table->bytes[1][i] = (uint8_t)(entries[i] >> 8);
}

/* Four registers hold a run of 64 entries. TBX leaves alone the lanes that have another run. */
INLINE void vw_look_up_entries(const entry_table *table, int count, const vw *indices, vw *bytes) {
    __asm__ volatile("" : "+r"(table)); /* or its 32 vectors would be hoisted, and spilled */
    UNROLL_ALL
    for (int i = 0; i < 8; i++) {
        const int first = i / 2 * 64, half = i % 2;
        const uint8x16x4_t run = vld1q_u8_x4(table->bytes[half] + first);
        UNROLL_ALL
        for (int v = 0; v < count; v++) {
            const uint8x16_t places = (uint8x16_t)(indices[v] ^ EACH_BYTE(first));
            vw *found = &bytes[2 * v + half];
            *found =
                (vw)(first ? vqtbx4q_u8((uint8x16_t)*found, run, places) : vqtbl4q_u8(run, places));
        }
    }
}

INLINE int longest_dot(int largest) { return INT32_MAX / (4 * 128 * largest); }

#ifdef __ARM_FEATURE_DOTPROD
typedef vi partial_dot;

/* One load brings four quads, and SDOT picks one. The choice must be a literal. */
INLINE partial_dot vw_dot(partial_dot partial, vw codes, int largest, const int8_t *x, int quad) {
    const int8x16_t quads = vld1q_s8(x + quad / 4 * 16), bytes = (int8x16_t)codes;
    /* clang-format off */
    switch (quad % 4) {
    case 0: return vdotq_laneq_s32(partial, bytes, quads, 0);
    case 1: return vdotq_laneq_s32(partial, bytes, quads, 1);
    case 2: return vdotq_laneq_s32(partial, bytes, quads, 2);
    default: return vdotq_laneq_s32(partial, bytes, quads, 3);
    }
    /* clang-format on */
}

INLINE vw vw_end_dot(partial_dot partial, int weight) { return (vw)partial * (uint32_t)weight; }
#else
/* Each byte's products have a 16-bit sum of their own, so the first two words fill one vector and
 * the last two another. Those sums move on to 32 bits, in pairs, before they could overflow. */
typedef struct partial_dot {
    int16x8_t singles[2];
    vi pairs[2];
    int terms; /* in each single. This and the next are known when the kernel is compiled. */
    bool has_pairs;
} partial_dot;

INLINE partial_dot carry_singles(partial_dot partial) {
    UNROLL_ALL
    for (int i = 0; i < 2; i++)
        partial.pairs[i] = partial.has_pairs ? vpadalq_s16(partial.pairs[i], partial.singles[i])
                                             : vpaddlq_s16(partial.singles[i]);
    partial.terms = 0, partial.has_pairs = true;
    return partial;
}

INLINE partial_dot vw_dot(partial_dot partial, vw codes, int largest, const int8_t *x, int quad) {
    const vi quads = (vi)vld1q_s8(x + quad / 4 * 16);
    int8x16_t four = (int8x16_t)vdupq_n_s32(quads[quad % 4]), bytes = (int8x16_t)codes;
    __asm__("" : "+w"(four)); /* Clang would see that its halves are equal, and lose SMLAL2. */
    if ((partial.terms + 1) * largest * 128 > INT16_MAX) partial = carry_singles(partial);
    int16x8_t *singles = partial.singles;
    if (partial.terms++) {
        singles[0] = vmlal_s8(singles[0], vget_low_s8(bytes), vget_low_s8(four));
        singles[1] = vmlal_high_s8(singles[1], bytes, four);
    } else {
        singles[0] = vmull_s8(vget_low_s8(bytes), vget_low_s8(four));
        singles[1] = vmull_high_s8(bytes, four);
    }
    return partial;
}

INLINE vw vw_end_dot(partial_dot partial, int weight) {
    partial = carry_singles(partial);
    return (vw)vpaddq_s32(partial.pairs[0], partial.pairs[1]) * (uint32_t)weight;
}
#endif

#endif
