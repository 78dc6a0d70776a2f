if(NOT TOKSTEP_WITH_CUDA)
  target_sources(tokstep_objects PRIVATE absent.c)
  return()
endif()

target_sources(tokstep_objects PRIVATE
  compare.cu device.cu floor.cu logprobs.cu norm.cu runtime.cu sample.cu softmax.cu topk.cu
  topk_merge.cu
  attention/advance.cu attention/append.cu attention/attention.cu attention/merge.cu
  attention/rope.cu
  experts/batched.cu experts/combine.cu experts/direct.cu experts/experts.cu
  experts/float_kernels.cu experts/quantized_kernels.cu experts/route.cu
  weights/matvec.cu weights/matvec_float.cu weights/matvec_quantized.cu weights/pack.cu
  weights/prepare.cu weights/quantize.cu weights/unpack.cu)
set_target_properties(tokstep_objects tokstep tokstep_static PROPERTIES
  CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY None)

# -fmad=false: the same-bits contract needs fused multiply-adds only where the source has them.
set(cuda_flags -fmad=false -Xfatbin=-compress-all --expt-relaxed-constexpr
  -Xcompiler=-Wall,-Wextra,-Wno-unused-parameter,-fno-exceptions)
if(TOKSTEP_WERROR)
  list(APPEND cuda_flags --Werror=all-warnings)
endif()
target_compile_options(tokstep_objects PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

# The static runtime opens the driver on first use, so the library loads where there is none.
tokstep_link(${CUDA_cudart_static_LIBRARY} stdc++ pthread dl rt)
