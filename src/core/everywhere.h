/* Marks what compiles as C for the host, and as CUDA for the device. */
#ifndef TKS_CORE_EVERYWHERE_H
#define TKS_CORE_EVERYWHERE_H

#ifdef __CUDACC__
#define TKS_EVERYWHERE static __device__ __forceinline__
#define TKS_TABLE [[maybe_unused]] static __device__ const
#elif defined(TKS_SANITIZE) /* Instrumenting every inlined copy is slow. */
#define TKS_EVERYWHERE static inline
#define TKS_TABLE static const
#else
#define TKS_EVERYWHERE static inline __attribute__((always_inline))
#define TKS_TABLE static const
#endif

#endif
