# A test that needs something absent, such as a GPU, exits with this status and counts as skipped.
set(TOKSTEP_SKIP_STATUS 77)
set(TOKSTEP_TEST_DEVICES cpu:reference cpu:avx2 cpu:avx512 cuda vulkan)
if(TOKSTEP_TARGETS_AARCH64)
  set(TOKSTEP_TEST_DEVICES cpu:reference cpu:neon cuda vulkan)
endif()

# Tests run side by side, where OpenMP's spinning threads would starve each other.
function(tokstep_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
    SKIP_RETURN_CODE ${TOKSTEP_SKIP_STATUS} ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

# On Vulkan, the test runs under the validation layers, and its command may follow --slow.
function(tokstep_add_device_test name device)
  set(front)
  if(device STREQUAL vulkan)
    set(front sh ${PROJECT_SOURCE_DIR}/tests/vulkan/validated.sh $<TARGET_FILE:tokstep_cli>)
  endif()
  tokstep_add_test(${name} ${front} ${ARGN})
endfunction()

if(TOKSTEP_SANITIZE)
  set(is_program $<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>)
  foreach(library tokstep tokstep_static)
    target_sources(${library} INTERFACE
      $<BUILD_INTERFACE:$<${is_program}:${CMAKE_CURRENT_SOURCE_DIR}/never_unload.c>>)
  endforeach()
endif()

add_subdirectory(files)
add_subdirectory(harness)
add_subdirectory(library)
add_subdirectory(vulkan)
