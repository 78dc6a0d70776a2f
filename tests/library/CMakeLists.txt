add_library(library_testing OBJECT arguments.c testing.c)
target_include_directories(library_testing PUBLIC .)
target_link_libraries(library_testing PUBLIC tokstep_commands)
target_compile_options(library_testing PUBLIC -O1) # the tests' time is spent in the library

# One program, linked statically, so that it can be copied to a machine with a GPU and run there:
#
#     library_tests DEVICE [SUITE...]
add_executable(library_tests
  attention_arguments.c main.c
  attention.c attention_pages.c attention_parts.c attention_refusals.c attention_structs.c
  attention_workspace.c cases.c contexts.c convert.c devices.c draws.c expert_pages.c
  expert_refusals.c experts.c huge.c huge_attention.c huge_products.c kv_append.c
  layer_pages.c layer_refusals.c layer_structs.c older_structs.c
  pages.c product_refusals.c products.c refusals.c routing.c runtime.c sampling.c
  sampling_refusals.c scores.c serving.c shards.c structs.c threads.c types.c
  unsupported.c workspace.c)
target_include_directories(library_tests PRIVATE ${PROJECT_SOURCE_DIR}/src) # for a device's table
find_package(Threads REQUIRED)
target_link_libraries(library_tests PRIVATE library_testing Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(library_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# These need few pipelines, each of which takes a software driver up to a second to compile.
set(quick_on_vulkan kv_append refusals runtime threads unsupported workspace)

foreach(device IN LISTS TOKSTEP_TEST_DEVICES)
  set(suites attention attention_parts attention_workspace cases draws experts kv_append products
    refusals routing runtime sampling scores serving shards structs threads unsupported workspace
    huge_topk huge_strides huge_sampling huge_tokens huge_experts huge_attention)
  if(device MATCHES ^cpu)
    list(APPEND suites pages)
  elseif(device STREQUAL vulkan)
    list(REMOVE_ITEM suites experts scores shards) # it lacks their operations
  else()
    list(APPEND suites contexts)
  endif()
  if(NOT device STREQUAL cpu:reference) # it would take a minute
    list(APPEND suites huge_softmax)
    if(NOT TOKSTEP_SANITIZE)
      list(APPEND suites huge_weights)
    endif()
  endif()
  foreach(suite IN LISTS suites)
    set(slow)
    if(device STREQUAL vulkan AND NOT suite IN_LIST quick_on_vulkan)
      set(slow --slow)
    endif()
    tokstep_add_device_test(library.${suite}.${device} ${device} ${slow}
      $<TARGET_FILE:library_tests> ${device} ${suite})
    if(suite MATCHES ^huge)
      set_tests_properties(library.${suite}.${device} PROPERTIES RESOURCE_LOCK memory)
    endif()
  endforeach()
endforeach()
foreach(suite convert devices types)
  tokstep_add_test(library.${suite} $<TARGET_FILE:library_tests> cpu ${suite})
endforeach()

tokstep_add_test(library.without_vulkan_driver $<TARGET_FILE:library_tests> cpu without_driver)

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(include ${PROJECT_SOURCE_DIR}/include)
tokstep_add_test(library.headers.c sh ${here}/headers.sh ${include} ${CMAKE_C_COMPILER} c c11)
tokstep_add_test(library.headers.c++ sh ${here}/headers.sh ${include} c++ c++ c++17)
if(TOKSTEP_SANITIZE OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return() # sanitizers add symbols of their own, and a runtime that the examples do not link
endif()
tokstep_add_test(library.exports sh ${here}/exports.sh ${include}
  $<TARGET_FILE:tokstep> $<TARGET_FILE:tokstep_static>)
set(ways embedded)
if(TOKSTEP_INSTALL)
  list(APPEND ways cmake pkg-config)
endif()
foreach(way IN LISTS ways)
  tokstep_add_test(library.example.${way} sh ${here}/example.sh ${way}
    ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${CMAKE_COMMAND} ${CMAKE_C_COMPILER})
  set_tests_properties(library.example.${way} PROPERTIES RESOURCE_LOCK install_manifest)
endforeach()
