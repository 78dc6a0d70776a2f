// The kernels of the Q8_0 path.
#include "cuda/weights/matvec_kernel.cuh"
#include "cuda/weights/quantized_product.cuh"

tks::MatvecKernel tks::quantized_matvec_kernel(tks_type layout, int tokens) {
    return with_layout(layout, [&](auto tag) -> MatvecKernel {
        using Layout = typename decltype(tag)::Type;
        if constexpr (Layout::kIsFloat) {
            return float_matvec_kernel(layout, tokens);
        } else {
            if (tokens <= 4) return describe_kernel<Layout, QuantizedProduct<Layout, 4>, true>();
            if (tokens <= 8) return describe_kernel<Layout, QuantizedProduct<Layout, 8>>();
            return describe_kernel<Layout, QuantizedProduct<Layout, 16>>();
        }
    });
}
