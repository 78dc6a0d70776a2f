/* cpu/products/words.h for AVX-512, with or without VNNI. */
#ifndef TKS_CPU_SIMD_AVX512_WORDS_H
#define TKS_CPU_SIMD_AVX512_WORDS_H

enum { REGISTERS = 32, SHIFTS_BYTES = false, LARGEST_INDEX = 127, DOT_IS_SIGNED = false };

typedef vw partial_dot;

INLINE vw vw_load_bytes(const void *from) {
    return (vw)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE vw vw_load_signed_bytes(const void *from) {
    return (vw)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

INLINE void vw_store_bytes(void *to, vw x) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8((vi)x)); }

INLINE vw vw_narrow_pair(vf a, vf b, tks_type type) {
    return (vw)_mm512_inserti64x4(_mm512_castsi256_si512(narrow(a, type)), narrow(b, type), 1);
}

INLINE vw vw_max_signed(vw a, vw b) { return (vw)_mm512_max_epi32((vi)a, (vi)b); }

INLINE vw vw_multiply_high(vw x, uint16_t factor) {
    return (vw)_mm512_mulhi_epu16((vi)x, _mm512_set1_epi16((short)factor));
}

/* Interleaving the two halves of the square rotates the bits of each word's number by one. */
INLINE void vw_transpose(vw x[LANES]) {
    const vw low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, high = low + 8;
    UNROLL
    for (int round = 0; round < 4; round++) {
        vw mixed[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            mixed[i] = (vw)_mm512_permutex2var_epi32((vi)x[i / 2], (vi)(i % 2 ? high : low),
                                                     (vi)x[i / 2 + 8]);
        UNROLL
        for (int i = 0; i < LANES; i++) x[i] = mixed[i];
    }
}

INLINE vw vw_load_table(const void *from) {
    return (vw)_mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

INLINE vw vw_look_up(vw table, vw indices) {
    return (vw)_mm512_shuffle_epi8((vi)table, (vi)indices);
}

typedef struct entry_table {
    vi runs[8]; /* of 32 entries */
} entry_table;

INLINE void fill_entry_table(entry_table *table, const uint16_t entries[256]) {
    memcpy(table->runs, entries, sizeof table->runs);
}

/* By the low byte of each 16 bits. Each permutation overwrites the lanes that have a later run. */
INLINE vw look_up_halves(const entry_table *table, vi indices) {
    const __mmask32 odd = _mm512_test_epi16_mask(indices, _mm512_set1_epi16(32));
    vi found[4];
    UNROLL
    for (int64_t i = 0; i < 4; i++)
        found[i] =
            _mm512_mask_permutexvar_epi16(_mm512_permutexvar_epi16(indices, table->runs[2 * i]),
                                          odd, indices, table->runs[2 * i + 1]);
    const __mmask32 second = _mm512_test_epi16_mask(indices, _mm512_set1_epi16(64));
    return (vw)_mm512_mask_mov_epi16(_mm512_mask_mov_epi16(found[0], second, found[1]),
                                     _mm512_test_epi16_mask(indices, _mm512_set1_epi16(128)),
                                     _mm512_mask_mov_epi16(found[2], second, found[3]));
}

INLINE void vw_look_up_entries(const entry_table *table, int count, const vw *indices, vw *bytes) {
    UNROLL_ALL
    for (int v = 0; v < count; v++, bytes += 2) {
        bytes[0] = look_up_halves(table, (vi)indices[v]);
        bytes[1] = look_up_halves(table, (vi)(indices[v] >> 8));
        vw_exchange_bytes(&bytes[0], &bytes[1]);
    }
}

#ifdef __AVX512VNNI__
enum { DOT_LARGEST_CODE = 255 };

INLINE int longest_dot(int largest) { return INT32_MAX / (4 * 128 * largest); }

INLINE vw vw_dot(vw partial, vw codes, int largest, const int8_t *x, int quad) {
    const vi four = (vi)vw_set(load_quad(x, quad));
    return (vw)_mm512_dpbusd_epi32((vi)partial, (vi)codes, four);
}

INLINE vw vw_end_dot(vw partial, int weight) { return partial * (uint32_t)weight; }
INLINE vw vw_pin(vw x) { return x; } /* There is nothing to regroup, and registers to spare. */
#else
/* Partial sums are two of 16 bits to a word, and must not saturate. */
enum { DOT_LARGEST_CODE = 128 };

INLINE vw vw_pin(vw x) {
    __asm__ volatile("" : "+v"(x));
    return x;
}

INLINE int longest_dot(int largest) { return DOT_LARGEST_CODE / largest; }

INLINE vw vw_dot(vw partial, vw codes, int largest, const int8_t *x, int quad) {
    const vi four = (vi)vw_set(load_quad(x, quad));
    return vw_pin((vw)_mm512_add_epi16((vi)partial, _mm512_maddubs_epi16((vi)codes, four)));
}

INLINE vw vw_end_dot(vw partial, int weight) {
    return (vw)_mm512_madd_epi16((vi)partial, _mm512_set1_epi16((short)weight));
}
#endif

#endif
