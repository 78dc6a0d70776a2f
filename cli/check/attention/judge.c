/* Holds each query's results to the oracle's, and to the bits that earlier calls gave it. */
#include "check/attention/call.h"

typedef struct query {
    const scene_call *call;
    const member *one;
    const sequence *whole;
    int32_t token, head, row; /* the token is the scene's */
    int64_t index;            /* among the sequence's queries */
    span seen;
} query;

/* What the sequence's flaw excuses in one of a query's results. */
static leniency excuses_for(const query *at, measure quantity) {
    const flaw *spoiled = &at->whole->spoiled;
    const int32_t group = at->call->all->shape.group;
    if (!spoiled->place || spoiled->head / group != at->head / group) return STRICT;
    if (spoiled->place == FLAW_VALUE && quantity != MEASURE_OUT) return STRICT;
    bool is_hit = false, is_near = false;
    for (int32_t t = at->one->first_token; t < at->one->first_token + at->one->tokens; t++) {
        const bool meets =
            spoiled->place == FLAW_QUERY
                ? t == spoiled->token && (t != at->token || at->head == spoiled->head)
                : span_holds(scene_seen(at->call->all, at->whole, t), spoiled->position);
        *(t == at->token ? &is_hit : &is_near) |= meets;
    }
    if (is_hit) return isnan(spoiled->value) ? STRICT : MAY_BE_UNKNOWN;
    return is_near && quantity == MEASURE_OUT ? MAY_BE_NAN : STRICT;
}

static bool blame(const query *at, const char *array) {
    subject *tested = at->call->stand.tested;
    return subject_fail(tested,
                        "%s of sequence %td (length %d), token %d of %d, head %d, which sees %d up "
                        "to %d (query %s%s): %s",
                        array, at->one - at->call->line.members, at->one->length,
                        at->token - at->one->first_token, at->one->tokens, at->head, at->seen.first,
                        at->seen.end, at->whole->query_kinds[at->index], at->whole->label,
                        tested->record.errors.reason);
}

static bool accepts(const query *at, record *seen, const void *got, expectation right) {
    right.excuses = excuses_for(at, right.quantity);
    /* A softmax's bits depend on its width, which is the call's capacity. */
    if (at->call->all->computes == STAGE_ALL) seen[at->one->sequence].calls[at->index] = NULL;
    return record_accepts(seen + at->one->sequence, at->index, got, &right, at->call->name,
                          &at->call->stand.tested->record.errors);
}

static bool judge_scores(const query *at, const float *scores) {
    for (int32_t i = 0; i < at->call->line.capacity; i++)
        if (!span_holds(at->seen, i) && scores[i] != -INFINITY)
            return verdict_reject(&at->call->stand.tested->record.errors,
                                  "element %d is %.9g, but is not seen", i, scores[i]);
    const sequence *whole = at->whole;
    const estimate *right =
        whole->results + at->index * sequence_span(whole) + at->seen.first - whole->first;
    return accepts(at, at->call->seen->results, scores + at->seen.first,
                   (expectation){MEASURE_SCORE, TKS_F32, right, at->seen.end - at->seen.first,
                                 .first = at->seen.first});
}

static bool judge_query(const query *at, const float *lses) {
    const scene *all = at->call->all;
    const rig *stand = &at->call->stand;
    history *seen = at->call->seen;
    if (all->computes == STAGE_SCORES)
        return judge_scores(at, rig_claim(stand, SCORES, at->row, at->head, 0)) ||
               blame(at, "scores");
    if (all->computes == STAGE_ALL) rig_claim(stand, SCORES, at->row, at->head, 0);
    const expectation lse = {MEASURE_LSE, TKS_F32, at->whole->lses + at->index, .count = 1};
    if (lses && !accepts(at, seen->lses, lses + at->head, lse)) return blame(at, "lse");
    const int32_t dim = all->shape.value_dim;
    const expectation out = {MEASURE_OUT, all->out_type, at->whole->results + at->index * dim,
                             .count = dim};
    return accepts(at, seen->results, rig_claim(stand, OUT, at->row, at->head, 0), out) ||
           blame(at, "out");
}

static bool judge_token(const scene_call *call, const member *one, int32_t t) {
    const sequence *whole = &call->all->sequences[one->sequence];
    query at = {call, one, whole, one->first_token + t, .row = one->first_row + t};
    at.seen = scene_seen(call->all, whole, at.token);
    const float *lses =
        rig_has(&call->stand, LSE) ? rig_claim(&call->stand, LSE, at.row, 0, 0) : NULL;
    for (at.head = 0; at.head < call->all->heads; at.head++) {
        at.index = (int64_t)at.token * call->all->heads + at.head;
        if (!judge_query(&at, lses)) return false;
    }
    return true;
}

bool call_judge(void *opaque) {
    const scene_call *call = opaque;
    const roster *line = &call->line;
    call_expect_appended(call);
    for (const member *one = line->members; one < line->members + line->batch; one++)
        for (int32_t t = 0; t < one->tokens; t++)
            if (!judge_token(call, one, t)) return false;
    return true;
}
