/* Argument structs: their defaults, their released layout, and callers with older, shorter ones. */
#include "testing.h"

/* Fields may be added at the end; none may move. */
_Static_assert(offsetof(tks_topk_args, indices) == 48 && offsetof(tks_topk_args, row_sum) == 112,
               "tks_topk_args changed");
_Static_assert(offsetof(tks_softmax_args, type) == 40 && offsetof(tks_softmax_args, log) == 80,
               "tks_softmax_args changed");
_Static_assert(offsetof(tks_floor_args, bytes) == 24, "tks_floor_args changed");
_Static_assert(offsetof(tks_exec, flags) == 40, "tks_exec changed");
_Static_assert(offsetof(tks_device_options, pool) == 32, "tks_device_options changed");
_Static_assert(offsetof(tks_device_info, backend) == 220, "tks_device_info changed");

enum { GARBAGE = 0xa5 };

static const float logits[] = {0, 2, 1, 5, 3, 4};

static bool is_garbage_from(const void *object, size_t from, size_t size) {
    for (size_t i = from; i < size; i++)
        if (((const unsigned char *)object)[i] != GARBAGE) return false;
    return true;
}

static void defaults(void) {
    tks_topk_args topk;
    memset(&topk, GARBAGE, sizeof topk);
    tks_topk_init(&topk, sizeof topk);
    EXPECT(topk.size == sizeof topk && topk.rows == 1 && topk.type == TKS_F32);
    EXPECT(topk.temperature == 1 && topk.logits_stride == TKS_DENSE && !topk.temperatures);
    EXPECT(!topk.log && !topk.renormalize && !topk.probs && !topk.lse && !topk.row_sum);

    tks_softmax_args softmax;
    memset(&softmax, GARBAGE, sizeof softmax);
    tks_softmax_init(&softmax, sizeof softmax);
    EXPECT(softmax.size == sizeof softmax && softmax.rows == 1 && softmax.temperature == 1);
    EXPECT(softmax.input_stride == TKS_DENSE && softmax.output_stride == TKS_DENSE);
    EXPECT(!softmax.lengths && !softmax.log && !softmax.reserved);

    tks_device_options options;
    tks_device_options_init(&options, sizeof options);
    EXPECT(options.threads == TKS_ALL_THREADS && !options.max_isa && !options.parallel_for);
}

/* Whatever lies past the caller's size would be refused, or crash, if it were read. */
static void shorter_topk(size_t size) {
    tks_topk_args args;
    memset(&args, GARBAGE, sizeof args);
    tks_topk_init(&args, size);
    EXPECT(args.size == size && is_garbage_from(&args, size, sizeof args));
    args.logits = device_copy(logits, sizeof logits);
    args.rows = 2;
    args.vocab = 3;
    args.k = 1;
    args.indices = device_zeros(2 * sizeof(int32_t));
    const bool has_probs = size > offsetof(tks_topk_args, probs);
    if (has_probs) args.probs = device_zeros(2 * sizeof(float));
    run_topk(&args);
    int32_t best[2];
    device_read(best, args.indices, sizeof best);
    EXPECT(best[0] == 1 && best[1] == 0);
    if (has_probs) EXPECT_NEAR(device_value(args.probs, 1, TKS_F32), 0.66524096);
    release_memory();
}

static void shorter_softmax(size_t size) {
    tks_softmax_args args;
    memset(&args, GARBAGE, sizeof args);
    tks_softmax_init(&args, size);
    EXPECT(args.size == size && is_garbage_from(&args, size, sizeof args));
    args.input = device_copy(logits, sizeof logits);
    args.output = device_zeros(sizeof logits);
    args.rows = 2;
    args.width = 3;
    run_softmax(&args);
    EXPECT_NEAR(device_value(args.output, 3, TKS_F32), 0.66524096);
    release_memory();
}

static void shorter_others(void) {
    tks_exec exec;
    memset(&exec, GARBAGE, sizeof exec);
    tks_exec_init(&exec, offsetof(tks_exec, stream));
    exec.device = on.device;
    EXPECT(tks_synchronize(&exec) == TKS_OK && tks_workspace_reset(&exec) == TKS_OK);

    tks_device_options options;
    memset(&options, GARBAGE, sizeof options);
    tks_device_options_init(&options, offsetof(tks_device_options, threads));
    tks_device *device = NULL;
    EXPECT(tks_device_open(on.info.name, &options, &device) == TKS_OK);
    tks_device_close(device);

    tks_device_info info;
    memset(&info, GARBAGE, sizeof info);
    const size_t size = offsetof(tks_device_info, model);
    EXPECT(tks_device_get_info(on.device, &info, size) == TKS_OK);
    EXPECT(strcmp(info.name, on.info.name) == 0 && is_garbage_from(&info, size, sizeof info));
    tks_device_info newer[2];
    EXPECT(tks_device_get_info(on.device, newer, sizeof newer) == TKS_OK &&
           newer->size == sizeof info);
}

bool test_structs(void) {
    defaults();
    for (size_t size = offsetof(tks_topk_args, probs); size <= sizeof(tks_topk_args); size += 8)
        shorter_topk(size);
    for (size_t size = offsetof(tks_softmax_args, type); size <= sizeof(tks_softmax_args);
         size += 8)
        shorter_softmax(size);
    shorter_others();
    return true;
}
