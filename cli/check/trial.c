#include "check/trial.h"

#include <inttypes.h>
#include <string.h>

static void describe(subject *tested, const arena *layout, const variant *way, bool as_graph) {
    tested->call[0] = '\0';
    subject_describe(tested, "%" PRId64 " row%s%s, %s%s", layout->rows, layout->rows > 1 ? "s" : "",
                     layout->in_place ? " in place" : "", way->name,
                     as_graph ? ", as a graph" : "");
    if (layout->as_scalars && layout->posed->draws > 1) subject_describe(tested, ", with scalars");
    for (int i = 0; i < MAX_ARRAYS; i++) {
        const row_array *array = &layout->posed->arrays[i];
        const placement *place = &layout->places[i];
        if (!place->is_present && array->is_output)
            subject_describe(tested, "; no %s", array->name);
        if (!place->is_present || (place->skew == 0 && place->stride == TKS_DENSE)) continue;
        subject_describe(tested, "; %s at 256n+%zu", array->name, place->first_line % 256);
        if (place->stride != TKS_DENSE) subject_describe(tested, " stride %" PRId64, place->stride);
    }
}

static void describe_parameter(char *text, size_t capacity, const row_array *input,
                               const void *value) {
    if (!input->is_integer)
        snprintf(text, capacity, ", %s[] %.9g", input->name, *(const float *)value);
    else
        snprintf(text, capacity, ", %s[] %" PRId64, input->name,
                 input->element_bytes == 8 ? *(const int64_t *)value : *(const int32_t *)value);
}

/* Names a row, with what it holds and its own parameters. */
static bool fail_at_row(trial *run, const row_array *wrong, const outcome *made) {
    const problem *posed = run->posed;
    char parameters[512] = "";
    for (int i = LOGITS_ARRAY + 1; i < MAX_ARRAYS; i++) {
        const row_array *input = &posed->arrays[i];
        if (input->is_output || !input->rows || input->is_strided || input->is_shared) continue;
        const size_t used = strlen(parameters);
        describe_parameter(parameters + used, sizeof parameters - used, input,
                           problem_input(posed, i, made->key));
    }
    char about[576] = "";
    if (posed->labels[made->row])
        snprintf(about, sizeof about, " (%s%s)", posed->labels[made->row], parameters);
    return subject_fail(run->tested, "%s of row %" PRId64 "%s: %s", wrong->name, made->place, about,
                        run->tested->record.errors.reason);
}

static bool verify(trial *run, const arena *layout, const tks_exec *exec, const binding *where) {
    run->tested->record.calls++;
    if (!subject_receive(run->tested, exec, layout->bytes, layout->scratch)) return false;
    if (!arena_is_intact(layout, run->tested)) return false;
    for (outcome made = {.where = where}; made.place < layout->rows; made.place++) {
        made.key = arena_key(layout, made.place);
        made.row = made.key % run->posed->distinct;
        for (int i = 0; i < MAX_ARRAYS; i++)
            if (layout->places[i].is_present && array_is_written(&run->posed->arrays[i]))
                made.got[i] = run->tested->received + arena_line_offset(layout, i, made.place);
        const row_array *wrong = ledger_find_fault(&run->seen, &made, &run->tested->record.errors);
        if (wrong) return fail_at_row(run, wrong, &made);
    }
    return true;
}

static bool send(trial *run, const arena *layout) {
    arena_fill(layout, run->tested->sent);
    return subject_send(run->tested, layout->bytes, layout->scratch);
}

/* Records the call before its inputs exist, then replays it on two different sets of them. */
static bool replay(trial *run, arena *layout, const tks_exec *exec, const binding *where) {
    subject *tested = run->tested;
    if (!subject_accepts(tested, tks_graph_begin(exec))) return false;
    const tks_status launched = run->posed->operation->launch(exec, run->posed, where);
    tks_graph *graph = NULL;
    const tks_status ended = tks_graph_end(exec, &graph);
    bool passed = subject_accepts(tested, launched == TKS_OK ? ended : launched);
    for (int round = 0; round < 2 && passed; round++, layout->first_key++)
        passed = send(run, layout) && subject_accepts(tested, tks_graph_launch(exec, graph)) &&
                 verify(run, layout, exec, where);
    tks_graph_destroy(graph);
    return passed;
}

/* A call that is ready to be made. */
typedef struct staged {
    tks_exec exec;
    binding where;
} staged;

static bool stage(trial *run, const operation *op, arena *layout, const variant *way, bool as_graph,
                  staged *next) {
    subject *tested = run->tested;
    *next = (staged){way->exec, arena_binding(layout, NULL)};
    packed_bind(&run->held, &next->where);
    const tks_status sized =
        op->workspace(way->exec.device, run->posed, &next->where, &layout->workspace_bytes);
    arena_arrange(layout);
    describe(tested, layout, way, as_graph);
    packed_describe(&run->held, tested);
    if (op != run->posed->operation) subject_describe(tested, "; by %s", op->name);
    if (!subject_accepts(tested, sized)) return false;

    subject_reserve(tested, layout->bytes);
    char *memory = tks_buffer_address(tested->memory);
    next->where = arena_binding(layout, memory);
    packed_bind(&run->held, &next->where);
    next->exec.workspace = memory + layout->workspace;
    next->exec.workspace_bytes = layout->workspace_bytes;
    return true;
}

static bool launch(trial *run, const operation *op, const arena *layout, const staged *next) {
    return send(run, layout) &&
           subject_accepts(run->tested, op->launch(&next->exec, run->posed, &next->where));
}

static bool call(trial *run, const operation *op, arena layout, const variant *way, bool as_graph) {
    staged next;
    if (!stage(run, op, &layout, way, as_graph, &next)) return false;
    if (as_graph) return replay(run, &layout, &next.exec, &next.where);
    return launch(run, op, &layout, &next) && verify(run, &layout, &next.exec, &next.where);
}

bool trial_call(trial *run, arena layout, const variant *way, bool as_graph) {
    return call(run, run->posed->operation, layout, way, as_graph);
}

bool trial_call_twin(trial *run, arena layout) {
    return call(run, run->posed->twin, layout, &run->tested->variants[0], false);
}

bool trial_call_empty(trial *run, arena layout) {
    subject *tested = run->tested;
    staged next;
    if (!stage(run, run->posed->operation, &layout, &tested->variants[0], false, &next))
        return false;
    subject_describe(tested, "; but passed as no rows");
    next.where.rows = 0;
    tested->record.calls++;
    if (!launch(run, run->posed->operation, &layout, &next) ||
        !subject_receive(tested, &next.exec, layout.bytes, layout.scratch))
        return false;
    const size_t from = layout.workspace + layout.workspace_bytes;
    return memcmp(tested->sent + from, tested->received + from, layout.bytes - from) == 0 ||
           subject_fail(tested, "a call with no rows wrote to its arrays");
}
