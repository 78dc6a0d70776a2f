/* cpu/products/words.h for AVX2. */
#ifndef TKS_CPU_SIMD_AVX2_WORDS_H
#define TKS_CPU_SIMD_AVX2_WORDS_H

/* Two products of bytes meet in 16 bits, where they would saturate. */
enum { REGISTERS = 16, DOT_LARGEST_CODE = 128 };

INLINE vw vw_load_bytes(const void *from) {
    return (vw)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

INLINE vw vw_load_signed_bytes(const void *from) {
    return (vw)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

INLINE void vw_store_bytes(void *to, vw x) {
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128((vi)x), _mm256_extracti128_si256((vi)x, 1));
    _mm_storel_epi64(to, _mm_packs_epi16(halves, halves));
}

INLINE vw vw_narrow_pair(vf a, vf b, tks_type type) {
    return (vw)_mm256_inserti128_si256(_mm256_castsi128_si256(narrow(a, type)), narrow(b, type), 1);
}

INLINE vw vw_max_signed(vw a, vw b) { return (vw)_mm256_max_epi32((vi)a, (vi)b); }

INLINE vw vw_multiply_high(vw x, uint16_t factor) {
    return (vw)_mm256_mulhi_epu16((vi)x, _mm256_set1_epi16((short)factor));
}

INLINE void vw_transpose(vw x[LANES]) {
    vi pairs[8], quads[8];
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_epi32((vi)x[i], (vi)x[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi32((vi)x[i], (vi)x[i + 1]);
    }
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        const int from = i / 4 * 4 + i / 2 % 2;
        quads[i] = _mm256_unpacklo_epi64(pairs[from], pairs[from + 2]);
        quads[i + 1] = _mm256_unpackhi_epi64(pairs[from], pairs[from + 2]);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        x[i] = (vw)_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x20);
        x[i + 4] = (vw)_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x31);
    }
}

INLINE vw vw_load_table(const void *from) {
    return (vw)_mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

INLINE vw vw_look_up(vw table, vw indices) {
    return (vw)_mm256_shuffle_epi8((vi)table, (vi)indices);
}

/* Shuffles look up 32 indices in a fraction of the time of four gathers. A shuffle gives 0 for a
 * negative index, so counting the indices down by 16 meets every run of 16 entries up to their own.
 * Each run is stored as its XOR with the one before, and all but the last cancel. */
typedef struct entry_table {
    uint8_t bytes[2][256]; /* low and high */
} entry_table;

INLINE void fill_entry_table(entry_table *table, const uint16_t entries[256]) {
    for (int run = 0; run < 256; run += 16) {
        for (int i = run; i < run + 16; i++) {
            const int change = run % 128 ? entries[i] ^ entries[i - 16] : entries[i];
            table->bytes[0][i] = (uint8_t)change, table->bytes[1][i] = (uint8_t)(change >> 8);
        }
    }
}

INLINE void vw_look_up_entries(const entry_table *table, vw indices, vw *low, vw *high) {
    vw found[2][2] = {{{0}}}; /* by byte, and by the index's top bit */
    vw rest = indices & EACH_BYTE(0x7f);
    ROLLED /* or the compiler would load all the runs first, and spill them */
        for (int64_t run = 0; run < 128; run += 32) {
        const vw next = (vw)_mm256_sub_epi8((vi)rest, _mm256_set1_epi8(16));
        UNROLL
        for (int64_t i = 0; i < 4; i++) {
            const uint8_t *entries = table->bytes[i / 2] + i % 2 * 128 + run;
            found[i / 2][i % 2] ^= vw_look_up(vw_load_table(entries), rest) ^
                                   vw_look_up(vw_load_table(entries + 16), next);
        }
        rest = (vw)_mm256_sub_epi8((vi)rest, _mm256_set1_epi8(32));
    }
    *low = (vw)_mm256_blendv_epi8((vi)found[0][0], (vi)found[0][1], (vi)indices);
    *high = (vw)_mm256_blendv_epi8((vi)found[1][0], (vi)found[1][1], (vi)indices);
}

/* Partial sums are two of 16 bits to a word. */
INLINE int longest_dot(int largest) { return DOT_LARGEST_CODE / largest; }

INLINE vw vw_dot(vw partial, vw codes, vw x) {
    return (vw)_mm256_add_epi16((vi)partial, _mm256_maddubs_epi16((vi)codes, (vi)x));
}

INLINE vw vw_end_dot(vw partial, int weight) {
    return (vw)_mm256_madd_epi16((vi)partial, _mm256_set1_epi16((short)weight));
}

INLINE vw vw_pin(vw x) {
    __asm__ volatile("" : "+x"(x));
    return x;
}

#endif
