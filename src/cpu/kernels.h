/* The entry points that each instruction set's compilation defines. */
#ifndef TKS_CPU_KERNELS_H
#define TKS_CPU_KERNELS_H

#include "core/device.h"
#include "cpu/simd.h"

size_t PER_ISA(topk_workspace)(const tks_device *device, const tks_topk_args *args);
tks_status PER_ISA(topk)(const tks_exec *exec, const tks_topk_args *args);
size_t PER_ISA(softmax_workspace)(const tks_device *device, const tks_softmax_args *args);
tks_status PER_ISA(softmax)(const tks_exec *exec, const tks_softmax_args *args);
size_t PER_ISA(sample_workspace)(const tks_device *device, const tks_sample_args *args);
tks_status PER_ISA(sample)(const tks_exec *exec, const tks_sample_args *args);
size_t PER_ISA(logprobs_workspace)(const tks_device *device, const tks_logprobs_args *args);
tks_status PER_ISA(logprobs)(const tks_exec *exec, const tks_logprobs_args *args);
size_t PER_ISA(compare_workspace)(const tks_device *device, const tks_compare_args *args);
tks_status PER_ISA(compare)(const tks_exec *exec, const tks_compare_args *args);
tks_status PER_ISA(quantize_q8_0)(const tks_exec *exec, const tks_quantize_args *args);
void PER_ISA(quantize_row)(tks_type type, const void *input, int64_t groups, uint8_t *blocks);
size_t PER_ISA(matrix_bytes)(const tks_weights *weights);
tks_status PER_ISA(pack)(const tks_exec *exec, const tks_weights *weights,
                         const tks_weights_args *source);
tks_status PER_ISA(embed)(const tks_exec *exec, const tks_embed_args *args);
tks_status PER_ISA(unpack)(const tks_exec *exec, const tks_unpack_args *args);
size_t PER_ISA(matvec_workspace)(const tks_device *device, const tks_matvec_args *args);
tks_status PER_ISA(matvec)(const tks_exec *exec, const tks_matvec_args *args);
tks_status PER_ISA(route)(const tks_exec *exec, const tks_route_args *args);
tks_status PER_ISA(combine)(const tks_exec *exec, const tks_combine_args *args);
size_t PER_ISA(experts_workspace)(const tks_device *device, const tks_experts_args *args);
tks_status PER_ISA(experts)(const tks_exec *exec, const tks_experts_args *args);
size_t PER_ISA(attention_workspace)(const tks_device *device, const tks_attention_job *job);
tks_status PER_ISA(attention)(const tks_exec *exec, const tks_attention_job *job);
tks_status PER_ISA(attention_scores)(const tks_exec *exec, const tks_attention_job *job);
tks_status PER_ISA(attention_apply)(const tks_exec *exec, const tks_attention_job *job);
tks_status PER_ISA(attention_merge)(const tks_exec *exec, const tks_attention_merge_args *args);
tks_status PER_ISA(kv_append)(const tks_exec *exec, const tks_append_job *job);
tks_status PER_ISA(rms_norm)(const tks_exec *exec, const tks_rms_norm_args *args);
tks_status PER_ISA(rope)(const tks_exec *exec, const tks_rope_job *job);
tks_status PER_ISA(floor)(const tks_exec *exec, const tks_floor_args *args);

/* Converts floats to a float type or Q8_0: one row, or all of a token's keys or values. */
void PER_ISA(write_row)(tks_type type, void *row, tks_type input_type, const void *input,
                        int64_t width);
void PER_ISA(write_heads)(const tks_kv *cache, const tks_kv_side *side, tks_kv_place place,
                          const tks_heads *from, int64_t token);

#endif
