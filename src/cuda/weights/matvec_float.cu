// The kernels of the float path.
#include "cuda/weights/float_product.cuh"
#include "cuda/weights/matvec_kernel.cuh"

tks::MatvecKernel tks::float_matvec_kernel(tks_type layout, int tokens) {
    return with_layout(layout, [&](auto tag) -> MatvecKernel {
        using Layout = typename decltype(tag)::Type;
        if (tokens <= 8) return describe_kernel<Layout, FloatProduct<Layout, 8>, true>();
        return describe_kernel<Layout, FloatProduct<Layout, 16>>();
    });
}
