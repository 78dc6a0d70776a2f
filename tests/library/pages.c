/* Every operand flush against a page that cannot be touched, on one side and then the other. That
 * catches a stray read whose value is thrown away, which guard bytes cannot. */
#define _DEFAULT_SOURCE /* MAP_ANONYMOUS */
#include <sys/mman.h>
#include <unistd.h>

#include "testing.h"

enum { OPERANDS = 10, ROOM = 4 << 20, MAX_ROWS = 3 };

static char *rooms[OPERANDS]; /* each lies between two forbidden pages */
static int rooms_taken;
static bool at_end;

static void *operand_of(int64_t count, size_t size) {
    char *room = rooms[rooms_taken++];
    return at_end ? room + ROOM - (size_t)count * size : room;
}

static float *floats(int64_t count) { return operand_of(count, sizeof(float)); }

static tks_exec exec_with(size_t workspace_bytes) {
    tks_exec exec = on.exec;
    exec.workspace_bytes = workspace_bytes;
    exec.workspace = operand_of((int64_t)(workspace_bytes + 15) / 16, 16);
    must(tks_workspace_reset(&exec));
    return exec;
}

static void *start_with(const float *values, int64_t count, tks_type type) {
    rooms_taken = 0;
    void *logits = operand_of(count, tks_type_size(type));
    must(tks_convert(logits, type, values, TKS_F32, count));
    return logits;
}

static float *temperatures(int64_t rows) {
    float *each = floats(rows);
    for (int64_t row = 0; row < rows; row++) each[row] = 1;
    return each;
}

static void topk(const float *values, tks_type type, int64_t rows, int64_t vocab, int64_t k) {
    tks_topk_args args = topk_args(start_with(values, rows * vocab, type), type, rows, vocab, k);
    args.temperatures = temperatures(rows);
    args.indices = operand_of(rows * k, sizeof(int32_t));
    args.probs = floats(rows * k);
    args.values = floats(rows * k);
    args.lse = floats(rows);
    args.row_max = floats(rows);
    args.row_sum = floats(rows);
    size_t bytes;
    must(tks_topk_workspace(on.device, &args, &bytes));
    const tks_exec exec = exec_with(bytes);
    EXPECT(tks_topk(&exec, &args) == TKS_OK);
    EXPECT(args.values[(rows - 1) * k] == args.row_max[rows - 1]);
}

/* With `length` below the width, the input's last row ends where its length does. */
static void softmax(const float *values, tks_type type, int64_t rows, int64_t width,
                    int64_t length) {
    const void *input = start_with(values, (rows - 1) * width + length, type);
    tks_softmax_args args =
        softmax_args(input, operand_of(rows * width, tks_type_size(type)), type, rows, width);
    args.temperatures = temperatures(rows);
    int32_t *lengths = operand_of(rows, sizeof *lengths);
    for (int64_t row = 0; row < rows; row++) lengths[row] = (int32_t)length;
    if (length < width) args.lengths = lengths;
    args.log = (int32_t)(width % 2);
    size_t bytes;
    must(tks_softmax_workspace(on.device, &args, &bytes));
    const tks_exec exec = exec_with(bytes);
    EXPECT(tks_softmax(&exec, &args) == TKS_OK);
}

static void floor_copy(const float *values, int64_t vectors) {
    tks_floor_args args;
    tks_floor_init(&args, sizeof args);
    args.input = start_with(values, 4 * vectors, TKS_F32);
    args.bytes = 16 * vectors;
    EXPECT(tks_floor(&on.exec, &args) == TKS_OK);
    args.output = operand_of(vectors, 16);
    EXPECT(tks_floor(&on.exec, &args) == TKS_OK);
    EXPECT(memcmp(args.output, values, (size_t)args.bytes) == 0);
}

static void every_operation(const float *values, int64_t width) {
    const int64_t rows = 1 + width % MAX_ROWS;
    for (int i = 0; i < COUNT_OF(all_types); i++) {
        topk(values, all_types[i], rows, width, 1 + width / 2 % 7);
        topk(values, all_types[i], rows, width, width < 1001 ? width : 1001);
        softmax(values, all_types[i], rows, width, width);
        softmax(values, all_types[i], rows, width, width / 2);
    }
    floor_copy(values, width / 2 + 1);
}

bool test_pages(void) {
    if (!on_cpu()) return false;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = OPERANDS * (ROOM + page) + page;
    char *memory = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!EXPECT(memory != MAP_FAILED)) return true;
    for (size_t i = 0; i < OPERANDS; i++) {
        rooms[i] = memory + page + i * (ROOM + page);
        EXPECT(mprotect(rooms[i], ROOM, PROT_READ | PROT_WRITE) == 0);
    }
    float *values = random_logits(ROOM / sizeof(float), 1);
    for (int side = 0; side < 2; side++) {
        at_end = side;
        for (int64_t width = 1; width <= 140; width++) every_operation(values, width);
        for (int64_t power = 256; power <= 1 << 18; power *= 4)
            for (int64_t width = power - 1; width <= power + 1; width++)
                every_operation(values, width);
    }
    free(values);
    munmap(memory, bytes);
    return true;
}
