/* A sequence's keys, values, queries and probabilities, of the kinds that break attention. */
#include <string.h>

#include "check/attention/scene.h"

/* A trend that keys add to the scores of queries that lean their way. */
typedef enum trend { LEVEL, RISING, FALLING, HIGH, LOW, PEAK, LATE, STEPS, TRENDS } trend;
static const char *const trend_names[TRENDS] = {"normal",         "rising",    "falling",
                                                "near 200",       "near -200", "one peak",
                                                "low, then high", "in steps"};

typedef enum value_kind {
    NORMAL,
    OFFSET,
    CONSTANT,
    UNEVEN,
    HUGE_VALUES,
    TINY,
    VALUE_KINDS
} value_kind;
static const char *const value_names[VALUE_KINDS] = {"normal", "mean not zero", "all 100",
                                                     "uneven", "huge",          "tiny"};

typedef struct query_kind {
    const char *name;
    float size;
    bool is_uneven;
} query_kind;

static const query_kind query_kinds[] = {
    {"normal", 1, false},       {"zero", 0, false},
    {"times 4", 4, false},      {"times 100", 100, false},
    {"times 1e4", 1e4f, false}, {"times 1e-6", 1e-6f, false},
    {"uneven", 4, true},        {"times 1e-20", 1e-20f, false}};

/* The last two suit only values of ordinary size. */
static const query_kind probability_kinds[] = {
    {"positive", 1, false}, {"zero", 0, false},         {"signed", -1, false},
    {"uneven", 1, true},    {"near 1e28", 1e28f, true}, {"near 1e-28", 1e-28f, false}};

typedef struct recipe {
    const scene *all;
    sequence *one;
    random_state *random;
    bool is_awkward;
    trend scores;
    value_kind values;
    float key_size; /* queries are smaller by as much */
    int32_t peak;
    float direction[TKS_MAX_HEAD_DIM];
} recipe;

static bool is_narrow(tks_type type) { return type == TKS_F16 || type == TKS_Q8_0; }

/* Keeps the row within the type's range, and within what the header promises to handle. */
static void store(const recipe *make, void *row, tks_type type, float *values, int32_t dim,
                  bool is_spoiled) {
    const float limit = is_narrow(type) ? 65504 : 9e29f;
    for (int32_t i = 0; i < dim; i++)
        values[i] = values[i] > limit ? limit : values[i] < -limit ? -limit : values[i];
    if (is_spoiled) values[some_place(dim, make->random)] = make->one->spoiled.value;
    storage_write(row, type, values, dim);
}

static float trend_at(const recipe *make, int32_t position) {
    const float along = (float)(position - make->one->first) / (float)sequence_span(make->one);
    random_state leaf = random_stream((uint64_t)make->peak, (uint64_t)position / 16);
    const float trends[TRENDS] = {[RISING] = 20 * along,
                                  [FALLING] = -20 * along,
                                  [HIGH] = 200,
                                  [LOW] = -200,
                                  [PEAK] = position == make->peak ? 18 : 0,
                                  [LATE] = position < make->peak ? -120 : 0,
                                  [STEPS] = 5 * bell(&leaf)};
    return trends[make->scores];
}

static void draw_key(const recipe *make, int32_t position, float *row) {
    const int32_t dim = make->all->shape.key_dim;
    const float lean = make->scores == LEVEL ? 0 : trend_at(make, position) / sqrtf((float)dim);
    for (int32_t i = 0; i < dim; i++)
        row[i] = make->key_size * (bell(make->random) + lean * make->direction[i]);
}

static void draw_value(const recipe *make, float *row) {
    const bool narrow = is_narrow(make->all->cache_type);
    const value_kind kind = make->values;
    const float mean = kind == OFFSET ? 3 : kind == CONSTANT ? 100 : 0;
    const float spread = kind == CONSTANT      ? 0
                         : kind == UNEVEN      ? ldexpf(1, (int)random_below(make->random, 21) - 10)
                         : kind == HUGE_VALUES ? (narrow ? 2e4f : 3e29f)
                         : kind == TINY        ? (narrow ? 2e-5f : 1e-20f)
                                               : 1;
    for (int32_t i = 0; i < make->all->shape.value_dim; i++)
        row[i] = mean + spread * bell(make->random);
}

static void draw_side(const recipe *make, int side) {
    const scene *all = make->all;
    sequence *one = make->one;
    const flaw *spoiled = &one->spoiled;
    const bool is_key = side == CACHE_KEYS;
    one->rows[side] =
        must_allocate((size_t)(sequence_span(one) * all->shape.kv_heads) + 1, all->row_bytes[side]);
    float row[TKS_MAX_HEAD_DIM];
    for (int32_t position = one->first; position < one->length; position++)
        for (int32_t head = 0; head < all->shape.kv_heads; head++) {
            if (is_key)
                draw_key(make, position, row);
            else
                draw_value(make, row);
            store(make, scene_row(all, one, side, position, head), all->cache_type, row,
                  is_key ? all->shape.key_dim : all->shape.value_dim,
                  spoiled->place == (is_key ? FLAW_KEY : FLAW_VALUE) &&
                      position == spoiled->position && head == spoiled->head / all->shape.group);
        }
}

static const query_kind *pick_kind(const recipe *make, const query_kind *kinds, int64_t count) {
    const bool is_plain = !make->is_awkward || random_one_in(make->random, 2);
    return &kinds[is_plain ? 0 : random_below(make->random, count)];
}

static const char *draw_query(const recipe *make, void *stored, bool is_spoiled) {
    const scene *all = make->all;
    const query_kind *kind = pick_kind(make, query_kinds, COUNT_OF(query_kinds));
    const double scale = scene_scale(all);
    /* Whatever the scale, a normal query gives scores of about a standard normal. */
    const double unit = scale ? 1 / (scale * sqrt(all->shape.key_dim)) : 1;
    const float size = (float)(kind->size * unit / make->key_size);
    float row[TKS_MAX_HEAD_DIM];
    for (int32_t i = 0; i < all->shape.key_dim; i++) {
        row[i] = size * (bell(make->random) + (make->scores == LEVEL ? 0 : make->direction[i]));
        if (kind->is_uneven) row[i] = ldexpf(row[i], -(int)random_below(make->random, 24));
    }
    store(make, stored, all->q_type, row, all->shape.key_dim, is_spoiled);
    return kind->name;
}

static const char *draw_probabilities(const recipe *make, float *row, bool is_spoiled) {
    const sequence *one = make->one;
    const query_kind *kind = pick_kind(make, probability_kinds,
                                       COUNT_OF(probability_kinds) - 2 * (make->values > UNEVEN));
    const float size = kind->size == 1 ? 1 / (float)(sequence_span(one) + 1) : kind->size;
    for (int64_t i = 0; i < sequence_span(one); i++) {
        const float spread = bell(make->random);
        row[i] = size * (size < 0 ? spread : 1 + spread / 4);
        if (kind->is_uneven) row[i] = ldexpf(row[i], -(int)random_below(make->random, 32));
    }
    if (is_spoiled) row[one->spoiled.position - one->first] = one->spoiled.value;
    return kind->name;
}

static void draw_queries(const recipe *make) {
    const scene *all = make->all;
    sequence *one = make->one;
    const bool is_apply = all->computes == STAGE_APPLY;
    const size_t count = (size_t)all->shape.tokens * (size_t)all->heads;
    const size_t bytes = is_apply ? (size_t)sequence_span(one) * sizeof(float)
                                  : blocks_bytes(all->q_type, all->shape.key_dim);
    const size_t spoiled = (size_t)one->spoiled.token * (size_t)all->heads + one->spoiled.head;
    one->queries = must_allocate(count, bytes + 1);
    one->query_kinds = must_allocate(count, sizeof *one->query_kinds);
    for (size_t i = 0; i < count; i++) {
        void *row = (char *)one->queries + i * bytes;
        const bool is_spoiled = one->spoiled.place == FLAW_QUERY && i == spoiled;
        one->query_kinds[i] = is_apply ? draw_probabilities(make, row, is_spoiled)
                                       : draw_query(make, row, is_spoiled);
    }
}

/* At a position that the chosen token sees: often its first or last, which others do not. */
static flaw draw_flaw(const scene *all, const sequence *one, flaw_place place,
                      random_state *random) {
    static const float values[] = {NAN, NAN, -NAN, INFINITY, -INFINITY, 3e38f};
    if (place == FLAW_KEY && !scene_stores(all, CACHE_KEYS)) place = FLAW_VALUE;
    if (place == FLAW_VALUE && !scene_stores(all, CACHE_VALUES)) place = FLAW_KEY;
    flaw spoiled = {place, .value = values[random_below(random, 5 + (place == FLAW_VALUE))]};
    spoiled.head = (int32_t)random_below(random, all->heads);
    spoiled.token = (int32_t)random_below(random, all->shape.tokens);
    while (scene_seen(all, one, spoiled.token).end == 0) spoiled.token++;
    const span seen = scene_seen(all, one, spoiled.token);
    const int32_t positions[] = {seen.first, seen.end - 1,
                                 seen.first + (int32_t)some_place(seen.end - seen.first, random)};
    spoiled.position = RANDOM_CHOICE(random, positions);
    return spoiled;
}

static void write_label(const recipe *make) {
    static const char *const places[] = {"", "query", "key", "value"};
    const scene *all = make->all;
    sequence *one = make->one;
    const flaw *spoiled = &one->spoiled;
    char keys[40] = "", values[32] = "", odd[40] = "";
    if (scene_stores(all, CACHE_KEYS))
        snprintf(keys, sizeof keys, ", scores %s, keys of %g", trend_names[make->scores],
                 make->key_size);
    if (scene_stores(all, CACHE_VALUES))
        snprintf(values, sizeof values, ", values %s", value_names[make->values]);
    if (spoiled->place == FLAW_QUERY)
        snprintf(odd, sizeof odd, ", %g in a query of head %d", spoiled->value, spoiled->head);
    else if (spoiled->place)
        snprintf(odd, sizeof odd, ", %g in %s [%d][%d]", spoiled->value, places[spoiled->place],
                 spoiled->position, spoiled->head / all->shape.group);
    snprintf(one->label, sizeof one->label, "%s%s%s", keys, values, odd);
}

void scene_draw_sequence(const scene *all, sequence *one, bool is_awkward, flaw_place place,
                         random_state *random) {
    recipe make = {all, one, random, is_awkward, .key_size = 1};
    if (is_awkward) {
        const bool narrow = is_narrow(all->cache_type) || is_narrow(all->q_type);
        const float size = narrow ? 256 : 1e15f, sizes[] = {1, 1, 1, size, 1 / size};
        if (random_one_in(random, 2)) make.scores = (trend)random_below(random, TRENDS);
        make.values = (value_kind)random_below(random, VALUE_KINDS);
        make.key_size = RANDOM_CHOICE(random, sizes);
        make.peak = one->first + (int32_t)some_place(sequence_span(one) + !one->length, random);
        for (int32_t i = 0; i < all->shape.key_dim; i++)
            make.direction[i] = random_one_in(random, 2) ? 1 : -1;
    } else if (random_one_in(random, 2)) {
        make.values = OFFSET; /* errors in the weights' sum do not cancel */
    }
    if (place) one->spoiled = draw_flaw(all, one, place, random);
    for (int side = CACHE_KEYS; side <= CACHE_VALUES; side++)
        if (scene_stores(all, side)) draw_side(&make, side);
    draw_queries(&make);
    write_label(&make);
}
