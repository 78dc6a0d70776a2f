// The routed products of the Q8_0 path.
#include "cuda/experts/routed_kernel.cuh"
#include "cuda/weights/quantized_product.cuh"

tks::RoutedKernel tks::quantized_routed_kernel(tks_type layout) {
    return with_layout(layout, [&](auto tag) -> RoutedKernel {
        using Layout = typename decltype(tag)::Type;
        if constexpr (Layout::kIsFloat)
            return float_routed_kernel(layout);
        else
            return describe_routed<Layout, QuantizedProduct, 4>();
    });
}
