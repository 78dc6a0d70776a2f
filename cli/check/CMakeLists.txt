target_sources(tokstep_commands PRIVATE
  arena.c chain.c ledger.c logits.c plan.c poser.c problem.c runs.c subject.c verdict.c
  softmax.c topk.c)
find_package(Threads REQUIRED)
target_link_libraries(tokstep_commands PRIVATE Threads::Threads)
