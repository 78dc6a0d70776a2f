# Adds the SIMD kernels to tokstep_objects, and defines TKS_WITH_X86 there when it does.
