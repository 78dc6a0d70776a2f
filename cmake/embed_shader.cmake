# Run as a script. Compiles SOURCE with GLSLANG and DEFINES, and writes OUTPUT: a C file that
# defines tks_shader_NAME. Nothing optimises the SPIR-V, since that would fuse and reorder its sums.
execute_process(
  COMMAND ${GLSLANG} --target-env vulkan1.2 -g0 -Od -x ${DEFINES} -o ${OUTPUT}.words ${SOURCE}
  RESULT_VARIABLE failed OUTPUT_VARIABLE messages ERROR_VARIABLE messages)
if(failed)
  message(FATAL_ERROR "${messages}")
endif()
file(READ ${OUTPUT}.words words)
file(WRITE ${OUTPUT} "#include \"vulkan/launch.h\"
static const uint32_t words[] = {
${words}};
const tks_vk_shader tks_shader_${NAME} = {words, sizeof words / sizeof *words, \"${NAME}\"};
")
