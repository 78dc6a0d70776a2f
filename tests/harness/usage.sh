# usage.sh TOKSTEP: how `check` and `bench` read their arguments.
. "$(dirname "$0")/../expect.sh"
tokstep=$1

expect 0 '^Usage: tokstep check' "$tokstep" check --help
expect 2 'unknown operation "sort"' "$tokstep" check sort
expect 2 'unknown option --fast' "$tokstep" check --fast
expect 2 'needs the name of one operation' "$tokstep" check --case 3
expect 2 'those of topk go from 0 to' "$tokstep" check topk --device cpu --case 999999
for part in 0/2 3/2 2 1/2x; do expect 2 'must be I/N' "$tokstep" check --part $part; done
expect 2 'cannot go together' "$tokstep" check topk --case 3 --part 1/2
expect 2 'the part is empty' "$tokstep" check advance --device cpu --part 99999/99999
calls() { "$tokstep" check advance --quick --device cpu --json "$@" | sed 's/.*"calls":\([0-9]*\).*/\1/'; }
[ $(($(calls --part 1/3) + $(calls --part 2/3) + $(calls --part 3/3))) -eq "$(calls)" ] ||
    fail "the parts of a check do not add up to it"
expect 2 'must be a whole number' "$tokstep" check --seed -1
expect 2 'device name is "abacus"' "$tokstep" check --device abacus

lists() {
    names=$1
    shift
    expect 0 . "$tokstep" bench --list "$@"
    [ "$(echo $output)" = "$names" ] || fail "bench --list $* gave" "$output"
}
lists "softmax/1024x131072/f32 softmax/1024x262144/bf16" softmax/1024
lists "softmax/4x8288/f32" softmax/4
lists "topk/1x50257/k5/f32 topk/8x32000/k40/bf16" topk/1x50257/k5 topk/8x32000/k40/bf16
lists "sample/64x151936/p0.9-t0.8/f32" sample/64x151936/p0.9-t0.8/
lists "sample/1x151936/k50/f32 sample/1x151936/t0/f32" sample/1x151936/k50 sample/1x151936/t0
lists "sample/2x9/p0.5-m1e-05-mask-history7/f16" sample/2x9/history7-mask-m1e-5-p0.50/f16
lists "compare/2x9/f16-f32 compare/2x9/f16 sample/2x9/f32" compare/2x9/f16-f32 compare/2x9/f16-f16 \
    sample/2x9
lists "matvec/14336x4096/m1/q4_k" matvec/14336x4096/m1/q4_k
lists "matvec/3x256/m1/q4_k-bf16" matvec/3x256/m1/Q4_K-BF16
lists "matvec/4096x4096/m1/q2_0 matvec/4096x4096/m1/q4_k" matvec/4096
lists "matvec/3x64/m2/q2_0-bf16/float-planes unpack/3x5/f16" matvec/3x64/m2/q2_0-bf16/planes-float \
    unpack/3x5/f16-f32
lists "route/1x256/k8 route/2x8/k2/f16/sigmoid-groups4-top2" route/1x256/k8 \
    route/2x8/k2/f16/top2-groups4-sigmoid
lists "experts/2x256/ff32/e4-k2/q4_k/float-down_q8_0" experts/2x256/ff32/k2-e4/q4_k/down_Q8_0-float
lists attention/b2/h4-kv2-d64/100/f16/tokens2-page16 attention/b2/h4-kv2-d64/100/F16/page16-tokens2
[ "$("$tokstep" bench --list topk | wc -l)" -eq 10 ] || fail "topk also means topk_merge"
[ "$("$tokstep" bench --list | wc -l)" -eq 150 ] || fail "bench does not list its 150 cases"

expect 0 '^Usage: tokstep bench' "$tokstep" bench --help
for shape in sort topk/8x32000 topk/8x-5/k1 softmax/8x9/k2 softmax/8x9/f64 softmax/8x9f32 \
    sample/8x9/k1-k2 sample/8x9/p sample/8x9/k1- sample/8x9/k1.5 sample/8x9/f32-f16 topk_merge/8x9/k2 \
    matvec/8x32/q4_0 matvec/8x32/m1 matvec/8x32/m1-gate/q4_0 pack/8x32/q4_0-f16 \
    softmax/8x32/q4_0 route/8x32 combine/8x32/k2/q4_0 experts/8x32/e4-k2/q4_0 \
    experts/8x32/ff32/e4-k2/q4_0/down_q9 attention/h4/100; do
    expect 2 'nor a shape' "$tokstep" bench $shape
done
expect 2 'k must be from 1 to 9' "$tokstep" bench topk/1x9/k10
expect 2 'p must be from 0 to 1' "$tokstep" bench sample/1x9/p1.5
expect 2 't, unless it is 0, must be from' "$tokstep" bench sample/1x9/t1e-40
expect 2 'history must be from 1 to 4194304' "$tokstep" bench sample/1x9/history0
expect 2 'shards must be from 1 to 1024' "$tokstep" bench topk_merge/1x9/k2-shards1025
expect 2 'rows must be from 1 to' "$tokstep" bench softmax/0x9
expect 2 'width must be from 1 to' "$tokstep" bench softmax/1x99999999999999999999
expect 2 'needs .* GiB, but' "$tokstep" bench softmax/2000000000x100000 --device cpu
expect 2 'multiple of 256, the block of q4_k' "$tokstep" bench matvec/8x320/m1/q4_k
for type in q8_1 q4_k_m; do
    expect 2 "the type is \"$type\", but must be one of .*q4_k" "$tokstep" bench matvec/8x256/m1/$type
done
expect 2 'put --model before it' "$tokstep" bench model.gguf
expect 2 'm must be from 1 to' "$tokstep" bench matvec/8x32/m0/q4_0
expect 2 'planes needs q2_0' "$tokstep" bench matvec/8x64/m1/q4_0/planes
expect 2 'ahead needs the Q8_0 path' "$tokstep" bench matvec/8x32/m1/f16/ahead
expect 2 'needs .* GiB, but' "$tokstep" bench matvec/2000000000x8192/m1/q4_0 --device cpu
expect 2 'groups must divide the experts' "$tokstep" bench route/1x10/k2/groups4
expect 2 'k must be from 1 to 4' "$tokstep" bench route/1x8/k5/groups4-top2
expect 2 'k must be from 1 to 4' "$tokstep" bench experts/1x32/ff32/e4-k5/q4_0
expect 2 'ff is the width of down, and .*multiple of 256' "$tokstep" bench experts/1x256/ff32/e4-k2/q4_k
expect 2 'h must be a multiple of kv' "$tokstep" bench attention/b1/h5-kv2-d64/9/f16
expect 2 'size must be a multiple of 32' "$tokstep" bench attention/b1/h4-kv2-d40/9/q8_0
expect 2 'one of f32, f16, bf16, q8_0' "$tokstep" bench attention/b1/h4-kv2-d64/9/q4_0
expect 2 'ring needs a window' "$tokstep" bench attention/b1/h4-kv2-d64/9/f16/ring
expect 2 'capacity must be at least 9' "$tokstep" bench attention/b1/h4-kv2-d64/9/f16/capacity8
expect 2 'needs .* GiB, but' "$tokstep" bench attention/b60000/h32-kv8-d128/1000000/f16 --device cpu
expect 2 'need --model' "$tokstep" bench --tokens 2
expect 2 'must be random, ascending' "$tokstep" bench --data sorted
