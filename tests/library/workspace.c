/* Workspace sizes: that of a shape covers every smaller one, and top-k's is within its bound. */
#include <inttypes.h>

#include "check/blocks.h"
#include "check/plan.h"
#include "testing.h"

typedef enum use { TOPK, SOFTMAX, BIASES, HISTORY, LOGPROBS, COMPARE } use;
static const char *const use_names[] = {
    "topk", "softmax", "sample with k biases", "sample with a history of k", "logprobs", "compare"};
static use asked;

typedef struct shape {
    int64_t rows, width, k; /* k is 0 where there is none */
    tks_type type;
} shape;

static tks_status ask(shape of, size_t *bytes) {
    if (asked == TOPK) {
        const tks_topk_args topk = topk_args(NULL, of.type, of.rows, of.width, of.k);
        return tks_topk_workspace(on.device, &topk, bytes);
    }
    if (asked == SOFTMAX) {
        const tks_softmax_args softmax = softmax_args(NULL, NULL, of.type, of.rows, of.width);
        return tks_softmax_workspace(on.device, &softmax, bytes);
    }
    if (asked == LOGPROBS) {
        const tks_logprobs_args logprobs = logprobs_args(NULL, of.type, of.rows, of.width);
        return tks_logprobs_workspace(on.device, &logprobs, bytes);
    }
    if (asked == COMPARE) {
        const tks_compare_args compare = compare_args(NULL, NULL, of.type, of.rows, of.width);
        return tks_compare_workspace(on.device, &compare, bytes);
    }
    tks_sample_args sample = sample_args(NULL, of.type, of.rows, of.width);
    sample.bias_count = asked == BIASES ? of.k : 0;
    sample.history_capacity = asked == HISTORY ? of.k : 0;
    return tks_sample_workspace(on.device, &sample, bytes);
}

static size_t size_for(shape of) {
    size_t bytes = 0;
    must(ask(of, &bytes));
    return bytes;
}

static void expect_of(bool holds, const char *what, shape of) {
    if (holds) return;
    char text[200];
    snprintf(text, sizeof text,
             "%s for %s at %" PRId64 " x %" PRId64 ", k %" PRId64 ", %s: %zu bytes", what,
             use_names[asked], of.rows, of.width, of.k, tks_type_name(of.type), size_for(of));
    expect_true(false, text, __FILE__, __LINE__);
}

/* Each of a shape's neighbours is one rung down in one dimension. */
static void check_shape(shape of, shape below) {
    const size_t bytes = size_for(of);
    const size_t logits_bytes = (size_t)(of.rows * of.width) * tks_type_size(of.type);
    if (asked == TOPK) expect_of(bytes < logits_bytes / 8 + 65536, "a size within the bound", of);
    expect_of(bytes >= size_for((shape){below.rows, of.width, of.k, of.type}),
              "no less than for fewer rows", of);
    if (asked != TOPK || of.k <= below.width)
        expect_of(bytes >= size_for((shape){of.rows, below.width, of.k, of.type}),
                  "no less than for narrower rows", of);
    expect_of(bytes >= size_for((shape){of.rows, of.width, below.k, of.type}),
              "no less than for a smaller k", of);
}

static int64_t rung_below(const rung *rungs, int index) { return rungs[index - (index > 0)].size; }

static void check_ladders(int64_t max_width, int64_t k, int64_t smaller_k) {
    rung rows[MAX_RUNGS], widths[MAX_RUNGS];
    const int row_count = plan_ladder(rows, 1 << 17), width_count = plan_ladder(widths, max_width);
    for (int type = 0; type < COUNT_OF(all_types); type++)
        for (int i = 0; i < row_count; i++)
            for (int j = 0; j < width_count; j++)
                if (asked != TOPK || k <= widths[j].size)
                    check_shape(
                        (shape){rows[i].size, widths[j].size, k, all_types[type]},
                        (shape){rung_below(rows, i), rung_below(widths, j), .k = smaller_k});
}

/* Counters left dirty, as by a call that was cut short, are put right by a reset. */
static void reset(void) {
    enum { VOCAB = 1 << 20 };
    float *logits = random_logits(VOCAB, 3);
    logits[777777] = 9;
    tks_topk_args args = topk_args(device_values(logits, VOCAB, TKS_F32), TKS_F32, 1, VOCAB, 1);
    args.indices = device_zeros(sizeof(int32_t));
    tks_exec exec = on.exec;
    must(tks_topk_workspace(on.device, &args, &exec.workspace_bytes));
    exec.workspace_bytes += 16;
    exec.workspace = device_copy(logits, exec.workspace_bytes);
    EXPECT(tks_workspace_reset(&exec) == TKS_OK);
    EXPECT(device_value(exec.workspace, 3, TKS_F32) == 0);
    EXPECT(tks_topk(&exec, &args) == TKS_OK);
    int32_t best;
    device_read(&best, args.indices, sizeof best);
    EXPECT(best == 777777);
    free(logits);
}

/* So one workspace serves a batch whose settings change. */
static void sampling_ignores_settings(void) {
    tks_sample_args args = sample_args(NULL, TKS_F32, 1, 151936);
    for (; args.rows < 10000; args.rows *= 3) {
        args.history_capacity = args.rows % 2000;
        tks_sample_args changed = args;
        changed.type = TKS_BF16;
        changed.top_k = 50;
        changed.top_p = changed.min_p = 0.5f;
        changed.temperature = 0;
        changed.repetition_penalty = 2;
        changed.history_type = TKS_I64;
        changed.mask = device_zeros(sizeof *changed.mask);
        size_t plain_bytes, changed_bytes;
        must(tks_sample_workspace(on.device, &args, &plain_bytes));
        must(tks_sample_workspace(on.device, &changed, &changed_bytes));
        EXPECT(plain_bytes == changed_bytes);
    }
}

typedef struct layer_shape {
    int64_t tokens, k, width, expert_width;
} layer_shape;

static size_t size_for_layer(layer_shape of) {
    tks_experts_args args = experts_args(NULL, NULL, NULL, of.tokens, of.k);
    args.width = of.width, args.expert_width = of.expert_width;
    size_t bytes;
    must(tks_experts_workspace(on.device, &args, &bytes));
    return bytes;
}

static void layers_grow_up_to_a_pass(void) {
    random_state random = {5};
    for (int turn = 0; turn < 64; turn++) {
        const layer_shape of = {random_size(&random, TKS_EXPERTS_PASS_TOKENS),
                                random_size(&random, TKS_ROUTE_MAX_K), random_size(&random, 20000),
                                random_size(&random, 20000)};
        layer_shape other;
        int64_t *const sizes[] = {&other.tokens, &other.k, &other.width, &other.expert_width};
        for (int i = 0; i < COUNT_OF(sizes); i++) {
            other = of;
            for (size_t above = size_for_layer(of); *sizes[i] > 1;) {
                *sizes[i] -= 1 + *sizes[i] / 64;
                const size_t bytes = size_for_layer(other);
                EXPECT(bytes <= above);
                above = bytes;
            }
        }
        other = of, other.tokens = TKS_EXPERTS_PASS_TOKENS;
        const size_t whole_pass = size_for_layer(other);
        for (other.tokens++; other.tokens <= TKS_MAX_ROWS; other.tokens *= 40)
            EXPECT(size_for_layer(other) == whole_pass);
    }
}

/* A size that was asked before any weights existed serves a layer of any types, path and rows. */
static void early_size_covers_layers(void) {
    enum { WIDTH = 512, EXPERT_WIDTH = 256 };
    void *zeros = must_allocate(2 * WIDTH * WIDTH, sizeof(float));
    for (int turn = 0; turn < 8; turn++) {
        const int64_t experts = 1 + turn % 2, rows = turn % 4 < 2 ? 24 : WIDTH + 24;
        const tks_weights *up =
            device_stack(zeros, weight_type(3 * turn), experts, EXPERT_WIDTH, WIDTH);
        const tks_weights *down =
            device_stack(zeros, weight_type(5 * turn), experts, rows, EXPERT_WIDTH);
        for (int64_t tokens = 1; tokens < 2000; tokens = 3 * tokens + 2) {
            tks_experts_args args = experts_args(up, up, down, tokens, 1 + 4 * turn);
            args.activation = turn % 3 ? TKS_ACTIVATION_Q8_0 : TKS_ACTIVATION_FLOAT;
            size_t bytes;
            must(tks_experts_workspace(on.device, &args, &bytes));
            const layer_shape early = {tokens, args.k, rows > WIDTH ? rows : WIDTH, EXPERT_WIDTH};
            EXPECT(bytes <= size_for_layer(early));
        }
    }
    free(zeros);
}

bool test_workspace(void) {
    asked = TOPK;
    rung ks[MAX_RUNGS];
    for (int i = 0, count = plan_ladder(ks, TKS_TOPK_MAX_K); i < count; i++)
        check_ladders(TKS_MAX_VOCAB, ks[i].size, rung_below(ks, i));
    check_shape((shape){TKS_MAX_ROWS, TKS_MAX_VOCAB, TKS_TOPK_MAX_K, TKS_F32},
                (shape){1 << 17, 1 << 21, .k = 1});
    asked = SOFTMAX;
    check_ladders(TKS_SOFTMAX_MAX_WIDTH / 16, 0, 0);
    check_shape((shape){1 << 20, TKS_SOFTMAX_MAX_WIDTH, 0, TKS_F32},
                (shape){1 << 17, 1 << 26, .k = 0});
    for (asked = BIASES; asked <= COMPARE; asked++) {
        if ((asked == LOGPROBS && !HAS(logprobs)) || (asked == COMPARE && !HAS(compare))) continue;
        const int64_t longest = asked <= HISTORY ? TKS_SAMPLE_MAX_HISTORY : 0;
        for (int64_t k = 0; k <= longest; k = 4 * k + 1) check_ladders(TKS_MAX_VOCAB, k, k / 4);
        check_shape((shape){TKS_MAX_ROWS, TKS_MAX_VOCAB, longest, TKS_F32},
                    (shape){1 << 17, 1 << 21, .k = longest / 4});
    }
    sampling_ignores_settings();
    if (HAS(experts)) layers_grow_up_to_a_pass();
    if (HAS(experts)) early_size_covers_layers();
    reset();
    return true;
}
