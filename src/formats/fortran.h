/* Reads an array that is stored in Fortran order (first index fastest) in C order. */
#ifndef TKS_FORMATS_FORTRAN_H
#define TKS_FORMATS_FORTRAN_H

#include "formats/array.h"

typedef struct tks_fortran tks_fortran;

/* Either makes a reader, or leaves it null and turns `array` into one in C order, which may then
 * lie in a scratch file. `block_bytes` of 0 takes the default; memory is twice that. */
tks_status tks_fortran_open(tks_array *array, size_t block_bytes, tks_progress progress,
                            tks_fortran **reader);
void tks_fortran_close(tks_fortran *reader);

/* Points to the stored element `first` of the C order, and says how many follow on from there. */
tks_status tks_fortran_view(tks_fortran *reader, int64_t first, const void **stored,
                            int64_t *count);

#endif
