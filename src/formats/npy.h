/* Writing NumPy's .npy format. Reading is behind formats/tensor.h. */
#ifndef TKS_FORMATS_NPY_H
#define TKS_FORMATS_NPY_H

#include "formats/array.h"

#define TKS_NPY_MAGIC "\x93NUMPY"
#define TKS_NPY_HOST_ORDER (TKS_HOST_IS_BIG_ENDIAN ? '>' : '<')

typedef struct tks_npy_header {
    size_t length;
    char bytes[2048];
} tks_npy_header;

/* A version 1 header for C order. `dtype` is a Python literal of up to 200 bytes, such as "'<f4'".
 * The length does not depend on the first size, so that can be corrected once it is known. */
tks_npy_header tks_npy_make_header(const char *dtype, const tks_shape *shape);

#endif
