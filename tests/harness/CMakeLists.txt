# `check` and `bench`: that they pass sound kernels, and that they catch broken ones.
foreach(device IN LISTS TOKSTEP_TEST_DEVICES)
  tokstep_add_test(harness.check.${device} sh ${CMAKE_CURRENT_SOURCE_DIR}/passes.sh
    $<TARGET_FILE:tokstep_cli> ${device})
endforeach()
tokstep_add_test(harness.usage sh ${CMAKE_CURRENT_SOURCE_DIR}/usage.sh $<TARGET_FILE:tokstep_cli>)

include(CheckLinkerFlag)
check_linker_flag(C LINKER:--wrap=tks_topk TOKSTEP_LINKER_WRAPS)
if(NOT TOKSTEP_LINKER_WRAPS)
  return()
endif()

# The real commands, with the linker steering their calls through a pretend GPU that can misbehave.
add_executable(tokstep_faulty ${PROJECT_SOURCE_DIR}/cli/main.c faults.c pretend_gpu.c)
target_link_libraries(tokstep_faulty PRIVATE tokstep_commands)
foreach(function topk topk_workspace softmax floor stream_create synchronize
    graph_begin graph_end graph_launch graph_time graph_destroy)
  target_link_options(tokstep_faulty PRIVATE LINKER:--wrap=tks_${function})
endforeach()

function(tokstep_catches operation fault reason)
  tokstep_add_test(harness.catches.${fault} sh ${CMAKE_CURRENT_SOURCE_DIR}/catches.sh
    $<TARGET_FILE:tokstep_faulty> ${operation} ${fault} ${reason})
endfunction()
tokstep_catches(topk ties_go_up "indices of row")
tokstep_catches(topk skips_last_logit "of row")
tokstep_catches(topk reads_past_row "of row")
tokstep_catches(topk forgets_lse "lse of row")
tokstep_catches(topk inexact_probs "probs of row.*budget 1e-05")
tokstep_catches(topk bits_follow_batch "not the same bits")
tokstep_catches(topk bits_follow_threads "not the same bits")
tokstep_catches(topk dirty_counter "a counter was not left zero")
tokstep_catches(topk overruns_workspace "guard byte.*the workspace")
tokstep_catches(topk writes_input "an input was written")
tokstep_catches(topk does_not_wait "with no waits")
tokstep_catches(topk graph_runs_once "as a graph.*of row")
tokstep_catches(topk refuses "unsupported")
tokstep_catches(softmax two_ulps "output of row.*budget 1 ")
tokstep_catches(softmax leaky_mask "is masked")
tokstep_catches(softmax ignores_lengths "lengths")
tokstep_catches(softmax writes_past_row "guard byte")
tokstep_catches(softmax bits_follow_address "not the same bits")
tokstep_add_test(harness.pretend_gpu sh ${CMAKE_CURRENT_SOURCE_DIR}/pretend_gpu.sh
  $<TARGET_FILE:tokstep_faulty>)
