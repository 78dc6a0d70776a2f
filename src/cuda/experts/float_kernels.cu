// The expert layer's products on the float path.
#include "cuda/experts/batched_kernel.cuh"
#include "cuda/experts/direct_kernel.cuh"
#include "cuda/weights/float_product.cuh"

tks::BatchedKernel tks::float_batched_kernel(tks_type layout) {
    return with_layout(layout, [](auto tag) {
        return describe_batched<typename decltype(tag)::Type, FloatProduct, 8>();
    });
}

// A step's activations take 32 registers, so a block has fewer warps.
tks::DirectKernel tks::float_direct_kernel(tks_type layout) {
    return with_layout(layout, [](auto tag) {
        return describe_direct<typename decltype(tag)::Type, FloatProduct, 20>();
    });
}
