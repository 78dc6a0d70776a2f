// A warp's private ring of stages in shared memory, filled by asynchronous copies. No warp waits
// for another, and no register is held for data in flight.
//
// On Hopper one lane asks the copy engine for a whole stage. Before it, every lane copies its
// share.
#pragma once

#include "cuda/primitives.cuh"

namespace tks {

constexpr int kMaxStageBytes = 4096, kMaxStages = 4;
constexpr int kRingBarrierBytes = kMaxStages * sizeof(uint64_t);

[[maybe_unused]] static __device__ const uint4 kZeroStage[kMaxStageBytes / kVectorBytes] = {};

// Its memory is kRingBarrierBytes and then the stages. All lanes make every call together.
template <int kStageBytes> class Ring {
    static_assert(kStageBytes <= kMaxStageBytes && kStageBytes % kVectorBytes == 0);

  public:
    TKS_DEVICE Ring(char *memory, int stages) : memory_(memory), stages_(stages) {
        if (stages > 0 && is_elected()) {
#pragma unroll
            for (int stage = 0; stage < kMaxStages; stage++)
                asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier(stage)),
                             "n"(kArrivals)
                             : "memory");
        }
#if __CUDA_ARCH__ >= 900
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
    }

    // Waits until the current stage has arrived.
    TKS_DEVICE const char *await() const {
        await(current_, parity_);
        return stage();
    }
    // The same for any stage. `parity` is 0 for its first copy, then 1, and so on.
    TKS_DEVICE void await(int stage, int parity) const {
        asm volatile("{ .reg .pred arrived; again:\n"
#if __CUDA_ARCH__ >= 900
                     "mbarrier.try_wait.parity.shared.b64 arrived, [%0], %1;\n"
                     "@!arrived bra.uni again; }"
#else
                     "mbarrier.test_wait.parity.shared.b64 arrived, [%0], %1;\n"
                     "@!arrived bra again; }"
#endif
                     :
                     : "r"(barrier(stage)), "r"(parity)
                     : "memory");
    }

    // Starts to overwrite the current stage with `bytes`, and with zeros after them. The warp has
    // only read it, so no proxy fence is needed.
    TKS_DEVICE void copy(const char *from, int bytes) const {
        __syncwarp();
        const unsigned to = shared_address(stage()), arrival = barrier(current_);
#if __CUDA_ARCH__ >= 900
        if (!is_elected()) return;
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(arrival),
                     "n"(kStageBytes)
                     : "memory");
        if (bytes > 0) copy_bulk(to, from, bytes, arrival);
        if (bytes < kStageBytes) copy_bulk(to + bytes, kZeroStage, kStageBytes - bytes, arrival);
#else
#pragma unroll
        for (int first = 0; first < kStageBytes; first += kWarp * kVectorBytes)
            if (const int at = first + lane_id() * kVectorBytes; at < kStageBytes)
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + at),
                             "l"(from + at), "r"(at < bytes ? kVectorBytes : 0)
                             : "memory");
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(arrival) : "memory");
#endif
    }

    TKS_DEVICE void turn() {
        if (++current_ == stages_) current_ = 0, parity_ ^= 1;
    }

    // After the first copies: goes back to the first stage.
    TKS_DEVICE void rewind() { current_ = parity_ = 0; }

  private:
#if __CUDA_ARCH__ >= 900
    static constexpr int kArrivals = 1;

    static TKS_DEVICE bool is_elected() {
        unsigned elected;
        asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
        return elected;
    }

    // Weights are read once, so they leave L2 first, and what else a model uses stays.
    static TKS_DEVICE void copy_bulk(unsigned to, const void *from, int bytes, unsigned arrival) {
        uint64_t policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to),
                     "l"(from), "r"(bytes), "r"(arrival), "l"(policy)
                     : "memory");
    }
#else
    static constexpr int kArrivals = kWarp;

    static TKS_DEVICE bool is_elected() { return lane_id() == 0; }
#endif

    TKS_DEVICE unsigned barrier(int stage) const { return shared_address(memory_) + stage * 8; }
    TKS_DEVICE char *stage() const { return memory_ + kRingBarrierBytes + current_ * kStageBytes; }

    char *const memory_;
    const int stages_;
    int current_ = 0, parity_ = 0;
};

} // namespace tks
