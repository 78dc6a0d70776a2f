#include "check/plan.h"

#include <stdlib.h>

tks_type plan_type(int64_t turn) {
    static const tks_type types[TYPES] = {TKS_F32, TKS_BF16, TKS_F16};
    return types[turn % TYPES];
}

void plan_add(plan *cases, planned_case added) {
    if (cases->count == cases->capacity) {
        cases->capacity = 2 * cases->capacity + 256;
        planned_case *grown = realloc(cases->cases, (size_t)cases->capacity * sizeof added);
        if (!grown) die("out of memory");
        cases->cases = grown;
    }
    if (added.k > added.width) added.k = added.width;
    cases->cases[cases->count++] = added;
}

static bool is_power_of_two(int64_t size) { return (size & (size - 1)) == 0; }

int plan_ladder(rung rungs[MAX_RUNGS], int64_t limit) {
    int count = 0;
    int64_t last = 0;
    for (int64_t power = 2; power <= limit; power *= 2)
        for (int64_t middle = power; middle < 2 * power; middle += power / 2)
            for (int64_t size = middle - 1; size <= middle + 1 && size <= limit; size++) {
                if (size <= last) continue;
                rungs[count++] = (rung){size, is_power_of_two(size) || is_power_of_two(size - 1)};
                last = size;
            }
    return count;
}

void plan_vocabulary_ladder(plan *cases, int turns) {
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, TKS_MAX_VOCAB);
    for (int i = 0; i < count; i++) {
        const int64_t vocab = rungs[i].size;
        const bool is_costly = vocab > (1 << 18) + 1;
        if (vocab > (1 << 20) + 1 && !rungs[i].is_quick) continue;
        for (int turn = 0; turn < (is_costly ? 1 : turns); turn++) {
            const bool is_quick = rungs[i].is_quick && !is_costly && 3 * turn < turns;
            plan_add(cases, (planned_case){STYLE_SAMPLE, plan_type(i + i / 6 + turn), vocab, 0,
                                           .is_quick = is_quick});
        }
    }
}

void plan_styles(plan *cases, const plan_shape *shapes, int64_t count) {
    for (int i = 0; i < count; i++)
        for (case_style style = STYLE_KINDS; style <= STYLE_CHAIN; style++)
            for (int turn = 0; turn < (shapes[i].vocab < (1 << 18) ? TYPES : 1); turn++)
                plan_add(cases,
                         (planned_case){style, plan_type(i + turn), shapes[i].vocab, shapes[i].k,
                                        .is_quick = shapes[i].is_quick && turn == i / 4});
}
