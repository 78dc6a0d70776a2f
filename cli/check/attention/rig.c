#include "check/attention/rig.h"

#include <stdlib.h>
#include <string.h>

#include "check/arena.h"

/* A chain's memory has the operands four times. */
enum { WORKING, SOURCE, POISON, KEPT, CHAIN_BLOCKS };

typedef struct take {
    const rig *stand;
    subject *tested;
    const script *steps;
    void *call;
    tks_exec exec;
    size_t block, workspace, bytes;
    byte_gap scratch;
} take;

rig rig_create(subject *tested, manner how, random_state *random) {
    rig stand = {tested, random, how, .poison = 0xff};
    if (how == MANNER_PLAIN) return stand;
    stand.tidy = (tidiness)random_below(random, TIDINESSES);
    if (random_one_in(random, 3)) stand.poison = 0x7b;
    return stand;
}

static void add(rig *stand, int index, operand array, tidiness tidy) {
    stand->end = operand_place(&array, past_guard(stand->end), tidy, stand->random);
    stand->operands[index] = array;
}

void rig_add(rig *stand, int index, operand array) {
    const bool is_mixed = stand->tidy == TIDY_ROUGH && random_one_in(stand->random, 3);
    add(stand, index, array, is_mixed ? TIDY_ALIGNED : stand->tidy);
}

void rig_add_dense(rig *stand, int index, operand array) { add(stand, index, array, TIDY_DENSE); }

void *rig_address(const rig *stand, int index) {
    const operand *array = &stand->operands[index];
    return stand->memory && array->name ? stand->memory + array->first : NULL;
}

void rig_set_id(const rig *stand, int index, int64_t element, int64_t value) {
    void *ids = rig_input(stand, index, 0, 0, 0);
    if (stand->operands[index].unit == sizeof(int64_t))
        ((int64_t *)ids)[element] = value;
    else
        ((int32_t *)ids)[element] = (int32_t)value;
}

const void *rig_claim(const rig *stand, int index, int64_t i, int64_t j, int64_t k) {
    const operand *array = &stand->operands[index];
    const size_t offset = operand_offset(array, i, j, k);
    memcpy(stand->tested->sent + offset, stand->tested->received + offset,
           operand_row_bytes(array));
    return stand->tested->received + offset;
}

/* Returns whether the byte lies within a row. */
static bool name_byte(const take *run, size_t offset, char *text, size_t capacity) {
    int64_t distance = INT64_MAX;
    for (int i = 0; i < MAX_OPERANDS; i++)
        operand_name_byte(&run->stand->operands[i], offset, &distance, text, capacity);
    return distance == 0;
}

static bool is_unchanged(const take *run, size_t from, size_t to) {
    subject *tested = run->tested;
    const size_t at =
        from + first_difference(tested->sent + from, tested->received + from, to - from);
    if (at == to) return true;
    char name[160];
    const char *what = "a guard byte was written";
    if (at >= run->block) {
        snprintf(name, sizeof name, "byte %td of the workspace, which has %zu,",
                 (ptrdiff_t)(at - run->workspace), run->exec.workspace_bytes);
        if (at - run->workspace < run->exec.workspace_bytes) what = "a counter was not left zero";
    } else if (name_byte(run, at, name, sizeof name)) {
        what = "a row that is no output is wrong";
    }
    return subject_fail(tested, "%s: %s is 0x%02x, not 0x%02x", what, name, tested->received[at],
                        tested->sent[at]);
}

static bool is_intact_from(const take *run, size_t from) {
    const size_t bytes = run->exec.workspace_bytes;
    return is_unchanged(run, from, run->workspace + workspace_counter_bytes(bytes)) &&
           is_unchanged(run, run->workspace + bytes, run->bytes);
}

static bool send(const take *run, int round) {
    unsigned char *image = run->tested->sent;
    memset(image, run->stand->poison, run->scratch.start);
    memset(image + run->scratch.end, run->stand->poison, run->bytes - run->scratch.end);
    memset(image + run->workspace, 0, workspace_counter_bytes(run->exec.workspace_bytes));
    run->steps->fill(run->call, round);
    if (run->stand->how == MANNER_CHAIN) memcpy(image + SOURCE * run->block, image, run->block);
    return subject_send(run->tested, run->bytes, run->scratch);
}

static bool receive(const take *run, tks_status queued) {
    run->tested->record.calls++;
    return subject_accepts(run->tested, queued) &&
           subject_receive(run->tested, &run->exec, run->bytes, run->scratch);
}

static bool verify(const take *run, tks_status queued) {
    return receive(run, queued) && run->steps->judge(run->call) && is_intact_from(run, 0);
}

static tks_status queue_steps(const take *run, bool wait) {
    tks_status status = TKS_OK;
    for (int step = 0; step < run->steps->steps && status == TKS_OK; step++) {
        if (wait && step > 0) status = tks_synchronize(&run->exec);
        if (status == TKS_OK) status = run->steps->launch(run->call, &run->exec, step);
    }
    return status;
}

static tks_status queue_copy(const take *run, size_t from, size_t to) {
    tks_floor_args copy;
    tks_floor_init(&copy, sizeof copy);
    copy.input = run->stand->memory + from * run->block;
    copy.output = run->stand->memory + to * run->block;
    copy.bytes = (int64_t)run->block;
    return tks_floor(&run->exec, &copy);
}

/* The call follows a copy that writes all its operands, precedes one that reads them, and follows
 * itself on one workspace. */
static tks_status queue_chain(const take *run) {
    tks_status status = queue_copy(run, SOURCE, WORKING);
    if (status == TKS_OK) status = queue_steps(run, false);
    if (status == TKS_OK) status = queue_copy(run, WORKING, KEPT);
    if (status == TKS_OK) status = queue_copy(run, POISON, WORKING);
    if (status == TKS_OK) status = queue_copy(run, SOURCE, WORKING);
    if (status == TKS_OK) status = queue_steps(run, false);
    return status == TKS_OK ? queue_steps(run, false) : status;
}

static bool record(const take *run, tks_graph **graph) {
    if (!subject_accepts(run->tested, tks_graph_begin(&run->exec))) return false;
    const tks_status queued =
        run->stand->how == MANNER_CHAIN ? queue_chain(run) : queue_steps(run, false);
    const tks_status ended = tks_graph_end(&run->exec, graph);
    return subject_accepts(run->tested, queued == TKS_OK ? ended : queued);
}

static bool replay(const take *run) {
    tks_graph *graph = NULL;
    bool passed = record(run, &graph);
    for (int round = 0; round < 2 && passed; round++) {
        if (round) subject_describe(run->tested, "; replayed on other inputs");
        passed = send(run, round) && verify(run, tks_graph_launch(&run->exec, graph));
    }
    tks_graph_destroy(graph);
    return passed;
}

static bool matches(const take *run, const unsigned char *expected, size_t block, const char *how) {
    const unsigned char *got = run->tested->received + block * run->block;
    const size_t at = first_difference(got, expected, run->block);
    if (at == run->block) return true;
    char name[160];
    name_byte(run, at, name, sizeof name);
    return subject_fail(run->tested, "%s, after %s, %s is 0x%02x, but was 0x%02x with waits", how,
                        block == KEPT ? "a copy" : "itself", name, got[at], expected[at]);
}

static bool repeat_chained(const take *run, const unsigned char *expected, tks_graph *graph) {
    const char *how = graph ? "from a graph" : "with no waits";
    memset(run->tested->sent, run->stand->poison, run->block);
    return subject_send(run->tested, run->bytes, run->scratch) &&
           receive(run, graph ? tks_graph_launch(&run->exec, graph) : queue_chain(run)) &&
           matches(run, expected, KEPT, how) && matches(run, expected, WORKING, how) &&
           is_intact_from(run, CHAIN_BLOCKS * run->block);
}

static bool chain(const take *run) {
    if (!send(run, 0) || !verify(run, queue_steps(run, true))) return false;
    unsigned char *expected = must_allocate(run->block, 1);
    memcpy(expected, run->tested->received, run->block);
    tks_graph *graph = NULL;
    const bool passed = repeat_chained(run, expected, NULL) && record(run, &graph) &&
                        repeat_chained(run, expected, graph);
    tks_graph_destroy(graph);
    free(expected);
    return passed;
}

bool rig_run(rig *stand, const script *steps, void *call) {
    subject *tested = stand->tested;
    const bool is_any = stand->how == MANNER_ANY;
    const variant *way =
        &tested->variants[is_any ? random_below(stand->random, tested->variant_count) : 0];
    const bool as_graph = is_any && random_one_in(stand->random, 6) && way->exec.stream;
    subject_describe(tested, "; %s%s", way->name, as_graph ? ", as a graph" : "");
    if (stand->how == MANNER_CHAIN) subject_describe(tested, ", in a chain");
    for (int i = 0; i < MAX_OPERANDS; i++) operand_describe(&stand->operands[i], tested);

    take run = {stand, tested, steps, call, way->exec, .block = past_guard(stand->end)};
    size_t workspace_bytes = 0;
    if (!subject_accepts(tested, steps->workspace(call, run.exec.device, &workspace_bytes)))
        return false;
    const size_t blocks = stand->how == MANNER_CHAIN ? CHAIN_BLOCKS : 1;
    run.workspace = past_guard(blocks * run.block) + TKS_WORKSPACE_ALIGNMENT;
    run.bytes = past_guard(run.workspace + workspace_bytes);
    run.scratch = workspace_bulk(run.workspace, workspace_bytes);
    subject_reserve(tested, run.bytes);
    stand->memory = tks_buffer_address(tested->memory);
    run.exec.workspace = stand->memory + run.workspace;
    run.exec.workspace_bytes = workspace_bytes;
    if (stand->how == MANNER_CHAIN) return chain(&run);
    return as_graph ? replay(&run) : send(&run, 0) && verify(&run, queue_steps(&run, true));
}
