# For -DCMAKE_PROJECT_tokstep_INCLUDE. Parsing immintrin.h takes much of the SIMD kernels' compile
# time, so this does it once per target. It is not the default, as clangd cannot read the result.
function(tokstep_precompile_intrinsics)
  set(cpu ${PROJECT_SOURCE_DIR}/src/cpu)
  get_directory_property(targets DIRECTORY ${cpu} BUILDSYSTEM_TARGETS)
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

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  cmake_language(DEFER CALL tokstep_precompile_intrinsics)
endif()
