/* Sampling for `check`: its cases, its arrays, and what counts as right. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "check/philox.h"
#include "check/sample.h"

/* A case's k is the top-k of most of its rows; with 0, they have all sorts. */
static void plan_sample(plan *cases) {
    static const int64_t ks[] = {1,    2,    33,   64,   96,   97,   128,  129,  200,
                                 256,  257,  512,  1023, 1024, 1025, 1601, 2048, 2049,
                                 3000, 4000, 4001, 4095, 4096, 4097, 8193, 30000};
    static const int64_t vocabs[] = {9001, 32000, 50257, 128256, 151936, 262144};
    static const plan_shape shapes[] = {
        {5, 0, false},         {1500, 0, true},    {32000, 0, true},   {50257, 40, false},
        {128256, 2500, false}, {151936, 0, false}, {1048579, 0, false}};
    plan_vocabulary_ladder(cases, 5);
    for (int i = 0; i < COUNT_OF(ks); i++)
        for (int j = 0; j < COUNT_OF(vocabs); j++)
            plan_add(cases, (planned_case){STYLE_SAMPLE, plan_type(i + j), vocabs[j], ks[i],
                                           .is_quick = j == i % 5});
    for (int i = 0; i < 100; i++)
        plan_add(cases, (planned_case){STYLE_SAMPLE, plan_type(i / 4), vocabs[1 + i % 4], 0,
                                       .is_quick = i < 12});
    plan_styles(cases, shapes, COUNT_OF(shapes));
    for (int i = 0; i < 12; i++)
        plan_add(cases, (planned_case){STYLE_BATCHES, plan_type(i), vocabs[i % 2],
                                       i % 3 ? 0 : ks[2 * i + 2], .is_quick = false});
    for (int i = 0; i < 6; i++)
        plan_add(cases,
                 (planned_case){STYLE_CHAIN, plan_type(i), vocabs[i], 0, .is_quick = i % 4 == 0});
    plan_add(cases, (planned_case){STYLE_ONE_ROW, TKS_BF16, 151936, 0, .is_quick = false});
    plan_add(cases, (planned_case){STYLE_ONE_ROW, TKS_F32, TKS_MAX_VOCAB, 0, .is_quick = false});
}

static row_array number(const char *name) { return (row_array){name, sizeof(float), .length = 1}; }

static row_array integer(const char *name, size_t bytes) {
    return (row_array){name, bytes, 1, .is_integer = true};
}

static row_array list(const char *name, int64_t length) {
    return (row_array){name, sizeof(int32_t), length, .is_integer = true, .is_strided = true};
}

/* The lengths of the bias and the history are set along with their contents. */
static void declare(problem *posed) {
    sampling *own = posed->own = must_allocate(1, sizeof *own);
    tks_sample_init(&own->scalars, sizeof own->scalars);
    posed->second_type = TKS_I32;
    posed->follows_place = true;
    row_array *arrays = posed->arrays;
    arrays[SAMPLE_TOKENS] = integer("tokens", sizeof(int32_t));
    arrays[SAMPLE_VALID] = integer("valid", sizeof(uint8_t));
    arrays[SAMPLE_LOGPROBS] = number("logprobs");
    for (int i = SAMPLE_TOKENS; i <= SAMPLE_LOGPROBS; i++) {
        arrays[i].is_output = true;
        arrays[i].is_optional = i != SAMPLE_TOKENS;
    }
    arrays[SAMPLE_TEMPERATURES] = number("temperatures");
    arrays[SAMPLE_TOP_KS] = integer("top_ks", sizeof(int32_t));
    arrays[SAMPLE_TOP_PS] = number("top_ps");
    arrays[SAMPLE_MIN_PS] = number("min_ps");
    arrays[SAMPLE_REPETITIONS] = number("repetition_penalties");
    arrays[SAMPLE_FREQUENCIES] = number("frequency_penalties");
    arrays[SAMPLE_PRESENCES] = number("presence_penalties");
    arrays[SAMPLE_SEEDS] = integer("seeds", sizeof(uint64_t));
    arrays[SAMPLE_OFFSETS] = integer("offsets", sizeof(uint64_t));
    arrays[SAMPLE_SEEDS].is_per_draw = arrays[SAMPLE_OFFSETS].is_per_draw = true;
    arrays[SAMPLE_MASK] = list("mask", (posed->width + 31) / 32);
    arrays[SAMPLE_BIAS_TOKENS] = list("bias_tokens", 0);
    arrays[SAMPLE_BIAS_VALUES] =
        (row_array){"bias_values", sizeof(float), .is_strided = true, .shares_stride = true};
    arrays[SAMPLE_HISTORY] = list("history", 0);
    arrays[SAMPLE_HISTORY_LENGTHS] = integer("history_lengths", sizeof(int32_t));
    arrays[SAMPLE_PROMPT_LENGTHS] = integer("prompt_lengths", sizeof(int32_t));
}

/* All but the filters' and penalties' own arrays. */
static void bind_rows(tks_sample_args *args, const problem *posed, const binding *where) {
    args->rows = where->rows;
    args->vocab = posed->width;
    args->type = posed->type;
    args->logits = where->addresses[LOGITS_ARRAY];
    args->logits_stride = where->strides[LOGITS_ARRAY];
    args->mask = where->addresses[SAMPLE_MASK];
    args->mask_stride = where->strides[SAMPLE_MASK];
    args->bias_tokens = where->addresses[SAMPLE_BIAS_TOKENS];
    args->bias_values = where->addresses[SAMPLE_BIAS_VALUES];
    args->bias_count = posed->arrays[SAMPLE_BIAS_TOKENS].length;
    args->bias_stride = where->strides[SAMPLE_BIAS_TOKENS];
    args->history = where->addresses[SAMPLE_HISTORY];
    args->history_capacity = posed->arrays[SAMPLE_HISTORY].length;
    args->history_stride = where->strides[SAMPLE_HISTORY];
    args->history_type = posed->second_type;
    args->history_lengths = where->addresses[SAMPLE_HISTORY_LENGTHS];
    args->prompt_lengths = where->addresses[SAMPLE_PROMPT_LENGTHS];
    args->advance_offsets = posed->arrays[SAMPLE_OFFSETS].is_updated;
    args->append_history = posed->arrays[SAMPLE_HISTORY].is_updated;
}

static float number_or(const void *value, float scalar) {
    return value ? *(const float *)value : scalar;
}

static tks_sample_args row_alone(const problem *posed, int64_t row) {
    binding host = binding_create(1);
    for (int i = 0; i < MAX_ARRAYS; i++) host.addresses[i] = problem_input(posed, i, row);
    void *const *own = host.addresses;
    tks_sample_args args = ((const sampling *)posed->own)->scalars;
    bind_rows(&args, posed, &host);
    args.logits = posed->logits + row * posed->width;
    args.type = TKS_F32;
    args.temperature = number_or(own[SAMPLE_TEMPERATURES], posed->temperature);
    if (own[SAMPLE_TOP_KS]) args.top_k = *(const int32_t *)own[SAMPLE_TOP_KS];
    args.top_p = number_or(own[SAMPLE_TOP_PS], args.top_p);
    args.min_p = number_or(own[SAMPLE_MIN_PS], args.min_p);
    args.repetition_penalty = number_or(own[SAMPLE_REPETITIONS], args.repetition_penalty);
    args.frequency_penalty = number_or(own[SAMPLE_FREQUENCIES], args.frequency_penalty);
    args.presence_penalty = number_or(own[SAMPLE_PRESENCES], args.presence_penalty);
    return args;
}

static void solve(problem *posed, target *reference) {
    sampling *own = posed->own;
    own->rows = must_allocate((size_t)posed->distinct, sizeof *own->rows);
    own->lineups = must_allocate((size_t)posed->distinct, sizeof *own->lineups);
    for (int64_t row = 0; row < posed->distinct; row++) {
        own->rows[row] = row_alone(posed, row);
        own->lineups[row] = lineup_create(&own->rows[row]);
        if (!own->lineups[row].is_valid) continue;
        if (own->is_aimed) sample_aim_filters(posed, row);
        lineup_cut(&own->lineups[row], &own->rows[row]);
        if (own->is_aimed) sample_aim_draws(posed, row);
    }
}

static void release(problem *posed) {
    sampling *own = posed->own;
    for (int64_t row = 0; own->lineups && row < posed->distinct; row++)
        lineup_destroy(&own->lineups[row]);
    free(own->lineups);
    free(own->rows);
    free(own->aims);
}

/* The scalar offset and first stream of a call. */
static philox_block first_counter(const problem *posed, const binding *where) {
    const sampling *own = posed->own;
    const philox_block plain = {own->scalars.offset + (uint64_t)where->step,
                                own->scalars.first_stream};
    if (!own->aims) return plain;
    return philox_backward(own->scalars.seed,
                           (philox_block){own->aims[where->first_key], plain.high});
}

static void bind_random_numbers(tks_sample_args *args, const problem *posed, const binding *where) {
    const philox_block counter = first_counter(posed, where);
    args->offset = counter.low;
    args->first_stream = counter.high;
    args->seeds = where->addresses[SAMPLE_SEEDS];
    args->offsets = where->addresses[SAMPLE_OFFSETS];
    if (!where->as_scalars || where->rows > 1) return;
    if (args->seeds) {
        args->seed = *(const uint64_t *)problem_input(posed, SAMPLE_SEEDS, where->first_key);
        args->first_stream = 0;
        args->seeds = NULL;
    }
    if (args->offsets && !args->advance_offsets) {
        args->offset = *(const uint64_t *)problem_input(posed, SAMPLE_OFFSETS, where->first_key);
        args->offsets = NULL;
    }
}

static tks_sample_args arguments_for(const problem *posed, const binding *where) {
    const sampling *own = posed->own;
    const tks_sample_args *first =
        where->as_scalars ? &own->rows[where->first_key % posed->distinct] : NULL;
    tks_sample_args args = own->scalars;
    if (first && sample_settings_are_valid(first)) {
        args = *first;
    } else {
        args.temperature = posed->temperature;
        args.temperatures = where->addresses[SAMPLE_TEMPERATURES];
        args.top_ks = where->addresses[SAMPLE_TOP_KS];
        args.top_ps = where->addresses[SAMPLE_TOP_PS];
        args.min_ps = where->addresses[SAMPLE_MIN_PS];
        args.repetition_penalties = where->addresses[SAMPLE_REPETITIONS];
        args.frequency_penalties = where->addresses[SAMPLE_FREQUENCIES];
        args.presence_penalties = where->addresses[SAMPLE_PRESENCES];
    }
    bind_rows(&args, posed, where);
    bind_random_numbers(&args, posed, where);
    args.tokens = where->addresses[SAMPLE_TOKENS];
    args.valid = where->addresses[SAMPLE_VALID];
    args.logprobs = where->addresses[SAMPLE_LOGPROBS];
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_sample_args args = arguments_for(posed, where);
    return tks_sample_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_sample_args args = arguments_for(posed, where);
    return tks_sample(exec, &args);
}

static double random_number(const problem *posed, const outcome *made) {
    const uint64_t *seed = problem_input(posed, SAMPLE_SEEDS, made->key);
    const uint64_t *offset = problem_input(posed, SAMPLE_OFFSETS, made->key);
    philox_block counter = first_counter(posed, made->where);
    if (offset) counter.low = *offset;
    counter.high = seed ? 0 : counter.high + (uint64_t)made->place;
    const sampling *own = posed->own;
    return (double)philox_forward(seed ? *seed : own->scalars.seed, counter).low * 0x1p-64;
}

static bool judge_history(const tks_sample_args *row, bool is_valid, int32_t token, const char *got,
                          verdict *result) {
    const size_t size = tks_type_size(row->history_type),
                 bytes = (size_t)row->history_capacity * size;
    const size_t slot =
        is_valid ? (size_t)(*row->history_lengths % row->history_capacity) * size : bytes;
    size_t at = first_difference(got, row->history, slot);
    if (at == slot && is_valid) {
        const void *appended = got + slot;
        if (!verdict_equal(
                result, size == 8 ? *(const int64_t *)appended : *(const int32_t *)appended, token))
            return false;
        at += size;
        at += first_difference(got + at, (const char *)row->history + at, bytes - at);
    }
    return at == bytes || verdict_reject(result, "slot %zu was changed", at / size);
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const sampling *own = posed->own;
    const tks_sample_args *row = &own->rows[made->row];
    const lineup *line = &own->lineups[made->row];
    const int32_t token = *(const int32_t *)made->got[SAMPLE_TOKENS];
    const void *got = made->got[array];
    switch (array) {
    case SAMPLE_TOKENS:
        return lineup_judge_token(line, row, random_number(posed, made), token, result);
    case SAMPLE_VALID:
        return verdict_equal(result, *(const uint8_t *)got, line->is_valid);
    case SAMPLE_LOGPROBS:
        return lineup_judge_logprob(line, row, token, *(const float *)got, result);
    case SAMPLE_OFFSETS:
        return verdict_equal(
            result, *(const int64_t *)got,
            (int64_t)(*(const uint64_t *)problem_input(posed, array, made->key) + 1));
    case SAMPLE_HISTORY:
        return judge_history(row, line->is_valid, token, got, result);
    default:
        return verdict_equal(result, *(const int32_t *)got, *row->history_lengths + line->is_valid);
    }
}

static void describe(const problem *posed, char *text, size_t capacity) {
    const binding shape = binding_create(1);
    const tks_sample_args args = arguments_for(posed, &shape);
    snprintf(text, capacity,
             ", top_k %" PRId64 ", top_p %.9g, min_p %.9g%s%s%s, %" PRId64
             " biases, history of %" PRId64 " %s, penalties %.9g %.9g %.9g%s%s",
             args.top_k, args.top_p, args.min_p, args.temperature_last ? ", temperature last" : "",
             args.filtered_logprobs ? ", filtered" : "",
             posed->arrays[SAMPLE_MASK].rows ? ", mask" : "", args.bias_count,
             args.history_capacity, tks_type_name(args.history_type), args.repetition_penalty,
             args.frequency_penalty, args.presence_penalty, args.advance_offsets ? ", advance" : "",
             args.append_history ? ", append" : "");
}

const operation sample_operation = {.name = "sample",
                                    .plan = plan_sample,
                                    .declare = declare,
                                    .vary = sample_vary,
                                    .workspace = workspace,
                                    .launch = launch,
                                    .judge = judge,
                                    .solve = solve,
                                    .describe = describe,
                                    .release = release};
