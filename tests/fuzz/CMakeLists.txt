if(NOT CMAKE_C_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "TOKSTEP_FUZZ needs clang: configure with -DCMAKE_C_COMPILER=clang")
endif()

# The readers once more, instrumented, with the little that they need of the library.
get_target_property(sources tokstep_formats SOURCES)
list(TRANSFORM sources PREPEND formats/)
list(APPEND sources core/status.c core/types.c formats/unicode.c ops/arguments.c
  formats/gguf/header.c formats/gguf/lookup.c formats/gguf/names.c formats/gguf/open.c
  formats/gguf/placement.c formats/gguf/values.c)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_library(fuzzed_formats STATIC ${sources} harness.c)
target_include_directories(fuzzed_formats PUBLIC
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzzed_formats PUBLIC ${sanitizers} -g -O1)
target_link_libraries(fuzzed_formats PUBLIC ${sanitizers} m)

add_custom_target(fuzzers)
foreach(reader gguf ids labels npy safetensors text)
  add_executable(fuzz_${reader} ${reader}.c)
  target_link_libraries(fuzz_${reader} PRIVATE fuzzed_formats)
  add_dependencies(fuzzers fuzz_${reader})
endforeach()
