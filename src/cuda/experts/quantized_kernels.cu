// The expert layer's products on the Q8_0 path.
#include "cuda/experts/batched_kernel.cuh"
#include "cuda/experts/direct_kernel.cuh"
#include "cuda/weights/quantized_product.cuh"

tks::BatchedKernel tks::quantized_batched_kernel(tks_type layout) {
    return with_layout(layout, [&](auto tag) -> BatchedKernel {
        using Layout = typename decltype(tag)::Type;
        if constexpr (Layout::kIsFloat)
            return float_batched_kernel(layout);
        else
            return describe_batched<Layout, QuantizedProduct, 4>();
    });
}

tks::DirectKernel tks::quantized_direct_kernel(tks_type layout) {
    return with_layout(layout, [&](auto tag) -> DirectKernel {
        using Layout = typename decltype(tag)::Type;
        if constexpr (Layout::kIsFloat)
            return float_direct_kernel(layout);
        else
            return describe_direct<Layout, QuantizedProduct, 32>();
    });
}
