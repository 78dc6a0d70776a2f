// Summarizes a warp's tile of logits, as params/ranking.h lays it out. Each thread brings a group.
const uint MAX_GROUP = GROUP_BYTES / 2;

// The first `count` of `x` are the group. Returns the tile's vector, and gives the group's key.
vec4 summarize(float x[MAX_GROUP], uint count, float inverse_temperature, bool also_at_1, out uint key) {
    Extremes seen = NO_EXTREMES;
    UNROLL for (uint i = 0; i < count; i++) note(seen, x[i]);
    key = top_key(seen);
    RARELY if (is_broken(seen)) {
        key = MASK_KEY;
        UNROLL for (uint i = 0; i < count; i++) key = max(key, key_of(x[i]));
    }
    const float top = value_of(warp_max(key));
    vec2 sums = vec2(0);
    UNROLL for (uint which = 0; which < (also_at_1 ? 2 : 1); which++) {
        const Scale scale = scale_of(top, which == 0 ? inverse_temperature : 1);
        float terms[MAX_GROUP] = x;
        RARELY if (scale.lifts) {
            UNROLL for (uint i = 0; i < count; i++) terms[i] = lift(x[i]);
        }
        UNROLL for (uint i = 0; i < count; i++) terms[i] = weight(scale, terms[i]);
        vec4 total = vec4(0);
        UNROLL for (uint i = 0; i < count; i += 8) {
            total += vec4(terms[i], terms[i + 1], terms[i + 2], terms[i + 3]) + vec4(terms[i + 4], terms[i + 5], terms[i + 6], terms[i + 7]);
        }
        sums[which] = warp_sum(mix((total.x + total.y) + (total.z + total.w), NAN, is_broken(seen)));
    }
    return vec4(top, sums, 0);
}
