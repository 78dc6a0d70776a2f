// Copies into shared memory that run behind the code, and loads of whole matrices from it.
#pragma once

#include "cuda/element.cuh"

namespace tks::attention {

// The same pointer. The compiler would otherwise work it out again at every use, from a slow
// special register.
template <class Item> TKS_DEVICE Item *pinned_shared(Item *pointer) {
    return static_cast<Item *>(__cvta_shared_to_generic(pinned(shared_address(pointer))));
}

// Reads `bytes` of four, which may be none, and writes zeros for the rest.
TKS_DEVICE void copy_word(char *to, const char *from, int bytes) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes)
                 : "memory");
}

// The same for a vector, if it is wanted.
TKS_DEVICE void copy_vector(char *to, const char *from, int bytes, bool is_wanted) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0;\n"
                 "@p cp.async.cg.shared.global [%0], [%1], 16, %2; }" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(unsigned{is_wanted})
                 : "memory");
}

// Four matrices of 8 rows of 16 bytes. Each lane names a row, and gets a word of every matrix.
TKS_DEVICE uint4 load_matrices(const char *row) {
    uint4 v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(shared_address(row))
                 : "memory");
    return v;
}

TKS_DEVICE uint4 load_transposed(const char *row) {
    uint4 v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(shared_address(row))
                 : "memory");
    return v;
}

template <class Item> TKS_DEVICE Item read(const char *at) {
    return *reinterpret_cast<const Item *>(at);
}

} // namespace tks::attention
