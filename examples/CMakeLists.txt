# Builds on its own against an installed tokstep:
#
#     cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=/where/it/is
cmake_minimum_required(VERSION 3.22)
project(tokstep_examples LANGUAGES C)

if(NOT TARGET tokstep::tokstep)
  find_package(tokstep 0.1 REQUIRED)
endif()

add_executable(topk_example topk.c)
target_link_libraries(topk_example PRIVATE tokstep::tokstep)

add_executable(topk_example_static topk.c)
target_link_libraries(topk_example_static PRIVATE tokstep::tokstep_static)

add_executable(sample_example sample.c)
target_link_libraries(sample_example PRIVATE tokstep::tokstep)

add_executable(matvec_example matvec.c)
target_link_libraries(matvec_example PRIVATE tokstep::tokstep)

add_executable(attention_example attention.c)
target_link_libraries(attention_example PRIVATE tokstep::tokstep)

add_executable(experts_example experts.c)
target_link_libraries(experts_example PRIVATE tokstep::tokstep)

# Only this one needs Vulkan's headers, and links its loader.
find_package(Vulkan 1.3 QUIET)
if(Vulkan_FOUND)
  add_executable(vulkan_example vulkan.c)
  target_link_libraries(vulkan_example PRIVATE tokstep::tokstep Vulkan::Vulkan)
endif()

add_executable(decoder decoder/generate.c decoder/logits_file.c decoder/machine.c decoder/main.c
  decoder/model.c decoder/profile.c decoder/prompts.c decoder/source_gguf.c decoder/source_random.c
  decoder/step.c)
target_link_libraries(decoder PRIVATE tokstep::tokstep_static m)
set_target_properties(decoder PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
