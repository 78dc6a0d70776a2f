/* cpu/products/words.h for AVX2, with or without AVX-VNNI. */
#ifndef TKS_CPU_SIMD_AVX2_WORDS_H
#define TKS_CPU_SIMD_AVX2_WORDS_H

enum { REGISTERS = 16, SHIFTS_BYTES = false, LARGEST_INDEX = 127, DOT_IS_SIGNED = false };

typedef vw partial_dot;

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

INLINE vw vw_pin(vw x) {
    __asm__ volatile("" : "+x"(x));
    return x;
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

INLINE void vw_look_up_entries(const entry_table *table, int count, const vw *indices, vw *bytes) {
    __asm__ volatile("" : "+r"(table)); /* or its 32 runs would be hoisted, and spilled */
    vw found[2][4], rest[2];            /* by byte, and by the index's top bit */
    UNROLL_ALL
    for (int64_t run = 0; run < 128; run += 16) {
        UNROLL_ALL
        for (int v = 0; v < count; v++)
            rest[v] = vw_pin(run ? (vw)((vw_bytes)rest[v] - 16) : indices[v] & EACH_BYTE(0x7f));
        UNROLL_ALL
        for (int64_t i = 0; i < 4; i++) {
            const vw entries = vw_load_table(table->bytes[i / 2] + i % 2 * 128 + run);
            UNROLL_ALL
            for (int v = 0; v < count; v++)
                found[v][i] =
                    vw_pin((run ? found[v][i] : vw_set(0)) ^ vw_look_up(entries, rest[v]));
        }
    }
    UNROLL_ALL
    for (int64_t i = 0; i < 2 * (int64_t)count; i++) {
        const vw *both = found[i / 2] + i % 2 * 2;
        bytes[i] = (vw)_mm256_blendv_epi8((vi)both[0], (vi)both[1], (vi)indices[i / 2]);
    }
}

#ifdef __AVXVNNI__
enum { DOT_LARGEST_CODE = 255 };

INLINE int longest_dot(int largest) { return INT32_MAX / (4 * 128 * largest); }

INLINE vw vw_dot(vw partial, vw codes, int largest, const int8_t *x, int quad) {
    const vi four = (vi)vw_set(load_quad(x, quad));
    return vw_pin((vw)_mm256_dpbusd_avx_epi32((vi)partial, (vi)codes, four));
}

INLINE vw vw_end_dot(vw partial, int weight) { return partial * (uint32_t)weight; }
#else
/* Partial sums are two of 16 bits to a word, and must not saturate. */
enum { DOT_LARGEST_CODE = 128 };

INLINE int longest_dot(int largest) { return DOT_LARGEST_CODE / largest; }

INLINE vw vw_dot(vw partial, vw codes, int largest, const int8_t *x, int quad) {
    const vi four = (vi)vw_set(load_quad(x, quad));
    return vw_pin((vw)_mm256_add_epi16((vi)partial, _mm256_maddubs_epi16((vi)codes, four)));
}

INLINE vw vw_end_dot(vw partial, int weight) {
    return (vw)_mm256_madd_epi16((vi)partial, _mm256_set1_epi16((short)weight));
}
#endif

#endif
