#include "check/problem.h"

#include <math.h>
#include <stdlib.h>

problem problem_create_bare(const operation *op, int64_t width, int64_t distinct) {
    return (problem){.operation = op,
                     .width = width,
                     .distinct = distinct,
                     .draws = 1,
                     .temperature = 1,
                     .max_rows = TKS_MAX_ROWS,
                     .labels = must_allocate((size_t)distinct, sizeof(const char *))};
}

problem problem_create(const operation *op, tks_type type, int64_t width, int64_t k,
                       int64_t distinct) {
    problem posed = problem_create_bare(op, width, distinct);
    posed.type = type;
    posed.k = k;
    posed.logits = must_allocate((size_t)(distinct * width), sizeof(float));
    posed.arrays[LOGITS_ARRAY] =
        (row_array){"logits", tks_type_size(type), width, .is_strided = true};
    if (op->declare) op->declare(&posed);
    return posed;
}

void problem_draw_logits(problem *posed, bool only_ordinary, random_state *random) {
    logits_kind unused[LOGITS_KINDS];
    for (int i = 0; i < LOGITS_KINDS; i++) unused[i] = (logits_kind)i;
    for (int64_t row = 0, left = LOGITS_KINDS; row < posed->distinct; row++) {
        const bool is_ordinary = row == 0 || only_ordinary || left == 0;
        const int64_t pick = random_below(random, is_ordinary ? LOGITS_ORDINARY_KINDS : left);
        const logits_kind kind = unused[pick];
        posed->labels[row] = logits_kind_name(kind);
        if (!is_ordinary) unused[pick] = unused[--left];
        logits_fill(posed->logits + row * posed->width, posed->width, kind, posed->type,
                    posed->k ? posed->k : 16, random);
    }
}

void problem_replace_logits(problem *posed, void *rows, size_t row_bytes) {
    row_array *first = &posed->arrays[LOGITS_ARRAY];
    if (first->rows != posed->logits) free(first->rows);
    first->rows = rows;
    first->element_bytes = 1;
    first->length = (int64_t)row_bytes;
}

binding binding_create(int64_t rows) {
    binding where = {.rows = rows};
    for (int i = 0; i < MAX_ARRAYS; i++) where.strides[i] = TKS_DENSE;
    return where;
}

static size_t input_bytes(const row_array *input) {
    return (size_t)array_planes(input) * array_row_bytes(input);
}

static int64_t input_rows(const problem *posed, const row_array *input) {
    return input->is_shared ? 1 : input->is_per_draw ? problem_keys(posed) : posed->distinct;
}

void *problem_supply(problem *posed, int array) {
    row_array *input = &posed->arrays[array];
    input->rows = must_allocate((size_t)input_rows(posed, input), input_bytes(input));
    return input->rows;
}

void problem_supply_ids(problem *posed, int array, const int64_t *ids) {
    posed->arrays[array].element_bytes = tks_type_size(posed->second_type);
    void *stored = problem_supply(posed, array);
    const row_array *input = &posed->arrays[array];
    for (int64_t i = 0; i < input_rows(posed, input) * input->length; i++)
        if (posed->second_type == TKS_I64)
            ((int64_t *)stored)[i] = ids[i];
        else
            ((int32_t *)stored)[i] = (int32_t)ids[i];
}

void *problem_input(const problem *posed, int array, int64_t key) {
    const row_array *input = &posed->arrays[array];
    if (!input->rows) return NULL;
    return (char *)input->rows + (size_t)(key % input_rows(posed, input)) * input_bytes(input);
}

void problem_supply_normal(problem *posed, int array, tks_type type, random_state *random) {
    const row_array *input = &posed->arrays[array];
    const int64_t count = input_rows(posed, input) * array_planes(input) * input->length;
    float *values = must_allocate((size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = bell(random);
    must(tks_convert(problem_supply(posed, array), type, values, TKS_F32, count));
    free(values);
}

static size_t expected_bytes(const row_array *output) {
    return output->is_integer ? array_row_bytes(output) : (size_t)output->length * sizeof(float);
}

const void *problem_expected(const problem *posed, int array, int64_t row) {
    const row_array *output = &posed->arrays[array];
    return (const char *)output->rows + (size_t)row * expected_bytes(output);
}

/* An id or a mask's word costs a kernel far more than a logit does. */
int64_t problem_row_cost(const problem *posed) {
    int64_t cost = posed->extra_row_cost;
    for (const row_array *array = posed->arrays; array < posed->arrays + MAX_ARRAYS; array++)
        if (array_is_passed(array) && array->is_strided && !array->is_output)
            cost += array_planes(array) * array->length * (array->is_integer ? 16 : 1);
    return cost;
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

void problem_ask_reference(problem *posed, const operation *op, target *reference) {
    binding where = binding_create(posed->distinct);
    for (int i = 0; i < MAX_ARRAYS; i++) {
        row_array *array = &posed->arrays[i];
        if (array->is_output)
            array->rows = must_allocate((size_t)posed->distinct, expected_bytes(array));
        where.addresses[i] = array->rows;
    }
    /* In f32, so that 16-bit outputs are judged against values that were not rounded as theirs. */
    problem widened = *posed;
    widened.type = TKS_F32;
    if (posed->logits) where.addresses[LOGITS_ARRAY] = posed->logits;
    size_t bytes;
    must(op->workspace(reference->device, &widened, &where, &bytes));
    target_reserve_workspace(reference, bytes);
    must(op->launch(&reference->exec, &widened, &where));
}

void problem_solve_nothing(problem *posed, target *reference) {}

void problem_solve(problem *posed, target *reference) {
    if (posed->logits) round_logits(posed);
    for (int i = 0; i < MAX_MATRICES; i++)
        if (posed->matrices[i].blocks) matrix_solve(&posed->matrices[i], reference);
    if (posed->operation->solve)
        posed->operation->solve(posed, reference);
    else
        problem_ask_reference(posed, posed->operation, reference);
}

void problem_destroy(problem *posed) {
    if (posed->operation->release) posed->operation->release(posed);
    free(posed->own);
    for (int i = 0; i < MAX_ARRAYS; i++)
        if (posed->arrays[i].rows != posed->logits) free(posed->arrays[i].rows);
    free(posed->logits);
    free(posed->labels);
    for (int i = 0; i < MAX_MATRICES; i++) matrix_destroy(&posed->matrices[i]);
}

float some_temperature(random_state *random) {
    static const float extreme[] = {TKS_MIN_TEMPERATURE, 1e-20f, 1e-3f, 1e4f, TKS_MAX_TEMPERATURE};
    if (random_one_in(random, 10)) return RANDOM_CHOICE(random, extreme);
    return random_one_in(random, 3) ? 1 : (float)exp2(7 * random_fraction(random) - 4);
}

void problem_vary_temperature(problem *posed, int array, random_state *random) {
    static const float invalid[] = {0, -0.0f, -1, 1e-39f, 2e30f, INFINITY, NAN};
    posed->temperature = some_temperature(random);
    if (!random_one_in(random, 3)) return;
    float *temperatures = problem_supply(posed, array);
    for (int64_t row = 0; row < posed->distinct; row++)
        temperatures[row] = row > 0 && random_one_in(random, 8) ? RANDOM_CHOICE(random, invalid)
                                                                : some_temperature(random);
}
