# examples.sh FOLDER: the examples that need no file. That of experts says what Vulkan lacks.
. "$(dirname "$0")/../expect.sh"
examples=$1

for name in topk sample; do
    expect 0 '^row 1:' "$examples/${name}_example" cpu
    on_cpu=$output
    expect 0 '^row 1:' "$examples/${name}_example" vulkan
    [ "$output" = "$on_cpu" ] || fail "${name}_example differs from the CPU's" "$output" "$on_cpu"
done
expect 1 'tks_experts is not supported on vulkan:0' "$examples/experts_example" vulkan
