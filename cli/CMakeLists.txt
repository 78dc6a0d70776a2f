# All but main(), so that a test can link the same commands against a faulty kernel.
add_library(tokstep_commands STATIC
  bench.c check.c compare.c devices.c errors.c inspect.c json.c options.c profile.c route.c
  sample.c softmax.c support.c target.c topk.c)
target_include_directories(tokstep_commands PUBLIC .)
target_link_libraries(tokstep_commands PUBLIC tokstep_static m)
add_subdirectory(bench)
add_subdirectory(check)
add_subdirectory(files)
add_subdirectory(profile)

add_executable(tokstep_cli main.c)
target_link_libraries(tokstep_cli PRIVATE tokstep_commands)
set_target_properties(tokstep_cli PROPERTIES
  OUTPUT_NAME tokstep RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
