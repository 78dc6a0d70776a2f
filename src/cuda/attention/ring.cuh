// How one team hands buffers in shared memory to another, round and round.
#pragma once

#include "cuda/attention/params.cuh"
#include "cuda/attention/shared_memory.cuh"

namespace tks::attention {

// compute-sanitizer's racecheck orders only the accesses of threads that themselves arrive or wait.
#ifdef TKS_FOR_RACECHECK
constexpr bool kIsForRacecheck = true;
#else
constexpr bool kIsForRacecheck = false;
#endif

constexpr int kWarpArrivals = kIsForRacecheck ? kWarp : 1;
constexpr int kTeamArrivals = kTeamWarps * kWarpArrivals;

struct RingBarriers {
    uint64_t full[kMaxStages], empty[kMaxStages];

    // By one thread. A stage is full after `arrivals`, and empty once a team's warps have left it.
    TKS_DEVICE void open(int stages, int arrivals) {
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++)
            asm volatile("mbarrier.init.shared.b64 [%0], %1;\n"
                         "mbarrier.init.shared.b64 [%2], %3;" ::"r"(shared_address(full + stage)),
                         "r"(arrivals), "r"(shared_address(empty + stage)), "n"(kTeamArrivals)
                         : "memory");
    }
    TKS_DEVICE void close(int stages) {
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++)
            asm volatile("mbarrier.inval.shared.b64 [%0];\n"
                         "mbarrier.inval.shared.b64 [%1];" ::"r"(shared_address(full + stage)),
                         "r"(shared_address(empty + stage))
                         : "memory");
    }
};

#if __CUDA_ARCH__ >= 900
#define TKS_WAIT "mbarrier.try_wait"
#define TKS_ELECT "elect.sync _|p, -1;"
#else
#define TKS_WAIT "mbarrier.test_wait"
#define TKS_ELECT ".reg .u32 lane; mov.u32 lane, %%laneid; setp.eq.u32 p, lane, 0;"
#endif

// A warp's place in a ring, as a writer or as a reader.
class Ring {
  public:
    TKS_DEVICE Ring(RingBarriers &barriers, int stages)
        : barriers_(*pinned_shared(&barriers)), stages_(pinned(stages)) {}

    TKS_DEVICE int stage() const { return stage_; }

    TKS_DEVICE void begin_writing() const { await(barriers_.empty[stage_], parity_ ^ 1); }
    // Each thread arrives once its copies have landed.
    TKS_DEVICE void count_copies() const {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(
                         shared_address(&barriers_.full[stage_]))
                     : "memory");
    }
    TKS_DEVICE void end_writing() { leave(barriers_.full[stage_]); }

    TKS_DEVICE void begin_reading() const { await(barriers_.full[stage_], parity_); }
    TKS_DEVICE void end_reading() { leave(barriers_.empty[stage_]); }

  private:
    static TKS_DEVICE void await(const uint64_t &barrier, unsigned parity) {
        asm volatile("{ .reg .pred p;\n"
                     "again: " TKS_WAIT ".parity.shared.b64 p, [%0], %1;\n"
                     "@!p bra again; }" ::"r"(shared_address(&barrier)),
                     "r"(parity)
                     : "memory");
    }

    TKS_DEVICE void leave(uint64_t &barrier) {
        __syncwarp();
        asm volatile("{ .reg .pred p; .reg .b64 state; " TKS_ELECT "\n"
                     "setp.ne.or.u32 p, %1, 0, p;\n"
                     "@p mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(&barrier)),
                     "n"(int{kIsForRacecheck})
                     : "memory");
        if (++stage_ == stages_) stage_ = 0, parity_ ^= 1;
    }

    RingBarriers &barriers_;
    const int stages_;
    int stage_ = 0;
    unsigned parity_ = 0;
};

#undef TKS_WAIT
#undef TKS_ELECT

// Barriers for a part of the block, or for teams that go their own ways.
enum Meeting { kQueriesReady = 1, kKeysAsked, kMaximaReady, kRootReady, kArrivalCounted };

// Its warps may wait at different places in the code, which bar.sync does not allow.
template <Meeting kMeeting, int kMembers> TKS_DEVICE void meet_apart() {
    asm volatile("barrier.sync %0, %1;" ::"n"(int{kMeeting}), "n"(kMembers) : "memory");
}

template <Meeting kMeeting, int kMembers> TKS_DEVICE void meet() {
    asm volatile("bar.sync %0, %1;" ::"n"(int{kMeeting}), "n"(kMembers) : "memory");
}

// Counts as a member, and does not wait.
template <Meeting kMeeting, int kMembers> TKS_DEVICE void pass() {
    if (kIsForRacecheck) return meet_apart<kMeeting, kMembers>();
    asm volatile("bar.arrive %0, %1;" ::"n"(int{kMeeting}), "n"(kMembers) : "memory");
}

} // namespace tks::attention
