# The library: one set of objects, linked once shared and once static.
add_library(tokstep_objects OBJECT
  core/blocks.c core/host.c core/parallel.c core/recording.c core/status.c core/types.c
  ops/advance.c ops/norm.c ops/rope.c
  ops/arguments.c ops/attention.c ops/attention_merge.c ops/attention_stages.c ops/combine.c
  ops/compare.c ops/convert.c ops/device.c ops/experts.c ops/floor.c ops/kv_append.c ops/kv_cache.c
  ops/logprobs.c ops/matvec.c ops/products.c ops/quantize.c ops/route.c ops/rows.c ops/runtime.c
  ops/sample.c ops/softmax.c ops/topk.c ops/topk_merge.c ops/weights.c
  reference/advance.c reference/norm.c reference/rope.c
  reference/attention.c reference/attention_merge.c reference/backend.c reference/combine.c
  reference/compare.c reference/experts.c reference/floor.c reference/kv_append.c
  reference/logprobs.c reference/matvec.c reference/quantize.c reference/route.c reference/sample.c
  reference/softmax.c reference/topk.c reference/topk_merge.c reference/weights.c)
target_sources(tokstep_objects PRIVATE
  formats/gguf/header.c formats/gguf/lookup.c formats/gguf/names.c formats/gguf/open.c
  formats/gguf/placement.c formats/gguf/values.c formats/unicode.c)
target_include_directories(tokstep_objects PRIVATE ${PROJECT_SOURCE_DIR}/include .)

add_library(tokstep SHARED $<TARGET_OBJECTS:tokstep_objects>)
add_library(tokstep_static STATIC $<TARGET_OBJECTS:tokstep_objects>)
add_library(tokstep::tokstep ALIAS tokstep)
add_library(tokstep::tokstep_static ALIAS tokstep_static)

# Gives both libraries a dependency.
function(tokstep_link)
  target_link_libraries(tokstep PRIVATE ${ARGN})
  target_link_libraries(tokstep_static PRIVATE ${ARGN})
endfunction()

foreach(library tokstep tokstep_static)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME tokstep LINKER_LANGUAGE C)
endforeach()
set_target_properties(tokstep PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_link_options(tokstep PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endif()

if(TOKSTEP_OPENMP)
  find_package(OpenMP COMPONENTS C)
endif()
if(OpenMP_C_FOUND)
  separate_arguments(openmp_flags NATIVE_COMMAND "${OpenMP_C_FLAGS}")
  set_source_files_properties(core/parallel.c PROPERTIES COMPILE_OPTIONS "${openmp_flags}")
  tokstep_link(${OpenMP_C_LIBRARIES})
endif()
tokstep_link(m)

add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(vulkan)
