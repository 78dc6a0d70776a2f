#include "check/problem.h"

#include <math.h>
#include <stdlib.h>

problem problem_create(const operation *op, tks_type type, int64_t width, int64_t k,
                       int64_t distinct) {
    problem posed = {.operation = op,
                     .type = type,
                     .width = width,
                     .k = k,
                     .distinct = distinct,
                     .temperature = 1,
                     .logits = must_allocate((size_t)(distinct * width), sizeof(float)),
                     .kinds = must_allocate((size_t)distinct, sizeof(logits_kind))};
    posed.arrays[LOGITS_ARRAY] =
        (row_array){"logits", tks_type_size(type), width, .is_strided = true};
    op->declare(&posed);
    return posed;
}

binding binding_create(int64_t rows) {
    binding where = {.rows = rows};
    for (int i = 0; i < MAX_ARRAYS; i++) where.strides[i] = TKS_DENSE;
    return where;
}

static void round_logits(problem *posed) {
    row_array *stored = &posed->arrays[LOGITS_ARRAY];
    const int64_t count = posed->distinct * posed->width;
    if (posed->type == TKS_F32) {
        stored->rows = posed->logits;
        return;
    }
    stored->rows = must_allocate((size_t)count, stored->element_bytes);
    must(tks_convert(stored->rows, posed->type, posed->logits, TKS_F32, count));
    must(tks_convert(posed->logits, TKS_F32, stored->rows, posed->type, count));
}

void problem_solve(problem *posed, target *reference) {
    round_logits(posed);
    binding where = binding_create(posed->distinct);
    for (int i = 0; i < MAX_ARRAYS; i++) {
        row_array *array = &posed->arrays[i];
        if (array->is_output)
            array->rows = must_allocate((size_t)(posed->distinct * array->length), sizeof(float));
        where.addresses[i] = array->rows;
    }
    /* In f32, so that 16-bit outputs are judged against values that were not rounded as theirs. */
    problem widened = *posed;
    widened.type = TKS_F32;
    where.addresses[LOGITS_ARRAY] = posed->logits;
    size_t bytes;
    must(posed->operation->workspace(reference->device, &widened, &where, &bytes));
    target_reserve_workspace(reference, bytes);
    must(posed->operation->launch(&reference->exec, &widened, &where));
}

void problem_destroy(problem *posed) {
    for (int i = 0; i < MAX_ARRAYS; i++)
        if (posed->arrays[i].rows != posed->logits) free(posed->arrays[i].rows);
    free(posed->logits);
    free(posed->kinds);
}

static float ordinary_temperature(random_state *random) {
    return random_one_in(random, 3) ? 1 : (float)exp2(7 * random_fraction(random) - 4);
}

void problem_vary_temperature(problem *posed, int array, random_state *random) {
    static const float extreme[] = {TKS_MIN_TEMPERATURE, 1e-20f, 1e-3f, 1e4f, TKS_MAX_TEMPERATURE};
    static const float invalid[] = {0, -0.0f, -1, 1e-39f, 2e30f, INFINITY, NAN};
    posed->temperature =
        random_one_in(random, 12) ? RANDOM_CHOICE(random, extreme) : ordinary_temperature(random);
    if (!random_one_in(random, 3)) return;
    float *temperatures = must_allocate((size_t)posed->distinct, sizeof *temperatures);
    for (int64_t row = 0; row < posed->distinct; row++) {
        const int64_t draw = row == 0 ? -1 : random_below(random, 8);
        temperatures[row] = draw == 0   ? RANDOM_CHOICE(random, invalid)
                            : draw == 1 ? RANDOM_CHOICE(random, extreme)
                                        : ordinary_temperature(random);
    }
    posed->arrays[array].rows = temperatures;
}
