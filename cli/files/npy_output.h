/* A .npy file that appears whole or not at all. One may be open at a time. */
#ifndef TKS_CLI_FILES_NPY_OUTPUT_H
#define TKS_CLI_FILES_NPY_OUTPUT_H

#include "formats/npy.h"

typedef struct npy_output npy_output;

/* `dtype` is as for tks_npy_make_header, and must outlive the output. The first size may be
 * TKS_UNKNOWN, and is then the number of rows. "-", a pipe or a device is written as a stream. */
npy_output *npy_output_open(const char *path, const char *dtype, const tks_shape *shape);

void npy_output_write(npy_output *output, const void *bytes, size_t count);

/* Returns whether it was a stream. */
bool npy_output_close(npy_output *output, int64_t rows);

#endif
