# best_device.sh TOKSTEP DECODER: where Vulkan is the best device, it gets only what it can run.
. "$(dirname "$0")/../expect.sh"
tokstep=$1 decoder=$2

scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
logits=$scratch/logits.txt
echo 1 2 3 >"$logits"

expect 0 '^vulkan:0  .*, lanes[0-9].* code, .* GiB$' "$tokstep" devices
expect 0 '"device":"vulkan:0"' "$tokstep" topk "$logits" --json
expect 0 '"device":"cpu:' "$tokstep" compare "$logits" "$logits" --json
expect 0 '^logprobs on vulkan:0: unsupported$' "$tokstep" check logprobs --case 0
echo "$output" | grep -q '^logprobs on cpu:.*: passed 1 case' || fail "the CPU was left out" "$output"

# No CPU has room for these caches either, so nothing is loaded.
expect 2 '^decoder: passing over vulkan:0: the model is a mixture of experts: tks_experts is not' \
    "$decoder" --random qwen3-30b-a3b --profile --sequences 16 --context 1048576 --cache f32
echo "$output" | grep -q 'too little memory.* but cpu:' || fail "the CPU was not tried" "$output"
