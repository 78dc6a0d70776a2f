// Small pieces of device code that every kernel uses.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#define TKS_DEVICE __device__ __forceinline__

// Before CUDA 12.4 the limit is only what one block of that size allows.
#if CUDART_VERSION >= 12040
#define TKS_MAX_REGISTERS(threads, registers) __maxnreg__(registers)
#else
#define TKS_MAX_REGISTERS(threads, registers) __launch_bounds__(threads)
#endif

namespace tks {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr unsigned kAllLanes = 0xffffffffu;
constexpr int kVectorBytes = sizeof(uint4);
constexpr float kLog2E = 1.44269504089f, kLn2 = 0.69314718056f;

template <class T> __host__ __device__ constexpr T ceil_div(T value, T divisor) {
    return (value + divisor - 1) / divisor;
}

// Bytes for `count` items, in whole vectors.
template <class Item> __host__ __device__ int padded_bytes(int count) {
    return ceil_div(count * static_cast<int>(sizeof(Item)), kVectorBytes) * kVectorBytes;
}

// The least n with 2^n >= value.
__host__ __device__ inline int ceil_log2(int64_t value) {
    if (value <= 1) return 0;
#ifdef __CUDA_ARCH__
    return 64 - __clzll(value - 1);
#else
    return 64 - __builtin_clzll(value - 1);
#endif
}

TKS_DEVICE int bit_width(unsigned value) { return 32 - __clz(static_cast<int>(value)); }

// The same value, but the compiler must have it in a thread's own register here and now.
template <class Value> TKS_DEVICE Value pinned(Value value) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the constraints differ
    if constexpr (sizeof(Value) == 8)
        asm volatile("" : "+l"(value));
    else
        asm volatile("" : "+r"(value));
    return value;
}

// Signed, as all index arithmetic here is.
TKS_DEVICE int thread_id() { return static_cast<int>(threadIdx.x); }
TKS_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
TKS_DEVICE int lane_id() { return static_cast<int>(threadIdx.x % kWarp); }
TKS_DEVICE int warp_id() { return static_cast<int>(threadIdx.x / kWarp); }
TKS_DEVICE int block_warps() { return static_cast<int>(blockDim.x / kWarp); }

// As instructions on shared memory take it.
TKS_DEVICE unsigned shared_address(const void *pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Lane 0's value. The compiler then knows that it is the warp's, and must compute it by here.
TKS_DEVICE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

// When the next kernel may start up. After the wait, all that this kernel may read is ready, so
// that one may read it too ahead of its own wait, if it passes by L1.
enum class Release { kAtOnce, kAfterWait, kLater };

// With Release::kLater, the kernel calls this itself. One thread speaks for its block.
TKS_DEVICE void release_successor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Dependent launch: lets the next kernel start up, and waits until the previous one has finished
// and its writes are visible. Every thread calls this before it exits or touches global memory,
// apart from packed weights, constants and what Release allows. A second call does nothing.
template <Release kRelease = Release::kAtOnce> TKS_DEVICE void await_predecessor() {
#if __CUDA_ARCH__ >= 900
    if constexpr (kRelease == Release::kAtOnce) release_successor();
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if constexpr (kRelease == Release::kAfterWait) release_successor();
#endif
}

// Whether a load takes a line in L1. Taking none speeds a kernel that only reads by about 4%, and
// slows one that also writes by 2%.
enum class Caching { kNormal, kNoAllocate };

// Not __ldg, which the compiler may move above await_predecessor().
template <Caching kCaching = Caching::kNormal> TKS_DEVICE uint4 load_vector(const uint4 *address) {
    uint4 v;
    if constexpr (kCaching == Caching::kNoAllocate)
        asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                     : "l"(address));
    else
        asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                     : "l"(address));
    return v;
}

template <Caching kCaching = Caching::kNormal> TKS_DEVICE uint2 load_vector(const uint2 *address) {
    uint2 v;
    if constexpr (kCaching == Caching::kNoAllocate)
        asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
                     : "=r"(v.x), "=r"(v.y)
                     : "l"(address));
    else
        asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(v.x), "=r"(v.y) : "l"(address));
    return v;
}

// Starts the line that holds `address` on its way to L2.
TKS_DEVICE void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

TKS_DEVICE void store_vector(uint4 *address, uint4 v) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(v.x), "r"(v.y),
                 "r"(v.z), "r"(v.w));
}

// One special-function instruction, good to 2 ULP. Results below 2^-126 become 0.
TKS_DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// 1 / x to within rounding, with no slow path. Both must be normal numbers.
TKS_DEVICE float fast_reciprocal(float x) {
    float estimate;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
    return fmaf(fmaf(-x, estimate, 1), estimate, estimate);
}

// From the side that cannot overflow.
TKS_DEVICE float sigmoid(float x) {
    const float small = expf(-fabsf(x));
    return (x < 0 ? small : 1) * fast_reciprocal(1 + small);
}

TKS_DEVICE float larger_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// Every lane gets the sum over its aligned group of `lanes`, always added in the same tree.
template <class Number> TKS_DEVICE Number lanes_sum(Number value, int lanes = kWarp) {
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
        if (distance < lanes) value += __shfl_xor_sync(kAllLanes, value, distance);
    return value;
}

// Every lane gets the sum over itself and the lanes below.
TKS_DEVICE int warp_scan(int value) {
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) // the shuffle says if there is a lane
        asm volatile("{ .reg .pred p; .reg .b32 below;\n"
                     "shfl.sync.up.b32 below|p, %0, %1, 0, -1;\n"
                     "@p add.s32 %0, %0, below; }"
                     : "+r"(value)
                     : "r"(distance));
    return value;
}

TKS_DEVICE unsigned long long warp_scan(unsigned long long value) {
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
        const unsigned long long below = __shfl_up_sync(kAllLanes, value, distance);
        if (lane_id() >= distance) value += below;
    }
    return value;
}

// By a warp: adds what its lanes want to a counter, and returns the first place that is this
// lane's.
TKS_DEVICE int take_places(int *counter, int wanted) {
    const int through = warp_scan(wanted);
    const int first = lane_id() == kWarp - 1 ? atomicAdd(counter, through) : 0;
    return __shfl_sync(kAllLanes, first, kWarp - 1) + through - wanted;
}

// The first half of arrive_last. Only the `counting` thread learns the answer.
// NOLINTNEXTLINE(readability-non-const-parameter): the assembly writes it
TKS_DEVICE bool count_arrival(unsigned *counter, int blocks, int counting) {
    __syncthreads();
    if (thread_id() != counting) return false;
    unsigned earlier;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(blocks - 1)
                 : "memory");
    return earlier + 1 == static_cast<unsigned>(blocks);
}

// Whether the calling block is the last of `blocks` to get here. If so it sees what the others
// wrote, and the counter is 0 again. No block waits for another, so this cannot hang.
TKS_DEVICE bool arrive_last(unsigned *counter, int blocks) {
    return __syncthreads_or(count_arrival(counter, blocks, 0));
}

} // namespace tks
