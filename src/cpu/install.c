#include "cpu/backend.h"
#include "cpu/kernels.h"

void PER_ISA(install)(tks_kernels *kernels) {
    kernels->topk_workspace = PER_ISA(topk_workspace);
    kernels->topk = PER_ISA(topk);
    kernels->softmax_workspace = PER_ISA(softmax_workspace);
    kernels->softmax = PER_ISA(softmax);
    kernels->sample_workspace = PER_ISA(sample_workspace);
    kernels->sample = PER_ISA(sample);
    kernels->logprobs_workspace = PER_ISA(logprobs_workspace);
    kernels->logprobs = PER_ISA(logprobs);
    kernels->compare_workspace = PER_ISA(compare_workspace);
    kernels->compare = PER_ISA(compare);
    kernels->floor = PER_ISA(floor);
    kernels->quantize_q8_0 = PER_ISA(quantize_q8_0);
    kernels->matrix_bytes = PER_ISA(matrix_bytes);
    kernels->pack = PER_ISA(pack);
    kernels->embed = PER_ISA(embed);
    kernels->unpack = PER_ISA(unpack);
    kernels->matvec_workspace = PER_ISA(matvec_workspace);
    kernels->matvec = PER_ISA(matvec);
    kernels->route = PER_ISA(route);
    kernels->combine = PER_ISA(combine);
    kernels->experts_workspace = PER_ISA(experts_workspace);
    kernels->experts = PER_ISA(experts);
    kernels->attention_workspace = PER_ISA(attention_workspace);
    kernels->attention = PER_ISA(attention);
    kernels->attention_scores_workspace = PER_ISA(attention_workspace);
    kernels->attention_scores = PER_ISA(attention_scores);
    kernels->attention_apply_workspace = PER_ISA(attention_workspace);
    kernels->attention_apply = PER_ISA(attention_apply);
    kernels->attention_merge = PER_ISA(attention_merge);
    kernels->kv_append = PER_ISA(kv_append);
    kernels->rms_norm = PER_ISA(rms_norm);
    kernels->rope = PER_ISA(rope);
    kernels->has_dots = PER_ISA(has_dots)();
    kernels->prefers_one_stream = tks_cpu_prefers_one_stream();
}
