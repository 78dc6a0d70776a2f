#include "reference/backend.h"

typedef struct row_job {
    void (*compute)(const void *args, int64_t row);
    const void *args;
    int64_t rows, rows_per_task;
} row_job;

static void run_rows(void *opaque, int64_t task) {
    const row_job *job = opaque;
    const int64_t first = task * job->rows_per_task;
    for (int64_t row = first; row < first + job->rows_per_task && row < job->rows; row++)
        job->compute(job->args, row);
}

void tks_reference_rows(const tks_exec *exec, int64_t rows, int64_t width,
                        void (*compute)(const void *args, int64_t row), const void *args) {
    row_job job = {compute, args, rows, TKS_REFERENCE_TASK_ELEMENTS / width + 1};
    tks_parallel(exec->device, (rows - 1) / job.rows_per_task + 1, run_rows, &job);
}

static size_t no_topk_workspace(const tks_device *device, const tks_topk_args *args) { return 0; }

static size_t no_softmax_workspace(const tks_device *device, const tks_softmax_args *args) {
    return 0;
}

static size_t no_logprobs_workspace(const tks_device *device, const tks_logprobs_args *args) {
    return 0;
}

static size_t no_compare_workspace(const tks_device *device, const tks_compare_args *args) {
    return 0;
}

static size_t no_attention_workspace(const tks_device *device, const tks_attention_job *job) {
    return 0;
}

void tks_reference_install(tks_kernels *kernels) {
    *kernels = (tks_kernels){
        .topk_workspace = no_topk_workspace,
        .topk = tks_reference_topk,
        .topk_merge = tks_reference_topk_merge,
        .sample_workspace = tks_reference_sample_workspace,
        .sample = tks_reference_sample,
        .logprobs_workspace = no_logprobs_workspace,
        .logprobs = tks_reference_logprobs,
        .compare_workspace = no_compare_workspace,
        .compare = tks_reference_compare,
        .softmax_workspace = no_softmax_workspace,
        .softmax = tks_reference_softmax,
        .quantize = tks_reference_quantize,
        .dequantize = tks_reference_dequantize,
        .matrix_bytes = tks_reference_matrix_bytes,
        .pack = tks_reference_pack,
        .embed = tks_reference_embed,
        .unpack = tks_reference_unpack,
        .matvec_workspace = tks_reference_matvec_workspace,
        .matvec = tks_reference_matvec,
        .route = tks_reference_route,
        .combine = tks_reference_combine,
        .experts_workspace = tks_reference_experts_workspace,
        .experts = tks_reference_experts,
        .attention_workspace = no_attention_workspace,
        .attention = tks_reference_attention,
        .attention_scores_workspace = no_attention_workspace,
        .attention_scores = tks_reference_attention_scores,
        .attention_apply_workspace = no_attention_workspace,
        .attention_apply = tks_reference_attention_apply,
        .attention_merge = tks_reference_attention_merge,
        .kv_append = tks_reference_kv_append,
        .rms_norm = tks_reference_rms_norm,
        .rope = tks_reference_rope,
        .advance = tks_reference_advance,
        .floor = tks_reference_floor,
    };
}
