// Messages between the blocks of a thread block cluster (Hopper and later).
//
// A sender stores straight into the receiver's shared memory, and the store itself counts its bytes
// on the receiver's barrier. That is one trip across the cluster, with no memory fence.
#pragma once

#include "cuda/element.cuh"

namespace tks {

#if __CUDA_ARCH__ >= 900

class ClusterMail {
  public:
    // `barrier` is in shared memory.
    TKS_DEVICE explicit ClusterMail(uint64_t &barrier) : barrier_(shared_address(&barrier)) {}

    // Every thread calls open() and later connect(). Between them is a round trip that other work
    // can hide. After it, every block of the cluster is ready to receive.
    TKS_DEVICE void open() const {
        if (thread_id() == 0)
            asm volatile("mbarrier.init.shared.b64 [%0], 1;\n"
                         "fence.mbarrier_init.release.cluster;" ::"r"(barrier_)
                         : "memory");
        __syncwarp();
        asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    }
    TKS_DEVICE void connect() const { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

    // Once, between open() and receive(). The bytes may come before this.
    TKS_DEVICE void expect(int bytes) const {
        if (thread_id() == 0)
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier_),
                         "r"(bytes)
                         : "memory");
    }

    // Writes `item`, a float4 or of 4 or 8 bytes, to where `slot` is in the shared memory of block
    // `rank`.
    template <class Item> TKS_DEVICE void send(int rank, Item *slot, Item item) const {
        const unsigned to = in_block(shared_address(slot), rank),
                       barrier = in_block(barrier_, rank);
        if constexpr (sizeof item == 16)
            asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], "
                         "{%1, %2, %3, %4}, [%5];" ::"r"(to),
                         "f"(item.x), "f"(item.y), "f"(item.z), "f"(item.w), "r"(barrier)
                         : "memory");
        else if constexpr (sizeof item == 8)
            asm volatile(
                "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::
                    "r"(to),
                "l"(bit_cast<uint64_t>(item)), "r"(barrier)
                : "memory");
        else
            asm volatile(
                "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::
                    "r"(to),
                "r"(bit_cast<unsigned>(item)), "r"(barrier)
                : "memory");
    }

    // Waits until the expected bytes have come. A cluster's blocks run together, so they will.
    TKS_DEVICE void receive() const {
        // NOLINTNEXTLINE(bugprone-infinite-loop): the assembly sets it
        for (unsigned done = 0; !done;)
            asm volatile("{ .reg .pred p;\n"
                         "mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], 0;\n"
                         "selp.u32 %0, 1, 0, p; }"
                         : "=r"(done)
                         : "r"(barrier_)
                         : "memory");
    }

  private:
    static TKS_DEVICE unsigned in_block(unsigned address, int rank) {
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
        return address;
    }

    unsigned barrier_;
};

// A barrier for all of the cluster's threads, which also orders their memory.
TKS_DEVICE void cluster_sync() {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

// Where `own`, which is in shared memory, is in block `rank`.
template <class Item> TKS_DEVICE Item *in_block(Item *own, int rank) {
    asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
    return own;
}

#else

// Older code is never launched in clusters.
struct ClusterMail {
    TKS_DEVICE explicit ClusterMail(uint64_t &barrier) {}
    TKS_DEVICE void open() const { __trap(); }
    TKS_DEVICE void expect(int bytes) const {}
    TKS_DEVICE void connect() const {}
    template <class Item> TKS_DEVICE void send(int rank, Item *slot, Item item) const {}
    TKS_DEVICE void receive() const {}
};
TKS_DEVICE void cluster_sync() {}
template <class Item> TKS_DEVICE Item *in_block(Item *own, int rank) { return own; }

#endif

} // namespace tks
