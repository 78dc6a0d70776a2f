target_sources(tokstep_commands PRIVATE
  arena.c chain.c ledger.c logits.c plan.c poser.c problem.c report.c runs.c subject.c trial.c
  verdict.c
  activations.c blocks.c exact.c matrix.c mixture.c packer.c
  expand.c quantize.c matvec.c matvec_cases.c matvec_oracle.c
  route.c route_cases.c route_oracle.c
  combine.c experts.c experts_cases.c experts_oracle.c
  compare.c logprobs.c softmax.c topk.c topk_merge.c
  sample.c sample_aims.c sample_inputs.c sample_oracle.c
  attention/operand.c attention/rig.c attention/record.c attention/storage.c
  attention/cases.c attention/inputs.c attention/oracle.c
  attention/roster.c attention/call.c attention/fill.c attention/judge.c attention/runs.c
  attention/append.c attention/merge.c attention/rope.c attention/advance.c norm.c)
find_package(Threads REQUIRED)
target_link_libraries(tokstep_commands PRIVATE Threads::Threads)
