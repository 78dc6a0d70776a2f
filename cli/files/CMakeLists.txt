# What topk and softmax share: their options, input, output and progress.
add_library(tokstep_file_commands OBJECT
  job.c long_row.c meter.c mirror.c npy_output.c print.c)
target_include_directories(tokstep_file_commands PRIVATE ..)
target_compile_definitions(tokstep_file_commands PRIVATE _XOPEN_SOURCE=700) # realpath, wcwidth
target_link_libraries(tokstep_file_commands PRIVATE tokstep_formats)

target_sources(tokstep_commands PRIVATE $<TARGET_OBJECTS:tokstep_file_commands>)
target_link_libraries(tokstep_commands PRIVATE tokstep_formats)
