// How a record keeps its codes. Each kind decodes a tile to the bytes that the tensor cores take,
// which times kUnit are the format's levels.
#pragma once

#include "cuda/weights/record.cuh"

namespace tks {

struct CodeDefaults {
    static constexpr bool kSigned = true;
    static constexpr float kUnit = 1;
    // Below 8, each decoded byte has only these top bits, from one field of a stored byte.
    static constexpr int kFieldBits = 8;
    // In shared memory. Each is table_word(index, table_entry(index)).
    static constexpr int kTableWords = 0;
};

// kBits bits of every code. Each byte of a word serves the same byte of several decoded words, so
// a shift and a mask decode four codes.
template <int kTiles, int kBits> struct BitPlane : Section<kWarp, kTiles * kBits / 2> {
    static constexpr int kFields = 8 / kBits;

    TKS_DEVICE unsigned take(int word, int place) const {
        return shift_left(this->words[word / kFields], place - word % kFields * kBits) &
               (((1u << kBits) - 1) << place) * kEachByte;
    }
    template <class Code> static TKS_DEVICE void pack(char *plane, int lane, Code code) {
        BitPlane::template store<kBits>(plane, lane, [&](int n) {
            return code(n / (4 * kFields) * kFields + n % kFields, n / kFields % 4);
        });
    }
};

template <int kTiles> struct BitPlane<kTiles, 0> {
    static constexpr int kBytes = 0;
    TKS_DEVICE void load(const char *plane, int lane) {}
    TKS_DEVICE unsigned take(int word, int place) const { return 0; }
    template <class Code> static TKS_DEVICE void pack(char *plane, int lane, Code code) {}
};

// Two's complement at the top of a byte is a signed multiple of the level, so no zero point is left
// to subtract. The 2-bit levels, -1 to 2, fit once negated.
enum class Coding { kSigned, kNegated, kUnsigned, kPlain };

template <int kTiles, Coding kCoding, int kHighBits, int kLowBits = 0>
struct Integers : CodeDefaults {
    using High = BitPlane<kTiles, kHighBits>;
    using Low = BitPlane<kTiles, kLowBits>;
    static constexpr int kBytes = High::kBytes + Low::kBytes;
    static constexpr int kPlace = kCoding == Coding::kPlain ? 0 : 8 - kHighBits - kLowBits;
    static constexpr bool kSigned = kCoding != Coding::kUnsigned;
    static constexpr float kUnit = (kCoding == Coding::kNegated ? -1.0f : 1.0f) / (1 << kPlace);
    static constexpr int kFieldBits = kCoding == Coding::kPlain || kLowBits ? 8 : kHighBits;
    High high;
    Low low;

    TKS_DEVICE void load(const char *codes, int lane) {
        high.load(codes, lane), low.load(codes + High::kBytes, lane);
    }
    TKS_DEVICE void decode(int tile, const unsigned *table, unsigned (&bytes)[4]) const {
#pragma unroll
        for (int w = 0; w < 4; w++)
            bytes[w] = high.take(4 * tile + w, kPlace + kLowBits) | low.take(4 * tile + w, kPlace);
    }
    static TKS_DEVICE void pack(char *codes, const Groups &groups) {
        const auto code = [&](int word, int byte) {
            const tks_group &group = groups.of_word(word);
            const int i = groups.column(word, byte);
            if constexpr (kCoding == Coding::kPlain) return unsigned{group.codes[i]};
            return static_cast<unsigned>(group.levels[i] * (kCoding == Coding::kNegated ? -1 : 1));
        };
        High::pack(codes, groups.lane,
                   [&](int word, int byte) { return code(word, byte) >> kLowBits; });
        Low::pack(codes + High::kBytes, groups.lane, code);
    }
};

// Plain codes of three bits. Each byte of three words holds two whole codes, and the three's top
// bits hold two more. That takes 17 instructions for 32 codes, where two planes take 29.
struct Triples : CodeDefaults, Section<kWarp, 12> {
    TKS_DEVICE void decode(int tile, const unsigned *table, unsigned (&bytes)[4]) const {
        const unsigned *three = words + tile / 2 * 3;
#pragma unroll
        for (int w = 0; w < 4; w++) {
            const int n = tile % 2 * 4 + w;
            bytes[w] = n < 6 ? three[n / 2] >> n % 2 * 3 & 7 * kEachByte
                             : (three[n % 2] >> 6 & 3 * kEachByte) |
                                   (three[2] >> (4 + n % 2) & 4 * kEachByte);
        }
    }
    static TKS_DEVICE void pack(char *codes, const Groups &groups) {
        store<8>(codes, groups.lane, [&](int place) {
            const int word = place / 4 % 3, first = place / 12 * 8;
            const auto code = [&](int n) -> unsigned {
                return groups.of_word(first + n).codes[groups.column(first + n, place % 4)];
            };
            const unsigned top = word < 2 ? code(6 + word) : code(6) >> 2 | code(7) >> 2 << 1;
            return code(2 * word) | code(2 * word + 1) << 3 | top << 6;
        });
    }
};

TKS_DEVICE unsigned four_levels(const int8_t *levels) {
    return tks_read_u32(reinterpret_cast<const uint8_t *>(levels));
}

// Indices into 16 levels, which sit in four registers. A word holds one row's eight.
template <int kTiles, tks_type kCodebook> struct Indices : CodeDefaults {
    using Nibbles = Section<kWarp, 2 * kTiles>;
    static constexpr int kBytes = Nibbles::kBytes, kTableWords = 4;
    Nibbles nibbles;

    static TKS_DEVICE unsigned table_entry(int index) {
        return four_levels((kCodebook == TKS_MXFP4 ? tks_mxfp4_levels : tks_iq4_levels) +
                           4 * index);
    }
    static TKS_DEVICE unsigned table_word(int index, unsigned entry) { return entry; }
    TKS_DEVICE void load(const char *codes, int lane) { nibbles.load(codes, lane); }
    TKS_DEVICE void decode(int tile, const unsigned *table, unsigned (&bytes)[4]) const {
        const uint4 levels = *reinterpret_cast<const uint4 *>(table);
#pragma unroll
        for (int w = 0; w < 4; w++) {
            const unsigned word = nibbles.words[2 * tile + w % 2];
            const unsigned within = mask_and_flip(word, 0x77777777u, 0) >> w / 2 * 16;
            const unsigned between =
                mask_and_flip(word >> 1, 0x44444444u, 0x32103210u) >> w / 2 * 16;
            bytes[w] = permute(permute(levels.x, levels.y, within),
                               permute(levels.z, levels.w, within), between);
        }
    }
    static TKS_DEVICE void pack(char *codes, const Groups &groups) {
        Nibbles::template store<4>(codes, groups.lane, [&](int n) {
            return groups.nth(n / 8).codes[groups.lane % 4 * 8 + n % 8];
        });
    }
};

// Eight fields of 2 bits, as eight selectors for permute().
TKS_DEVICE unsigned spread_to_nibbles(unsigned fields) {
    fields = (fields | fields << 8) & 0x00ff00ffu;
    fields = (fields | fields << 4) & 0x0f0f0f0fu;
    return (fields | fields << 2) & 0x33333333u;
}

// One row's eight bytes, each chosen from eight levels.
TKS_DEVICE void select_levels(unsigned first, unsigned second, unsigned selectors, int side,
                              unsigned (&bytes)[4]) {
    bytes[side] = permute(first, second, selectors);
    bytes[side + 2] = permute(first, second, selectors >> 16);
}

// IQ1_S: 12 bits for eight weights. The group's sign is the top one, so a lookup applies it too.
struct TernaryVectors : CodeDefaults {
    using Entries = Section<kWarp, 6>;
    static constexpr int kBytes = Entries::kBytes, kTableWords = 4096;
    Entries entries;

    static TKS_DEVICE unsigned table_entry(int index) { return tks_iq1_entries[index % 2048]; }
    static TKS_DEVICE unsigned table_word(int index, unsigned entry) {
        return spread_to_nibbles(entry) | (index < 2048 ? 0 : 0x44444444u);
    }
    TKS_DEVICE void load(const char *codes, int lane) { entries.load(codes, lane); }
    TKS_DEVICE void decode(int tile, const unsigned *table, unsigned (&bytes)[4]) const {
        constexpr unsigned kPlusOne = 0x0901f9, kMinusOne = 0x07fff7; // -8, 0 and 8, each with that
#pragma unroll
        for (int side = 0; side < 2; side++) {
            const int bit = (2 * tile + side) * 12, w = bit / 32;
            const unsigned offset = // in bytes
                bit % 32 <= 20
                    ? shift_left(entries.words[w], 2 - bit % 32)
                    : __funnelshift_r(entries.words[w], entries.words[(w + 1) % 6], bit % 32 - 2);
            const auto *entry = reinterpret_cast<const char *>(table) + (offset & 0x3ffc);
            select_levels(kPlusOne, kMinusOne, *reinterpret_cast<const unsigned *>(entry), side,
                          bytes);
        }
    }
    static TKS_DEVICE void pack(char *codes, const Groups &groups) {
        Entries::store<4>(codes, groups.lane, [&](int n) {
            const tks_group &group = groups.nth(n / 3);
            return (group.entries[groups.lane % 4] | group.signs << 11) >> n % 3 * 4;
        });
    }
};

// Four bytes from 1 to 127, each negated.
TKS_DEVICE unsigned negated(unsigned magnitudes) { return 0x01010100u - magnitudes; }

// IQ2_XXS and IQ3_XXS: a byte picks the magnitudes of kVector weights, and each has a sign bit.
template <int kVector> struct SignedVectors : CodeDefaults {
    using Entries = Section<kWarp, 32 / kVector>;
    using Signs = Section<kWarp, 4>;
    static constexpr int kBytes = Entries::kBytes + Signs::kBytes, kTableWords = 256;
    Entries entries;
    Signs signs; // for eight, a bit in each nibble; for four, a bit in each byte

    static TKS_DEVICE unsigned table_entry(int index) {
        return (kVector == 8 ? tks_iq2_entries : tks_iq3_entries)[index];
    }
    // Eight selectors, or the four magnitudes themselves.
    static TKS_DEVICE unsigned table_word(int index, unsigned entry) {
        if constexpr (kVector == 8) return spread_to_nibbles(entry);
        return permute(four_levels(tks_iq3_magnitudes), four_levels(tks_iq3_magnitudes + 4), entry);
    }
    TKS_DEVICE void load(const char *codes, int lane) {
        entries.load(codes, lane), signs.load(codes + Entries::kBytes, lane);
    }
    TKS_DEVICE void decode(int tile, const unsigned *table, unsigned (&bytes)[4]) const {
        constexpr int kVectors = 16 / kVector;
#pragma unroll
        for (int v = 0; v < kVectors; v++) {
            const int n = kVectors * tile + v;
            const unsigned entry = table[byte_of(entries.words[n / 4], n % 4)];
            if constexpr (kVector == 8) {
                const unsigned minus = shift_left(signs.words[n / 4], 2 - n % 4) & 0x44444444u;
                const unsigned magnitudes = four_levels(tks_iq2_magnitudes);
                select_levels(magnitudes, negated(magnitudes), entry | minus, v, bytes);
            } else {
                const unsigned minus = permute(signs.words[n / 8] << (7 - n % 8), 0, 0xba98);
                bytes[v] = (negated(entry) & minus) | (entry & ~minus);
            }
        }
    }
    static TKS_DEVICE void pack(char *codes, const Groups &groups) {
        const auto group = [&](int n) -> const tks_group & {
            return kVector == 8 ? groups.nth(n) : groups.of_word(n);
        };
        const auto column = [&](int n) { return groups.column(kVector == 8 ? 0 : n, 0); };
        Entries::template store<8>(codes, groups.lane,
                                   [&](int n) { return group(n).entries[column(n) / kVector]; });
        constexpr int kPerWord = 32 / kVector;
        Signs::store<1>(codes + Entries::kBytes, groups.lane, [&](int bit) {
            const int n = bit / 32 * kPerWord + bit % kPerWord;
            return group(n).signs >> (column(n) + bit % 32 / kPerWord);
        });
    }
};

} // namespace tks
