// The unit of packed weights: a record, of 16 rows and 2 or 8 tiles of 32 columns.
//
// A record is laid out for the lanes of the warp that multiplies it. As mma.sync wants, the four
// lanes of quad q hold rows q and q + 8, and each has eight columns of every tile. A tile decodes
// to four words of four bytes: word 2 * half + side holds the first or second half of the lane's
// columns, in the upper or lower row.
#pragma once

#include "core/blocks.h"
#include "cuda/element.cuh"

namespace tks {

constexpr int kTileRows = 16, kTileWidth = 32, kQuads = 8;
constexpr int kStepTiles = 8, kStepWidth = kStepTiles * kTileWidth;
constexpr unsigned kEachByte = 0x01010101u;

// Where a lane's four columns begin in a tile. Its eight are neighbours, unless `split` puts four
// into each half of the tile.
TKS_DEVICE int first_column(int lane, int half, bool split) {
    return split ? half * 16 + lane % 4 * 4 : lane % 4 * 8 + half * 4;
}

// The float path pairs bytes 0 and 2 of a word, then 1 and 3, as a mask alone can part those. This
// gives a column's place in that order, and back.
TKS_DEVICE int paired_order(int column) {
    return (column & ~3) | (column >> 1 & 1) | (column & 1) << 1;
}

// Unlike __byte_perm, it ignores all but 16 bits of the selectors, and one from 8 up spreads its
// byte's sign.
TKS_DEVICE unsigned permute(unsigned low, unsigned high, unsigned selectors) {
    unsigned result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selectors));
    return result;
}

// One instruction, where the compiler would make two, and two more for each shift of the result.
TKS_DEVICE unsigned mask_and_flip(unsigned word, unsigned mask, unsigned flip) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flip));
    return word;
}

TKS_DEVICE unsigned byte_of(unsigned word, int byte) { return permute(word, 0, 0x4440 + byte); }

TKS_DEVICE int signed_byte_of(unsigned word, int byte) {
    return static_cast<int>(permute(word, 0, 0x8880 + 0x1111 * byte));
}

// Through the mantissa of 2^23, as conversions are slow.
TKS_DEVICE float byte_as_float(unsigned word, int byte, int bias = 0) {
    return __uint_as_float(permute(word, 0x4b000000, 0x7440 + byte)) -
           (0x1p23f + static_cast<float>(bias));
}

TKS_DEVICE unsigned shift_left(unsigned word, int bits) {
    return bits >= 0 ? word << bits : word >> -bits;
}

TKS_DEVICE float2 widen_halves(unsigned word) { return {F16Word::low(word), F16Word::high(word)}; }

// A part of a record that gives kWords words to each of kOwners (lanes, pairs of lanes or quads).
// It is cut into runs of the widest loads, so that neighbours read neighbouring addresses.
template <int kOwners, int kWords> struct Section {
    static constexpr int kBytes = kOwners * kWords * 4;
    static constexpr int kInFours = kWords / 4 * 4, kInTwos = kWords / 2 * 2;
    unsigned words[kWords];

    static TKS_DEVICE int offset(int lane, int word) {
        const int run = word < kInFours ? 4 : word < kInTwos ? 2 : 1;
        return (word / run * run * kOwners + lane / (kWarp / kOwners) * run + word % run) * 4;
    }
    TKS_DEVICE void load(const char *section, int lane) {
#pragma unroll
        for (int w = 0; w < kInFours; w += 4) {
            const uint4 v = *reinterpret_cast<const uint4 *>(section + offset(lane, w));
            words[w] = v.x, words[w + 1] = v.y, words[w + 2] = v.z, words[w + 3] = v.w;
        }
        if constexpr (kInTwos > kInFours) {
            const uint2 v = *reinterpret_cast<const uint2 *>(section + offset(lane, kInFours));
            words[kInFours] = v.x, words[kInFours + 1] = v.y;
        }
        if constexpr (kWords > kInTwos)
            words[kInTwos] = *reinterpret_cast<const unsigned *>(section + offset(lane, kInTwos));
    }

    // For packing: fills each word with field(n) for its share of the numbers n, kBits apiece.
    template <int kBits, class Field>
    static TKS_DEVICE void store(char *section, int lane, Field field) {
        if (lane % (kWarp / kOwners) != 0) return;
#pragma unroll 1
        for (int w = 0; w < kWords; w++) {
            unsigned word = 0;
#pragma unroll 1
            for (int bit = 0; bit < 32; bit += kBits)
                word |= (field((w * 32 + bit) / kBits) & ~0u >> (32 - kBits)) << bit;
            *reinterpret_cast<unsigned *>(section + offset(lane, w)) = word;
        }
    }
};

// For packing: a record's groups, as one lane sees them.
struct Groups {
    const tks_group (*rows)[kStepTiles];
    int first_tile, lane;
    bool split;

    TKS_DEVICE const tks_group &at(int tile, int side) const {
        return rows[lane / 4 + side * kQuads][first_tile + tile];
    }
    // Counting both rows of each tile in turn.
    TKS_DEVICE const tks_group &nth(int n) const { return at(n / 2, n % 2); }
    // For a decoded word, counted through the record.
    TKS_DEVICE const tks_group &of_word(int word) const { return at(word / 4, word % 2); }
    TKS_DEVICE int column(int word, int byte) const {
        return first_column(lane, word / 2 % 2, split) + byte;
    }
};

} // namespace tks
