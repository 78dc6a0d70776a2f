/* Chains of calls with no wait between them. A kernel that is launched early must not read before
 * its producer is done, nor write while its predecessor still reads. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "check/arena.h"
#include "check/packer.h"
#include "check/runs.h"
#include "check/softmax.h"

/* Blocks of inputs: two that stay as they are, and one that is overwritten again and again. */
enum { FIRST_SOURCE, SECOND_SOURCE, WORKING, BLOCKS };

/* Each works on the working block: overwrites it, changes it in place, or only reads it. An
 * operation may have its own way to change it, from its latest outputs. */
typedef enum step { COPY_FIRST, COPY_SECOND, CHANGE, OPERATION } step;

/* Each kind of step follows each kind, and the outcome of that order shows in an output. */
static const step steps[] = {COPY_FIRST,  OPERATION,  COPY_SECOND, OPERATION,  CHANGE,    OPERATION,
                             OPERATION,   COPY_FIRST, CHANGE,      CHANGE,     OPERATION, CHANGE,
                             COPY_SECOND, OPERATION,  COPY_SECOND, COPY_FIRST, OPERATION, CHANGE};
enum { STEPS = COUNT_OF(steps) };

typedef struct chain {
    subject *tested;
    const problem *posed;
    problem softmax; /* only its options */
    packed held;
    bool feeds_back;
    int64_t rows;
    /* Memory holds the workspace, the blocks, the arrays that calls update, and a set of outputs
     * for each use of the operation. */
    arena block, state, results;
    size_t workspace_bytes, blocks, updated, outputs, bytes;
    byte_gap scratch;
} chain;

typedef enum role { READ, UPDATED, OUTPUT } role;

static arena arrays_in_role(const chain *run, role wanted) {
    arena part = {.posed = run->posed, .rows = run->rows, .poison = 0xff};
    for (int i = 0; i < MAX_ARRAYS; i++) {
        const row_array *array = &run->posed->arrays[i];
        const role own = array->is_output ? OUTPUT : array->is_updated ? UPDATED : READ;
        part.places[i] =
            (placement){.is_present = array_is_passed(array) && own == wanted, .stride = TKS_DENSE};
    }
    arena_arrange(&part);
    return part;
}

static void bind_part(binding *where, const arena *part, char *memory) {
    for (int i = 0; i < MAX_ARRAYS; i++)
        if (part->places[i].is_present) where->addresses[i] = memory + part->places[i].first_line;
}

static tks_status queue_step(const chain *run, const tks_exec *exec, step what, int uses) {
    char *memory = tks_buffer_address(run->tested->memory);
    char *working = memory + run->blocks + WORKING * run->block.bytes;
    binding where = arena_binding(&run->block, working);
    const operation *op = run->posed->operation;
    if (what == OPERATION || (what == CHANGE && run->feeds_back)) {
        const size_t use = (size_t)(what == OPERATION ? uses : uses - 1);
        packed_bind(&run->held, &where);
        bind_part(&where, &run->state, memory + run->updated);
        bind_part(&where, &run->results, memory + run->outputs + use * run->results.bytes);
        return (what == OPERATION ? op->launch : op->feed_back)(exec, run->posed, &where);
    }
    if (what == CHANGE) {
        binding in_place = binding_create(run->rows);
        void *logits = where.addresses[LOGITS_ARRAY];
        in_place.addresses[LOGITS_ARRAY] = in_place.addresses[SOFTMAX_OUTPUT] = logits;
        return logits ? softmax_operation.launch(exec, &run->softmax, &in_place) : TKS_OK;
    }
    tks_floor_args copy;
    tks_floor_init(&copy, sizeof copy);
    const size_t source = what == COPY_FIRST ? FIRST_SOURCE : SECOND_SOURCE;
    copy.input = memory + run->blocks + source * run->block.bytes;
    copy.output = working;
    copy.bytes = (int64_t)run->block.bytes;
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
    binding shape = binding_create(run->rows);
    packed_bind(&run->held, &shape);
    const tks_device *device = run->tested->on.device;
    size_t own = 0, other = 0;
    if (!subject_accepts(run->tested,
                         run->posed->operation->workspace(device, run->posed, &shape, &own)) ||
        !subject_accepts(run->tested,
                         softmax_operation.workspace(device, &run->softmax, &shape, &other)))
        return false;
    run->workspace_bytes = own > other ? own : other;
    run->block = arrays_in_role(run, READ);
    run->state = arrays_in_role(run, UPDATED);
    run->results = arrays_in_role(run, OUTPUT);
    run->blocks = (run->workspace_bytes + 255) / 256 * 256;
    run->scratch = workspace_bulk(0, run->workspace_bytes);
    run->updated = run->blocks + BLOCKS * run->block.bytes;
    run->outputs = run->updated + run->state.bytes;
    run->bytes = run->outputs + uses * run->results.bytes;
    subject_reserve(run->tested, run->bytes);
    return true;
}

static void fill(const chain *run, int round) {
    unsigned char *image = run->tested->sent;
    memset(image, 0xff, run->scratch.start);
    memset(image + run->scratch.end, 0xff, run->bytes - run->scratch.end);
    memset(image, 0, workspace_counter_bytes(run->workspace_bytes));
    for (int source = FIRST_SOURCE; source <= SECOND_SOURCE; source++) {
        arena block = run->block;
        block.first_key = source + round;
        arena_fill(&block, image + run->blocks + (size_t)source * block.bytes);
    }
    arena_fill(&run->state, image + run->updated);
}

static bool finish(const chain *run, const tks_exec *exec, tks_status queued) {
    subject *tested = run->tested;
    tested->record.calls += STEPS;
    if (!subject_accepts(tested, queued) ||
        !subject_receive(tested, exec, run->bytes, run->scratch))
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
        return subject_fail(run->tested, "%s, %s differ from those with waits", how,
                            at < run->updated ? "the inputs" : "the arrays that it updates");
    const size_t offset = at - run->outputs;
    return subject_fail(
        run->tested, "%s, byte %zu of the outputs of %s number %zu differs from that with waits",
        how, offset % run->results.bytes, run->posed->operation->name, offset / run->results.bytes);
}

static bool compare_ways(const chain *run, const tks_exec *exec, const tks_graph *graph,
                         unsigned char *expected) {
    subject *tested = run->tested;
    if (!subject_send(tested, run->bytes, run->scratch) ||
        !finish(run, exec, queue_steps(run, exec, true)))
        return false;
    memcpy(expected, tested->received, run->bytes);
    if (!subject_send(tested, run->bytes, run->scratch)) return false;
    if (graph)
        return finish(run, exec, tks_graph_launch(exec, graph)) &&
               matches(run, expected, "from a graph");
    return finish(run, exec, queue_steps(run, exec, false)) &&
           matches(run, expected, "with no waits");
}

static bool run_rows(chain *run) {
    subject *tested = run->tested;
    tested->call[0] = '\0';
    subject_describe(tested, "%" PRId64 " rows, between copies and %s", run->rows,
                     run->feeds_back ? "uses of its outputs" : "log-softmax in place");
    packed_describe(&run->held, tested);
    if (!arrange(run)) return false;
    tks_exec exec = tested->on.exec;
    exec.workspace = tks_buffer_address(tested->memory);
    exec.workspace_bytes = run->workspace_bytes;

    tks_graph *graph = NULL;
    if (!subject_accepts(tested, tks_graph_begin(&exec))) return false;
    const tks_status queued = queue_steps(run, &exec, false);
    const tks_status ended = tks_graph_end(&exec, &graph);
    bool passed = subject_accepts(tested, queued == TKS_OK ? ended : queued);
    unsigned char *expected = must_allocate(run->bytes, 1);
    for (int round = 0; round < 3 && passed; round++) {
        fill(run, round);
        passed = compare_ways(run, &exec, round > 0 ? graph : NULL, expected);
    }
    free(expected);
    tks_graph_destroy(graph);
    return passed;
}

bool run_chain(subject *tested, const problem *posed, bool quick, random_state random) {
    chain run = {tested, posed, .softmax = *posed, .rows = 1};
    const char *needed = posed->operation->feed_back_needs;
    run.feeds_back =
        posed->operation->feed_back && !(needed && target_lacks_operation(&tested->on, needed));
    /* Unlike probabilities, logarithms keep a row varied however often they are taken. */
    run.softmax.log = true;
    run.softmax.temperature = 1.25f;
    bool passed = packed_create(&run.held, tested, posed, &random) && run_rows(&run);
    const int64_t most = (1 << 19) / (problem_row_cost(posed) + 2 * posed->k + 64);
    /* Long kernels widen the window for a race, but a CPU ends each call before the next. */
    const int64_t half = most / (quick && tested->runs_on_cpu ? 16 : 2);
    run.rows = 2 + half + random_below(&random, half + 1);
    if (posed->matrices[0].blocks) run.rows = 2 + random_below(&random, 20); /* one pass, or two */
    if (run.rows > posed->max_rows) run.rows = posed->max_rows;
    passed = passed && (most == 0 || run_rows(&run));
    packed_destroy(&run.held);
    return passed;
}
