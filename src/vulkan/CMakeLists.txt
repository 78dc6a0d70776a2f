if(NOT TOKSTEP_WITH_VULKAN)
  target_sources(tokstep_objects PRIVATE absent.c)
  return()
endif()

target_sources(tokstep_objects PRIVATE
  device.c loader.c memory.c pipelines.c spirv.c streams.c traits.c
  advance.c attention.c combine.c floor.c heads.c matvec.c norm.c pack.c quantize.c route.c sample.c
  softmax.c topk.c weights.c)
target_include_directories(tokstep_objects SYSTEM PRIVATE ${TOKSTEP_VULKAN_INCLUDE_DIR})
tokstep_link(${CMAKE_DL_LIBS})
if(NOT ANDROID)
  tokstep_link(pthread)
endif()

file(GLOB shader_headers CONFIGURE_DEPENDS shaders/*.glsl params/*.h)
set(embed ${PROJECT_SOURCE_DIR}/cmake/embed_shader.cmake)
set(embedded)

# Makes tks_shader_NAME of shaders/SOURCE.comp. Further arguments go to glslang.
macro(tokstep_shader name source)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/shader_${name}.c)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DGLSLANG=${TOKSTEP_GLSLANG} -DNAME=${name} -DDEFINES=${ARGN}
      -DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/shaders/${source}.comp -DOUTPUT=${output} -P ${embed}
    DEPENDS shaders/${source}.comp ${shader_headers} ${embed}
    COMMENT "Compiling the shader ${name}" VERBATIM)
  list(APPEND embedded ${output})
endmacro()

foreach(shader activations adjust advance attention attention_finish attention_merge combine copy
    draw floor heads matvec norm quantize route rows select softmax summarize)
  tokstep_shader(${shader} ${shader})
endforeach()
tokstep_shader(matvec_dot matvec -DWITH_DOT_PRODUCT)

add_custom_target(tokstep_shaders DEPENDS ${embedded})
add_dependencies(tokstep_objects tokstep_shaders)
target_sources(tokstep_objects PRIVATE ${embedded})
