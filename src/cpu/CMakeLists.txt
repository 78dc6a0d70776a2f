# The SIMD kernels: the same sources, compiled once per instruction set over simd/<isa>.h.
function(tokstep_add_objects target isa flags)
  add_library(${target} OBJECT ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ..)
  target_compile_definitions(${target} PRIVATE TKS_ISA=${isa} TKS_ISA_HEADER="cpu/simd/${isa}.h"
    TKS_ISA_WORDS_HEADER="cpu/simd/${isa}_words.h" $<$<BOOL:${TOKSTEP_SANITIZE}>:TKS_SANITIZE>)
  # Instrumented, these take a quarter as long to compile at -O1 as at -O2.
  target_compile_options(${target} PRIVATE ${flags} $<$<BOOL:${TOKSTEP_SANITIZE}>:-O1>)
  foreach(library tokstep tokstep_static)
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:${target}>)
  endforeach()
endfunction()

# The integer product is compiled once more, for processors with dot products of bytes. A compiler
# that lacks those gives the same kernel twice.
include(CheckCCompilerFlag)
function(tokstep_add_isa isa)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DOTS FLAGS)
  tokstep_add_objects(tokstep_${isa} ${isa} "${arg_FLAGS}" adjust.c combine.c compare.c floor.c
    install.c logprobs.c pool.c sample.c sample_passes.c select.c softmax.c softmax_narrow.c sort.c
    topk.c products/activations.c products/decode.c products/expand.c products/experts.c
    products/float_product.c products/integer_product.c products/matvec.c products/pack.c
    routing/route.c attention/append.c attention/attention.c attention/leaf.c attention/merge.c
    attention/plan.c attention/rope.c attention/tiles.c norm.c)
  check_c_compiler_flag(${arg_DOTS} TOKSTEP_HAS_DOTS_${isa})
  if(TOKSTEP_HAS_DOTS_${isa})
    list(APPEND arg_FLAGS ${arg_DOTS})
  endif()
  tokstep_add_objects(tokstep_${isa}_dots ${isa} "${arg_FLAGS}" products/integer_product.c)
  target_compile_definitions(tokstep_${isa}_dots PRIVATE TKS_WITH_DOTS)
endfunction()

# Lets the compiler vectorize the penalties' one definition, which has branches. No value changes.
set_source_files_properties(adjust.c PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

# The compiler's answer, unlike CMAKE_SYSTEM_PROCESSOR, follows flags that change the target.
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" TOKSTEP_TARGETS_X86_64)
if(TOKSTEP_SIMD AND TOKSTEP_TARGETS_X86_64)
  target_sources(tokstep_objects PRIVATE x86.c)
  target_compile_definitions(tokstep_objects PRIVATE TKS_WITH_X86)
  set(avx2_flags -mavx2 -mfma -mf16c -mpopcnt)
  tokstep_add_isa(avx2 FLAGS ${avx2_flags} DOTS -mavxvnni)
  tokstep_add_isa(avx512 FLAGS ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl
    DOTS -mavx512vnni)
endif()

check_symbol_exists(__AARCH64EL__ "" TOKSTEP_TARGETS_AARCH64)
if(TOKSTEP_SIMD AND TOKSTEP_TARGETS_AARCH64)
  target_sources(tokstep_objects PRIVATE arm.c)
  target_compile_definitions(tokstep_objects PRIVATE TKS_WITH_NEON)
  tokstep_add_isa(neon DOTS -march=armv8.2-a+dotprod)
  # GCC's first scheduling pass hoists these tiles' loads until their sums no longer fit in registers.
  set_source_files_properties(attention/tiles.c products/float_product.c
    PROPERTIES COMPILE_OPTIONS $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
