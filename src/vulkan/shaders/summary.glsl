// Summarizes a warp's tile of logits, as params/ranking.h lays it out. Each thread brings a group.
const uint VECTORS = GROUP_BYTES / VECTOR_BYTES;

uint count_of(uint type) { return GROUP_BYTES / bytes_of(type); }

float element_of(uint type, uvec4 v[VECTORS], uint i) {
    return type == F32 ? FLOAT(v[i / 4 % VECTORS][i % 4]) : widen(type, v[i / 8][i / 2 % 4])[i % 2];
}

float sum_weights(uint type, uvec4 v[VECTORS], Scale scale, bool lifts) {
    vec4 sums[2] = {vec4(0), vec4(0)};
    UNROLL
    for (uint i = 0; i < count_of(type); i++) {
        const float x = element_of(type, v, i), term = weight(scale, lifts ? lift(x) : x);
        sums[i / 4 % 2][i % 4] = i < 8 ? term : sums[i / 4 % 2][i % 4] + term;
    }
    const vec4 sum = sums[0] + sums[1];
    return (sum.x + sum.y) + (sum.z + sum.w);
}

// Returns the tile's vector, and gives the group's key.
vec4 summarize(uint type, uvec4 v[VECTORS], float inverse_temperature, bool also_at_1,
               out uint key) {
    Extremes seen = NO_EXTREMES;
    UNROLL
    for (uint i = 0; i < count_of(type); i++) note(seen, element_of(type, v, i));
    key = top_key(seen);
    RARELY
    if (is_broken(seen)) {
        key = MASK_KEY;
        UNROLL
        for (uint i = 0; i < count_of(type); i++) key = max(key, key_of(element_of(type, v, i)));
    }
    const uint tile_key = warp_max(key);
    // No key is 0. But the compiler cannot know, so it unpacks again, and needs half the registers.
    UNROLL
    for (uint i = 0; i < VECTORS; i++) v[i] ^= type == F32 ? 0 : uint(tile_key == 0);
    const float top = value_of(tile_key);
    const Scale scale = scale_of(top, inverse_temperature);
    float sum;
    RARELY
    if (scale.lifts)
        sum = sum_weights(type, v, scale, true);
    else
        sum = sum_weights(type, v, scale, false);
    return vec4(top, warp_sum(mix(sum, NAN, is_broken(seen))),
                also_at_1 ? warp_sum(sum_weights(type, v, scale_of(top, 1), false)) : 0, 0);
}
