# File readers for the command line. Only gguf/ and unicode.c are part of libtokstep.
add_library(tokstep_formats STATIC
  array.c fortran.c ids.c json.c labels.c lines.c npy.c number.c safetensors.c source.c
  spelling.c tensor.c text.c text_fields.c)
target_include_directories(tokstep_formats PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tokstep_formats PUBLIC tokstep_static m)
