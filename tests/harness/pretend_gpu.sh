# pretend_gpu.sh FAULTY: `check` goes on after a failure, and `bench` times graphs and withholds
# the time of a wrong kernel.
. "$(dirname "$0")/../expect.sh"
faulty=$1

expect 1 '^topk on cpu.*: FAILED [0-9]* of' env FAULT=ties_go_up "$faulty" check topk softmax --quick --device cpu
[ "$(echo "$output" | grep -c '^  repeat: ')" -gt 1 ] || fail "check stopped early" "$output"
echo "$output" | grep -q '^softmax on cpu.*: passed' || fail "sound graphs failed" "$output"

# The pretend clock gives each launch 1000 us, and the naive method makes two.
expect 0 '"bytes":800,"us":1000,"gb_per_s":0.0008,"floor_us":1000,"floor_ratio":1,"naive_us":2000' \
    "$faulty" bench topk/2x100/k5 --device cpu --json

# The floor reads both of compare's tensors, and only the logits of sample.
expect 0 '"bytes":1200,"us":1000,.*"floor_us":1000' "$faulty" bench compare/2x100/f32-f16 --device cpu --json
expect 0 '"bytes":800,"us":1000' "$faulty" bench sample/2x100/mask-history9 --device cpu --json

# A product's floor reads the GGUF bytes of both matrices; the others' move all that the call does.
expect 0 '"bytes":72,"us":1000,.*"floor_us":1000' "$faulty" bench matvec/2x32/m3/q4_0/gate --device cpu --json
expect 0 '"bytes":164,"us":1000' "$faulty" bench unpack/2x32/q4_0-f16 --device cpu --json
expect 0 '"bytes":450,"us":1000' "$faulty" bench embed/9x32/m3/q4_0 --device cpu --json

# The layer's floor reads each expert that a call touches once: 2 of them, and then all 4.
expect 0 '"bytes":3456,"us":1000,.*"floor_us":1000' "$faulty" bench experts/1x32/ff32/e4-k2/q4_0 --device cpu --json
expect 0 '"bytes":6912,"us":1000' "$faulty" bench experts/3x32/ff32/e4-k4/q4_0 --device cpu --json
expect 0 '"bytes":64,"us":1000,.*"floor_us":1000' "$faulty" bench route/2x8/k2/bias --device cpu --json

# Attention's floor reads the keys and values that are seen, and no unused slot.
expect 0 '"bytes":19200,"us":1000,.*"floor_us":1000' "$faulty" bench attention/b3/h4-kv2-d8/100/f16/capacity999 --device cpu --json
expect 0 '"bytes":640,"us":1000' "$faulty" bench attention/b1/h4-kv2-d8/100/f16/window10-ring --device cpu --json
expect 0 '"bytes":6400,"us":3000' "$faulty" bench attention_stages/b1/h4-kv2-d8/100/f16 --device cpu --json

for broken in "inexact_probs topk/2x100/k5" "two_ulps softmax/2x100/bf16" "two_ulps topk/2x2/k2/f16" \
    "narrow_seed sample/2x100/p0.9" "inexact_entropy logprobs/2x100" \
    "drops_last_shard topk_merge/2x100/k5-shards50" "first_expert matvec/2x32/m1/q4_0" \
    "one_path matvec/2x32/m1/q4_0/float" "inexact_scale embed/9x32/m1/q8_0" \
    "inexact_weights route/2x8/k2" "drops_shared_gate combine/2x9/k2/shared" \
    "swaps_gate_and_up experts/1x32/ff32/e4-k2/q4_0" \
    "window_one_wider attention/b1/h2-kv1-d8/99/f16/window9" \
    "finite_mask attention_scores/b1/h2-kv1-d8/99/f16/window9" \
    "drops_last_part attention_merge/3x8/parts2" "forgets_values kv_append/3x8/kv1/f16" \
    "inexact_norm rms_norm/3x8/f32" "other_pairing rope/3x8/h1-kv1/f16" "forgets_ring advance/3x2"; do
    expect 1 '"verified":false,"reason":' \
        env FAULT="${broken% *}" "$faulty" bench "${broken#* }" --device cpu --json
    case $output in *'us":'*) fail "a wrong kernel was given a time" "$output" ;; esac
done
