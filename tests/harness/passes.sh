# passes.sh TOKSTEP DEVICE: the quick check passes on the device, and so does a small benchmark.
# TOKSTEP_VULKAN_PART=I/N shortens Vulkan's, whose pipelines take a software driver minutes.
. "$(dirname "$0")/../expect.sh"
tokstep=$1 device=$2 part=1/1
[ "$device" != vulkan ] || part=${TOKSTEP_VULKAN_PART:-$part}

expect 0 "^cpu:reference" "$tokstep" devices
# A software driver is not listed, but vulkan/validated.sh has seen to it that there is a device.
[ "$device" = vulkan ] || "$tokstep" devices 2>/dev/null | grep -q "^$device" || skip "there is no $device"
expect 0 "^softmax on $device.*: passed" "$tokstep" check --quick --device "$device" --part "$part"
echo "$output"
case $device:$output in
vulkan:*"left out "[1-6]" more"*) ;;
vulkan:* | *unsupported*) fail "check is wrong about what $device lacks" ;;
esac
expect 0 '"verified":true}' "$tokstep" bench topk/3x5001/k40/f16 softmax/5x333/bf16 \
    sample/3x70001/k40-p0.9-m0.01-t0.7-mask-bias9-history99/bf16 \
    --device "$device" --once --json --data descending
expect 0 '"per_row":true,"verified":true}' "$tokstep" bench sample/3x5001/p0.9-history9 \
    --device "$device" --once --json --per-row
expect 0 '"case":"pack/70x256/q4_k".*"verified":true}' "$tokstep" bench matvec/70x256/m3/q4_k-bf16/gate \
    matvec/70x64/m17/q2_0/ahead-planes matvec/70x33/m1/f16 matvec/70x32/m2/q5_0/float \
    quantize/3x64/q8_0-f16 embed/70x32/m3/q4_0 unpack/70x32/q5_1-bf16 \
    pack/70x256/q4_k --device "$device" --once --json
expect 0 '"case":"route/3x24/k2/bf16.*"verified":true}' "$tokstep" bench combine/3x33/k5/bf16-f32/shared \
    route/3x24/k2/bf16/sqrt_softplus-bias-groups4-top2-sum --device "$device" --once --json
expect 0 '"case":"kv_append/.*"verified":true}' "$tokstep" bench \
    attention/b3/h6-kv2-d32-v64/300/q8_0-bf16/tokens3-page16 attention/b1/h2-kv1-d8/99/f32/window9-ring \
    attention_stages/b2/h2-kv1-d8/99/bf16/head_major attention_merge/3x8/parts2 kv_append/3x8/kv1/f16 \
    --device "$device" --once --json
expect 0 '"case":"advance/3x2".*"verified":true}' "$tokstep" bench rms_norm/3x33/f16 \
    rms_norm/3x64/q8_0-bf16/residual-after-next rope/3x32/h3-kv2/q8_0-bf16/norm \
    rope/2x8/h1-kv1/f16/interleaved advance/3x2 --device "$device" --once --json
expect 0 '"case":"softmax/2x3/f32".*"us":.*"floor_us":' \
    "$tokstep" bench softmax/2x3 --device "$device" --json

[ "$device" != vulkan ] || exit 0 # it lacks the rest
expect 0 '"verified":true}' "$tokstep" bench topk_merge/3x70001/k40-shards3 \
    --device "$device" --once --json --data descending
expect 0 '"case":"compare/.*"verified":true}' "$tokstep" bench logprobs/3x5001/f16 compare/3x5001/f32-bf16 \
    --device "$device" --once --json --data similar
expect 0 '"case":"experts/.*"verified":true}' "$tokstep" bench dequantize/3x256/q6_k unpack/70x32/mxfp4-bf16 \
    experts/1x64/ff32/e8-k2/q4_0 experts/9x64/ff40/e5-k3/q2_0-bf16/ahead-planes-gelu-residual-down_f16 \
    --device "$device" --once --json
