target_sources(tokstep_commands PRIVATE
  cases.c data.c rotation.c timer.c
  softmax.c topk.c)
