/* Every way in which an operation refuses a call: the status, the message, and nothing written. */
#include "refusals.h"

enum { BYTES = 1024, PATTERN = 0x3c };

char *memory;

static tks_topk_args good_topk(void) {
    tks_topk_args args = topk_args(memory, TKS_F32, ROWS, WIDTH, K);
    args.indices = (int32_t *)(memory + 256);
    args.probs = (float *)(memory + 512);
    return args;
}

static tks_softmax_args good_softmax(void) {
    return softmax_args(memory, memory + 256, TKS_F32, ROWS, WIDTH);
}

static tks_floor_args good_floor(void) {
    return (tks_floor_args){sizeof(tks_floor_args), memory, memory + 256, 64};
}

void restore_memory(void) {
    unsigned char pattern[BYTES];
    memset(pattern, PATTERN, sizeof pattern);
    device_write(memory, pattern, sizeof pattern);
}

bool is_untouched(void) {
    unsigned char now[BYTES];
    device_read(now, memory, sizeof now);
    for (int i = 0; i < BYTES; i++)
        if (now[i] != PATTERN) return false;
    return true;
}

static void topk_refusals(void) {
    BAD_CALLS(topk);
    BAD_SHAPE(topk, args.type = 2, "type is 2, but must be TKS_F32");
    BAD_SHAPE(topk, args.rows = -1, "rows is -1, but must be from 0 to 2147483647");
    BAD_SHAPE(topk, args.rows = TKS_MAX_ROWS + 1, "rows is 2147483648");
    BAD_SHAPE(topk, args.vocab = 0, "vocab is 0, but must be from 1 to 4194304");
    BAD_SHAPE(topk, args.vocab = TKS_MAX_VOCAB + 1, "vocab is 4194305");
    BAD_SHAPE(topk, args.k = 0, "k is 0, but must be from 1 to 2048");
    BAD_SHAPE(topk, args.rows = args.k = 0, "k is 0");
    BAD_SHAPE(topk, args.k = WIDTH + 1, "k is 9, but vocab is only 8");
    BAD_SHAPE(topk, args.k = args.vocab = 2049, "k is 2049, but must be from 1 to 2048");
    BAD_SHAPE(topk, args.log = 2, "log is 2");
    BAD_SHAPE(topk, args.renormalize = -1, "renormalize is -1");
    BAD_SHAPE(topk, args.logits_stride = INT64_MAX, "logits_stride is 9223372036854775807");
    BAD_SHAPE(topk, args.logits_stride = -INT64_MAX, "logits_stride is -9223372036854775807");
    INVALID(topk, args.logits = NULL, "logits is null");
    INVALID(topk, args.indices = NULL, "indices is null");
    INVALID(topk, args.logits = odd_address(), "must be aligned to 4 bytes");
    INVALID(topk, (args.logits = memory + 1, args.type = TKS_F16), "must be aligned to 2 bytes");
    INVALID(topk, args.indices = odd_address(), "indices is 0x");
    INVALID(topk, args.probs = odd_address(), "probs is 0x");
    INVALID(topk, args.temperatures = odd_address(), "temperatures is 0x");
    INVALID(topk, args.lse = odd_address(), "lse is 0x");
    INVALID(topk, args.values = odd_address(), "values is 0x");
    INVALID(topk, args.row_max = odd_address(), "row_max is 0x");
    INVALID(topk, args.row_sum = odd_address(), "row_sum is 0x");
}

static void softmax_refusals(void) {
    BAD_CALLS(softmax);
    BAD_SHAPE(softmax, args.type = -1, "type is -1");
    BAD_SHAPE(softmax, args.rows = -1, "rows is -1");
    BAD_SHAPE(softmax, args.width = 0, "width is 0, but must be from 1 to 1073741824");
    BAD_SHAPE(softmax, args.width = TKS_SOFTMAX_MAX_WIDTH + 1, "width is 1073741825");
    BAD_SHAPE(softmax, args.log = 2, "log is 2");
    BAD_SHAPE(softmax, args.reserved = 1, "reserved is 1");
    BAD_SHAPE(softmax, args.input_stride = INT64_MAX, "input_stride is 9223372036854775807");
    BAD_SHAPE(softmax, args.output_stride = INT64_MAX, "output_stride is 9223372036854775807");
    BAD_SHAPE(softmax, args.output_stride = 0, "output_stride is 0, so rows of width 8 would");
    BAD_SHAPE(softmax, args.output_stride = -7, "output_stride is -7");
    INVALID(softmax, args.input = NULL, "input is null");
    INVALID(softmax, args.output = NULL, "output is null");
    INVALID(softmax, args.input = odd_address(), "input is 0x");
    INVALID(softmax, args.output = odd_address(), "output is 0x");
    INVALID(softmax, args.temperatures = odd_address(), "temperatures is 0x");
    INVALID(softmax, args.lengths = odd_address(), "lengths is 0x");
    INVALID(softmax, (args.output = memory, args.output_stride = 9), "output is input, but");
    INVALID(softmax, args.output = memory + 60, "output overlaps input, 60 bytes away");
    INVALID(softmax, args.input = memory + 260, "output overlaps input, 4 bytes away");
    INVALID(softmax, (args.input_stride = args.output_stride = 16, args.output = memory + 64),
            "output overlaps input, 64 bytes away");
    INVALID(softmax, (args.input_stride = 0, args.input = memory + 288),
            "output overlaps input, 32 bytes away");
}

static void temperature_refusals(void) {
    const float invalid[] = {0,
                             -1,
                             NAN,
                             INFINITY,
                             nextafterf(TKS_MIN_TEMPERATURE, 0),
                             nextafterf(TKS_MAX_TEMPERATURE, INFINITY)};
    for (int i = 0; i < COUNT_OF(invalid); i++) {
        BAD_SHAPE(topk, args.temperature = invalid[i], "but must be positive, from");
        BAD_SHAPE(softmax, args.temperature = invalid[i], "but must be positive, from");
    }
}

static void floor_refusals(void) {
    BAD_CALLS(floor);
    BAD_SHAPE(floor, args.bytes = -16, "bytes is -16");
    BAD_SHAPE(floor, args.bytes = 24, "bytes is 24, but must be a multiple of 16");
    INVALID(floor, args.input = NULL, "input is null");
    INVALID(floor, args.input = memory + 8, "must be aligned to 16 bytes");
    INVALID(floor, args.output = memory + 264, "output is 0x");
    INVALID(floor, (args.bytes = 32, args.output = memory + 16),
            "output overlaps input, 16 bytes away");
}

/* One very long row is what needs a workspace, if anything does. It is refused before it is read.
 */
static void workspace_refusals(void) {
    tks_topk_args wide = topk_args(NULL, TKS_F32, 1, TKS_MAX_VOCAB, K);
    size_t needed;
    must(tks_topk_workspace(on.device, &wide, &needed));
    if (needed > 0) {
#define WIDE(change) (args.rows = 1, args.vocab = wide.vocab, exec.workspace_bytes = needed, change)
        REFUSES(topk, WIDE(exec.workspace_bytes--), TKS_WORKSPACE_TOO_SMALL, "this call needs");
        INVALID(topk, WIDE(exec.workspace = NULL), "exec.workspace is null");
        INVALID(topk, WIDE(exec.workspace = memory + 8), "must be aligned to 16 bytes");
    }
    const tks_softmax_args vector = softmax_args(memory, memory, TKS_F32, 1, 1 << 26);
    must(tks_softmax_workspace(on.device, &vector, &needed));
    if (needed > 0)
        REFUSES(softmax, (args = vector, exec.workspace_bytes = needed - 1),
                TKS_WORKSPACE_TOO_SMALL, "this call needs");
}

static void zero_rows(void) {
    tks_exec exec = on.exec;
    exec.workspace = NULL;
    exec.workspace_bytes = 0;
    tks_topk_args topk = good_topk();
    tks_softmax_args softmax = good_softmax();
    tks_floor_args copy = good_floor();
    topk.rows = softmax.rows = copy.bytes = 0;
    for (int with_pointers = 1; with_pointers >= 0; with_pointers--) {
        EXPECT(tks_topk(&exec, &topk) == TKS_OK && tks_softmax(&exec, &softmax) == TKS_OK);
        EXPECT(tks_floor(&exec, &copy) == TKS_OK && is_untouched());
        topk.logits = softmax.input = copy.input = NULL;
    }
    size_t bytes = 1;
    EXPECT(tks_topk_workspace(on.device, &topk, &bytes) == TKS_OK && bytes == 0);
}

bool test_refusals(void) {
    memory = device_zeros(BYTES);
    restore_memory();
    /* The calls that are changed above do succeed unchanged, and do write. */
    const tks_topk_args topk = good_topk();
    const tks_softmax_args softmax = good_softmax();
    RUN(topk, &topk);
    RUN(softmax, &softmax);
    EXPECT(!is_untouched());
    restore_memory();

    topk_refusals();
    softmax_refusals();
    temperature_refusals();
    floor_refusals();
    workspace_refusals();
    zero_rows();
    sampling_refusals();
    expert_refusals();
    product_refusals();
    attention_refusals();
    layer_refusals();
    return true;
}
