foreach(name fortran gguf_interface number)
  add_executable(test_formats_${name} test_${name}.c)
  target_link_libraries(test_formats_${name} PRIVATE tokstep_formats)
  add_test(NAME files/${name} COMMAND test_formats_${name})
endforeach()

# The rest drive the program, with Python's standard library alone.
find_program(TOKSTEP_TEST_INTERPRETER python3)
set(environment TOKSTEP=$<TARGET_FILE:tokstep_cli> TOKSTEP_SANITIZED=$<BOOL:${TOKSTEP_SANITIZE}>
  TOKSTEP_MATVEC_EXAMPLE=$<TARGET_FILE:matvec_example>
  TOKSTEP_EXPERTS_EXAMPLE=$<TARGET_FILE:experts_example>
  TOKSTEP_ATTENTION_EXAMPLE=$<TARGET_FILE:attention_example>)
foreach(name attention_example compare demo experts_example gguf ids inspect labels large
    matvec_example npy options output route safetensors sample text)
  if(TOKSTEP_TEST_INTERPRETER)
    add_test(NAME files/${name} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  else()
    add_test(NAME files/${name} COMMAND sh -c "echo needs python3; exit ${TOKSTEP_SKIP_STATUS}")
  endif()
  set_tests_properties(files/${name} PROPERTIES SKIP_RETURN_CODE ${TOKSTEP_SKIP_STATUS}
    ENVIRONMENT "${environment}")
endforeach()

option(TOKSTEP_FUZZ "Build the file readers' libFuzzer targets; needs clang" OFF)
if(TOKSTEP_FUZZ)
  add_subdirectory(../fuzz ../fuzz)
endif()
