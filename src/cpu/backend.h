/* The SIMD back ends as the rest of the library sees them. */
#ifndef TKS_CPU_BACKEND_H
#define TKS_CPU_BACKEND_H

#include <stdbool.h>

#include "core/device.h"

bool tks_cpu_has_avx2(void);
bool tks_cpu_has_avx512(void);

/* Whether the processor has what an instruction set's products need beyond that set. */
static inline bool tks_cpu_has_products_avx2(void) { return true; }
bool tks_cpu_has_products_avx512(void);

void tks_cpu_install_avx2(tks_kernels *kernels);
void tks_cpu_install_avx512(tks_kernels *kernels);

#endif
