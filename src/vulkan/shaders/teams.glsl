// Sums and maxima over a warp, or over a team: a power of two of neighbouring threads. Every member
// gets the result, from a tree that depends only on the team's size.
//
// All of the workgroup must call a team's reduction together, with one size.

uint trade(uint value, uint distance) { return subgroupShuffleXor(value, distance); }
float trade(float value, uint distance) { return subgroupShuffleXor(value, distance); }
uint64_t trade(uint64_t value, uint distance) {
    return packUint2x32(subgroupShuffleXor(unpackUint2x32(value), distance));
}

#define PLUS(a, b) ((a) + (b))

#define DEFINE_REDUCTION(name, type, combine)                                                      \
    type lanes_##name(type value, uint count) {                                                    \
        if (count > 1) value = combine(value, trade(value, 1));                                    \
        if (count > 2) value = combine(value, trade(value, 2));                                    \
        if (count > 4) value = combine(value, trade(value, 4));                                    \
        if (count > 8 && LANES > 8) value = combine(value, trade(value, 8));                       \
        if (count > 16 && LANES > 16) value = combine(value, trade(value, 16));                    \
        return value;                                                                              \
    }                                                                                              \
    shared type name##_##type##_of_warps[WARPS];                                                   \
    type team_##name(type value, uint size) {                                                      \
        value = lanes_##name(value, size);                                                         \
        if (size <= LANES) return value;                                                           \
        if (lane() == 0) name##_##type##_of_warps[warp()] = value;                                 \
        barrier();                                                                                 \
        const uint warps = size / LANES, first = warp() & ~(warps - 1);                            \
        value = name##_##type##_of_warps[first + (lane() & (warps - 1))];                          \
        UNROLL                                                                                     \
        for (uint i = LANES; i < WARPS; i += LANES) {                                              \
            if (i < warps) value = combine(value, name##_##type##_of_warps[first + i + lane()]);   \
        }                                                                                          \
        barrier();                                                                                 \
        return lanes_##name(value, warps);                                                         \
    }

DEFINE_REDUCTION(sum, float, PLUS)
DEFINE_REDUCTION(sum, uint, PLUS)
DEFINE_REDUCTION(sum, uint64_t, PLUS)
DEFINE_REDUCTION(max, uint, max)

// Not subgroupMax and subgroupAdd. NVIDIA's driver 580 sometimes compiles those to a wrong result.
uint warp_max(uint value) { return lanes_max(value, LANES); }
uint warp_sum(uint value) { return lanes_sum(value, LANES); }
float warp_sum(float value) { return lanes_sum(value, LANES); }
uint64_t warp_sum(uint64_t value) { return lanes_sum(value, LANES); }

// A bit for each lane, out of a subgroup's that may hold several warps.
uint warp_ballot(bool says) {
    const uvec4 all = subgroupBallot(says);
    if (SUBGROUP == LANES) return all.x;
    const uint first = gl_SubgroupInvocationID - lane();
    return all[first / 32] >> first % 32 & ~0U >> (32 - LANES);
}
