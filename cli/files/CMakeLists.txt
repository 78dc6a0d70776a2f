# The parts of the commands that read files: their options, input, output and progress.
add_library(tokstep_file_commands OBJECT
  adjustments.c draws.c id_lists.c input.c job.c load.c long_row.c metadata.c meter.c mirror.c
  npy_output.c output_file.c per_expert.c print.c report.c statistics.c tape.c targets.c)
target_include_directories(tokstep_file_commands PRIVATE ..)
target_compile_definitions(tokstep_file_commands PRIVATE _XOPEN_SOURCE=700) # wcwidth
target_link_libraries(tokstep_file_commands PRIVATE tokstep_formats)

target_sources(tokstep_commands PRIVATE $<TARGET_OBJECTS:tokstep_file_commands>)
target_link_libraries(tokstep_commands PRIVATE tokstep_formats)
