/* Chains of calls with no wait between them. A kernel that is launched early must not read before
 * its producer is done, nor write while its predecessor still reads. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "check/arena.h"
#include "check/runs.h"
#include "check/softmax.h"

/* Blocks of logits: two that stay as they are, and one that is overwritten again and again. */
enum { FIRST_SOURCE, SECOND_SOURCE, WORKING, BLOCKS };

/* Each works on the working block: overwrites it, changes it in place, or only reads it. */
typedef enum step { COPY_FIRST, COPY_SECOND, SOFTMAX, OPERATION } step;

/* Each kind of step follows each kind, and the outcome of that order shows in an output. */
static const step steps[] = {COPY_FIRST,  OPERATION,  COPY_SECOND, OPERATION,  SOFTMAX,   OPERATION,
                             OPERATION,   COPY_FIRST, SOFTMAX,     SOFTMAX,    OPERATION, SOFTMAX,
                             COPY_SECOND, OPERATION,  COPY_SECOND, COPY_FIRST, OPERATION, SOFTMAX};
enum { STEPS = COUNT_OF(steps) };

typedef struct chain {
    subject *tested;
    const problem *posed;
    problem softmax; /* only its options */
    int64_t rows;
    /* Memory holds the workspace, the blocks, and a set of outputs for each use of the operation.
     */
    size_t workspace_bytes, blocks, block_bytes, outputs, output_bytes, bytes;
} chain;

static size_t padded(size_t bytes) { return (bytes + 255) / 256 * 256; }

/* Gives each output a place from `memory` on, if that is not null. Returns their bytes. */
static size_t place_outputs(const chain *run, char *memory, binding *where) {
    size_t bytes = 0;
    for (int i = 0; i < MAX_ARRAYS; i++) {
        if (!run->posed->arrays[i].is_output) continue;
        if (memory) where->addresses[i] = memory + bytes;
        bytes += padded((size_t)run->rows * array_row_bytes(&run->posed->arrays[i]));
    }
    return bytes;
}

static tks_status queue_step(const chain *run, const tks_exec *exec, step what, int uses) {
    char *memory = tks_buffer_address(run->tested->memory);
    char *working = memory + run->blocks + WORKING * run->block_bytes;
    binding where = binding_create(run->rows);
    where.addresses[LOGITS_ARRAY] = working;
    if (what == OPERATION) {
        place_outputs(run, memory + run->outputs + (size_t)uses * run->output_bytes, &where);
        return run->posed->operation->launch(exec, run->posed, &where);
    }
    if (what == SOFTMAX) {
        where.addresses[SOFTMAX_OUTPUT] = working;
        return softmax_operation.launch(exec, &run->softmax, &where);
    }
    tks_floor_args copy;
    tks_floor_init(&copy, sizeof copy);
    const size_t source = what == COPY_FIRST ? FIRST_SOURCE : SECOND_SOURCE;
    copy.input = memory + run->blocks + source * run->block_bytes;
    copy.output = working;
    copy.bytes = (int64_t)run->block_bytes;
    return tks_floor(exec, &copy);
}

static tks_status queue_steps(const chain *run, const tks_exec *exec, bool wait) {
    tks_status status = TKS_OK;
    for (int i = 0, uses = 0; i < STEPS && status == TKS_OK; i++) {
        status = queue_step(run, exec, steps[i], uses);
        uses += steps[i] == OPERATION;
        if (wait && status == TKS_OK) status = tks_synchronize(exec);
    }
    return status;
}

static bool arrange(chain *run) {
    size_t uses = 0;
    for (int i = 0; i < STEPS; i++) uses += steps[i] == OPERATION;
    const binding shape = binding_create(run->rows);
    const tks_device *device = run->tested->on.device;
    size_t own = 0, other = 0;
    if (!subject_accepts(run->tested,
                         run->posed->operation->workspace(device, run->posed, &shape, &own)) ||
        !subject_accepts(run->tested,
                         softmax_operation.workspace(device, &run->softmax, &shape, &other)))
        return false;
    run->workspace_bytes = own > other ? own : other;
    run->blocks = padded(run->workspace_bytes);
    run->block_bytes =
        padded((size_t)run->rows * array_row_bytes(&run->posed->arrays[LOGITS_ARRAY]));
    run->outputs = run->blocks + BLOCKS * run->block_bytes;
    run->output_bytes = place_outputs(run, NULL, NULL);
    run->bytes = run->outputs + uses * run->output_bytes;
    subject_reserve(run->tested, run->bytes);
    return true;
}

static void fill(const chain *run, int round) {
    const row_array *logits = &run->posed->arrays[LOGITS_ARRAY];
    const size_t bytes = array_row_bytes(logits);
    unsigned char *image = run->tested->sent;
    memset(image, 0xff, run->bytes);
    memset(image, 0, workspace_counter_bytes(run->workspace_bytes));
    for (int source = FIRST_SOURCE; source <= SECOND_SOURCE; source++)
        for (int64_t row = 0; row < run->rows; row++) {
            const int64_t distinct = (row + source + round) % run->posed->distinct;
            memcpy(image + run->blocks + (size_t)source * run->block_bytes + (size_t)row * bytes,
                   (const char *)logits->rows + (size_t)distinct * bytes, bytes);
        }
}

static bool finish(const chain *run, const tks_exec *exec, tks_status queued) {
    subject *tested = run->tested;
    tested->record.calls += STEPS;
    if (!subject_accepts(tested, queued) || !subject_receive(tested, exec, run->bytes))
        return false;
    const size_t counters = workspace_counter_bytes(run->workspace_bytes);
    const size_t at = first_difference(tested->sent, tested->received, counters);
    return at == counters ||
           subject_fail(tested, "a counter was not left zero: byte %zu of the workspace", at);
}

static bool matches(const chain *run, const unsigned char *expected, const char *how) {
    const size_t at =
        run->blocks + first_difference(expected + run->blocks, run->tested->received + run->blocks,
                                       run->bytes - run->blocks);
    if (at == run->bytes) return true;
    if (at < run->outputs)
        return subject_fail(run->tested, "%s, byte %zu of the logits differs from that with waits",
                            how, (at - run->blocks) % run->block_bytes);
    const size_t offset = at - run->outputs;
    return subject_fail(
        run->tested, "%s, byte %zu of the outputs of %s number %zu differs from that with waits",
        how, offset % run->output_bytes, run->posed->operation->name, offset / run->output_bytes);
}

static bool compare_ways(const chain *run, const tks_exec *exec, const tks_graph *graph,
                         unsigned char *expected) {
    subject *tested = run->tested;
    if (!subject_send(tested, run->bytes) || !finish(run, exec, queue_steps(run, exec, true)))
        return false;
    memcpy(expected, tested->received, run->bytes);
    if (!subject_send(tested, run->bytes)) return false;
    if (graph)
        return finish(run, exec, tks_graph_launch(exec, graph)) &&
               matches(run, expected, "from a graph");
    return finish(run, exec, queue_steps(run, exec, false)) &&
           matches(run, expected, "with no waits");
}

static bool run_rows(chain *run) {
    subject *tested = run->tested;
    tested->call[0] = '\0';
    subject_describe(tested, "%" PRId64 " rows, between copies and log-softmax in place",
                     run->rows);
    if (!arrange(run)) return false;
    tks_exec exec = tested->on.exec;
    exec.workspace = tks_buffer_address(tested->memory);
    exec.workspace_bytes = run->workspace_bytes;

    tks_graph *graph = NULL;
    bool passed = true;
    if (tested->has_graphs) {
        if (!subject_accepts(tested, tks_graph_begin(&exec))) return false;
        const tks_status queued = queue_steps(run, &exec, false);
        const tks_status ended = tks_graph_end(&exec, &graph);
        passed = subject_accepts(tested, queued == TKS_OK ? ended : queued);
    }
    unsigned char *expected = must_allocate(run->bytes, 1);
    for (int round = 0; round < (graph ? 3 : 1) && passed; round++) {
        fill(run, round);
        passed = compare_ways(run, &exec, round > 0 ? graph : NULL, expected);
    }
    free(expected);
    tks_graph_destroy(graph);
    return passed;
}

bool run_chain(subject *tested, const problem *posed, random_state random) {
    chain run = {tested, posed, .softmax = *posed, .rows = 1};
    /* Unlike probabilities, logarithms keep a row varied however often they are taken. */
    run.softmax.log = true;
    run.softmax.temperature = 1.25f;
    if (!run_rows(&run)) return false;
    const int64_t most = (1 << 19) / (posed->width + 2 * posed->k + 64);
    run.rows = 2 + most / 2 + random_below(&random, most / 2 + 1);
    return most == 0 || run_rows(&run);
}
