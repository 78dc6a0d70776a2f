target_sources(tokstep_commands PRIVATE
  arena.c chain.c ledger.c logits.c plan.c problem.c runs.c subject.c verdict.c
  softmax.c topk.c)
