/* The reference: each operation's definition in plain C with double sums. It is the oracle for
 * `tokstep check`, and the fallback on a processor with no tuned code. */
#ifndef TKS_REFERENCE_BACKEND_H
#define TKS_REFERENCE_BACKEND_H

#include "core/blocks.h"
#include "core/device.h"

void tks_reference_install(tks_kernels *kernels);

tks_status tks_reference_topk(const tks_exec *exec, const tks_topk_args *args);
tks_status tks_reference_topk_merge(const tks_exec *exec, const tks_topk_merge_args *args);
size_t tks_reference_sample_workspace(const tks_device *device, const tks_sample_args *args);
tks_status tks_reference_sample(const tks_exec *exec, const tks_sample_args *args);
tks_status tks_reference_logprobs(const tks_exec *exec, const tks_logprobs_args *args);
tks_status tks_reference_compare(const tks_exec *exec, const tks_compare_args *args);
tks_status tks_reference_softmax(const tks_exec *exec, const tks_softmax_args *args);
tks_status tks_reference_quantize(const tks_exec *exec, const tks_quantize_args *args);
tks_status tks_reference_dequantize(const tks_exec *exec, const tks_dequantize_args *args);
size_t tks_reference_matrix_bytes(const tks_weights *weights);
tks_status tks_reference_pack(const tks_exec *exec, const tks_weights *weights,
                              const tks_weights_args *source);
tks_status tks_reference_embed(const tks_exec *exec, const tks_embed_args *args);
tks_status tks_reference_unpack(const tks_exec *exec, const tks_unpack_args *args);
size_t tks_reference_matvec_workspace(const tks_device *device, const tks_matvec_args *args);
tks_status tks_reference_matvec(const tks_exec *exec, const tks_matvec_args *args);
tks_status tks_reference_route(const tks_exec *exec, const tks_route_args *args);
tks_status tks_reference_combine(const tks_exec *exec, const tks_combine_args *args);
size_t tks_reference_experts_workspace(const tks_device *device, const tks_experts_args *args);
tks_status tks_reference_experts(const tks_exec *exec, const tks_experts_args *args);
tks_status tks_reference_attention(const tks_exec *exec, const tks_attention_job *job);
tks_status tks_reference_attention_scores(const tks_exec *exec, const tks_attention_job *job);
tks_status tks_reference_attention_apply(const tks_exec *exec, const tks_attention_job *job);
tks_status tks_reference_attention_merge(const tks_exec *exec,
                                         const tks_attention_merge_args *args);
tks_status tks_reference_kv_append(const tks_exec *exec, const tks_append_job *job);
tks_status tks_reference_rms_norm(const tks_exec *exec, const tks_rms_norm_args *args);
tks_status tks_reference_rope(const tks_exec *exec, const tks_rope_job *job);
tks_status tks_reference_advance(const tks_exec *exec, const tks_advance_args *args);
tks_status tks_reference_floor(const tks_exec *exec, const tks_floor_args *args);

/* Writes all of a row's results but the indices, given its k best logits. */
struct distribution;
void tks_reference_topk_results(const tks_topk_args *args, int64_t row,
                                const struct distribution *whole, const float *values);

/* Makes one block of a type that can be quantized to, from elements of a float type. */
void tks_reference_quantize_block(tks_type type, const void *input, tks_type input_type,
                                  uint8_t *block);

/* Converts floats to a float type or Q8_0: one row, or all of a token's keys or values. */
void tks_reference_write_row(tks_type type, void *row, tks_type input_type, const void *input,
                             int64_t width);
void tks_reference_write_heads(const tks_kv *cache, const tks_kv_side *side, tks_kv_place place,
                               const tks_heads *from, int64_t token);

/* NaN if the squares are not finite. */
double tks_reference_inverse_rms(double squares, int64_t width, float epsilon);

/* Writes one row's weights, times `scale`. */
void tks_reference_expand(const tks_source *source, int64_t width, int64_t row, float scale,
                          tks_type output_type, void *output);

/* One matrix of weights that tks_reference_pack filled. */
tks_source tks_reference_matrix(const tks_weights *weights, int64_t expert);

double tks_reference_open_gate(tks_gate_function function, double g);

/* Less work than this is not worth a thread. */
enum { TKS_REFERENCE_TASK_ELEMENTS = 1 << 16 };

/* Calls compute(args, row) for every row, on several threads if there is enough work. */
void tks_reference_rows(const tks_exec *exec, int64_t rows, int64_t width,
                        void (*compute)(const void *args, int64_t row), const void *args);

#endif
