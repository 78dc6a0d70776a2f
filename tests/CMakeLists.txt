# A test that needs something absent, such as a GPU, exits with this status and counts as skipped.
set(TOKSTEP_SKIP_STATUS 77)
set(TOKSTEP_TEST_DEVICES cpu:reference cpu:avx2 cpu:avx512 cuda)

# Tests run side by side, where OpenMP's spinning threads would starve each other.
function(tokstep_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
    SKIP_RETURN_CODE ${TOKSTEP_SKIP_STATUS} ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

add_subdirectory(files)
add_subdirectory(harness)
add_subdirectory(library)
