target_sources(tokstep_commands PRIVATE
  cases.c data.c model.c rotation.c timer.c unsupported.c verify.c
  compare.c logprobs.c sample.c softmax.c topk.c topk_merge.c
  expand.c matvec.c pack.c quantize.c
  experts.c route.c
  attention.c attention_calls.c attention_merge.c attention_oracle.c caches.c kv_append.c
  advance.c norm.c rope.c)
