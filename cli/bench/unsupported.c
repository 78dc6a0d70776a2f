/* Leaves out of a run what its device lacks. */
#include <stdlib.h>
#include <string.h>

#include "bench/cases.h"

typedef struct lack {
    char reason[256];
    int cases;
} lack;

static bool lacks_operation(const benchmark *of, const target *on) {
    if (of == &attention_stages_benchmark)
        return target_lacks_operation(on, "attention_scores") ||
               target_lacks_operation(on, "softmax") ||
               target_lacks_operation(on, "attention_apply");
    return target_lacks_operation(on, of->operation ? of->operation->name : of->name);
}

/* If true, tks_last_error has the reason. */
static bool is_unsupported(const bench_case *timed, const target *on) {
    return lacks_operation(timed->of, on) ||
           (is_on_weights(timed->of) && target_lacks_weight_type(on, timed->type));
}

/* `lacks` has room for one more, and ends at one with no cases. */
static void count_lack(lack *lacks, const char *reason) {
    while (lacks->cases && strcmp(lacks->reason, reason) != 0) lacks++;
    snprintf(lacks->reason, sizeof lacks->reason, "%s", reason);
    lacks->cases++;
}

int64_t case_list_drop_unsupported(case_list *list, target *on) {
    for (const bench_case *one = list->cases; one < list->cases + list->count; one++)
        if (one->is_named_in_full && is_unsupported(one, on)) target_give_up(on, one->name);
    lack *lacks = must_allocate(list->count + 1, sizeof *lacks);
    size_t kept = 0;
    int64_t dropped_count = 0;
    for (const bench_case *one = list->cases; one < list->cases + list->count; one++) {
        if (!is_unsupported(one, on)) {
            list->cases[kept++] = *one;
            continue;
        }
        count_lack(lacks, tks_last_error());
        dropped_count += one->count;
    }
    list->count = kept;
    for (const lack *one = lacks; one->cases; one++)
        remark("skipping %d case%s: %s", one->cases, one->cases == 1 ? "" : "s", one->reason);
    free(lacks);
    if (kept == 0) target_give_up(on, "no case is left");
    return dropped_count;
}
