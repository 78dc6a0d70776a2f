// The routed products of the float path.
#include "cuda/experts/routed_kernel.cuh"
#include "cuda/weights/float_product.cuh"

tks::RoutedKernel tks::float_routed_kernel(tks_type layout) {
    return with_layout(layout, [](auto tag) {
        return describe_routed<typename decltype(tag)::Type, FloatProduct, 8>();
    });
}
