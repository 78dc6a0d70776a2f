# What only Vulkan has. The tests that run on every device are in the other folders.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
function(tokstep_add_vulkan_test name)
  tokstep_add_device_test(vulkan.${name} vulkan ${ARGN})
endfunction()

tokstep_add_test(vulkan.required sh ${here}/required.sh $<TARGET_FILE:tokstep_cli>)
# One strip of TQ1_0 comes nearest to the limit on packed size, and is not in the quick check.
tokstep_add_vulkan_test(smallest_packing $<TARGET_FILE:tokstep_cli> check unpack --case 10 --device vulkan)
tokstep_add_vulkan_test(examples sh ${here}/examples.sh $<TARGET_FILE_DIR:topk_example>)
if(TOKSTEP_TEST_INTERPRETER)
  set(python env TOKSTEP=$<TARGET_FILE:tokstep_cli> TOKSTEP_TEST_DEVICE=vulkan
    TOKSTEP_MATVEC_EXAMPLE=$<TARGET_FILE:matvec_example>
    TOKSTEP_ATTENTION_EXAMPLE=$<TARGET_FILE:attention_example> python3 -B)
  tokstep_add_vulkan_test(commands ${python} ${here}/test_commands.py Check Bench Files)
  tokstep_add_vulkan_test(slow_commands --slow ${python} ${here}/test_commands.py Slow)
  foreach(name attention_example matvec_example)
    tokstep_add_vulkan_test(${name} --slow ${python} ${here}/../files/test_${name}.py)
  endforeach()
endif()

# The real programs, with the linker making the Vulkan device the best one, software or not.
if(TOKSTEP_LINKER_WRAPS AND TOKSTEP_WITH_VULKAN)
  add_executable(tokstep_vulkan_first ${PROJECT_SOURCE_DIR}/cli/main.c listed_first.c)
  target_link_libraries(tokstep_vulkan_first PRIVATE tokstep_commands)
  get_target_property(sources decoder SOURCES)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/examples/)
  add_executable(decoder_vulkan_first ${sources} listed_first.c)
  target_compile_options(decoder_vulkan_first PRIVATE -O1)
  target_link_libraries(decoder_vulkan_first PRIVATE tokstep_static m)
  foreach(program tokstep decoder)
    target_link_options(${program}_vulkan_first PRIVATE LINKER:--wrap=tks_device_list)
  endforeach()
  tokstep_add_vulkan_test(best_device sh ${here}/best_device.sh
    $<TARGET_FILE:tokstep_vulkan_first> $<TARGET_FILE:decoder_vulkan_first>)
endif()

# These create a device of their own, so they link the loader.
find_package(Vulkan 1.3 QUIET)
if(NOT TOKSTEP_WITH_VULKAN OR NOT Vulkan_FOUND)
  tokstep_add_vulkan_test(adoption sh -c
    "echo skipped: no loader to link && test \"\${TOKSTEP_REQUIRE_VULKAN:-0}\" = 0 && exit 77")
  return()
endif()
add_executable(adoption_tests adoption.c own_device.c)
target_link_libraries(adoption_tests PRIVATE library_testing Vulkan::Vulkan)
foreach(name missing_features lost_submit foreign_stream shortest_struct command_buffer
    without_dot_product without_size_control)
  tokstep_add_vulkan_test(${name} $<TARGET_FILE:adoption_tests> ${name})
endforeach()
tokstep_add_vulkan_test(layers_stop_a_test sh ${here}/layers_stop_a_test.sh $<TARGET_FILE:adoption_tests>)
tokstep_add_vulkan_test(own_device_example sh ${here}/own_device_example.sh
  $<TARGET_FILE:vulkan_example>)
