# For -DCMAKE_PROJECT_tokstep_INCLUDE: what shortens CI's builds of the SIMD kernels.

# Parsing immintrin.h takes much of their compile time, so this does it once per target. It is not
# the default, as clangd cannot read the result.
function(tokstep_precompile_intrinsics)
  set(cpu ${PROJECT_SOURCE_DIR}/src/cpu)
  get_directory_property(targets DIRECTORY ${cpu} BUILDSYSTEM_TARGETS)
  list(FILTER targets EXCLUDE REGEX _dots) # too few sources to repay it
  foreach(target IN LISTS targets)
    target_precompile_headers(${target} PRIVATE <immintrin.h>)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      get_source_file_property(own_flags ${cpu}/${source} DIRECTORY ${cpu} COMPILE_OPTIONS)
      if(own_flags)
        set_source_files_properties(${cpu}/${source} DIRECTORY ${cpu}
          PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
      endif()
    endforeach()
  endforeach()
endfunction()

# Instrumented kernels compile over twice as fast at -Og as at -O1, and run a little slower. Most of
# AVX-512's keep -O1: at -Og, GCC 12 spills a 16-bit mask and reloads it as 64 bits.
function(tokstep_hasten_sanitized_kernels)
  foreach(target tokstep_avx2 tokstep_avx2_dots tokstep_avx512_dots)
    target_compile_options(${target} PRIVATE -Og)
  endforeach()
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  cmake_language(DEFER CALL tokstep_precompile_intrinsics)
  if(TOKSTEP_SANITIZE)
    cmake_language(DEFER CALL tokstep_hasten_sanitized_kernels)
  endif()
endif()
