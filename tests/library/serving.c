/* An engine's step, an append and then attention, runs again and again with the same arguments: as
 * one captured graph, where the device records them. Sequences join, grow, drop rejected drafts and
 * leave through device memory alone. Each query must get the bits that it gets when decoded alone,
 * from a dense cache that just fits, and those must agree with the definition. */
#include "attention.h"
#include "check/blocks.h"

enum { SEATS = 4, TOKENS = 4, ROWS = SEATS * TOKENS, KV_HEADS = 2, HEADS = 4, DIM = 64 };
enum { KV_WIDTH = KV_HEADS * DIM, WIDTH = HEADS * DIM, STEPS = 24 };
enum { PAGE_SLOTS = 16, TABLE = 512, CAPACITY = TABLE * PAGE_SLOTS, PAGES = SEATS * TABLE };

/* All that changes between steps. */
typedef struct batch {
    int32_t lengths[SEATS], offsets[SEATS + 1], slots[ROWS], table[SEATS][TABLE];
    float q[ROWS][WIDTH], keys[ROWS][KV_WIDTH], values[ROWS][KV_WIDTH];
} batch;

typedef struct results {
    float out[ROWS][WIDTH], lse[ROWS][HEADS];
} results;

typedef struct engine {
    tks_kv_cache cache, whole_text;
    tks_kv_append_args append;
    tks_attention_args attend;
    batch host, *on_device;
    int32_t starts[SEATS]; /* a sequence is the text from here */
    int32_t free_pages[PAGES], free_count;
    int32_t *prompt_slots;
    results *batched, *alone;
    random_state random;
} engine;

/* Token i's keys are text[i] and its values text[i + 1]. Its query comes from the next two rows. */
static float (*text)[KV_WIDTH];
static const float *text_on_device;
static int32_t text_length;

/* Multiples of 1/64, with 127/64 in each block, which every type of cache keeps exactly. */
static void make_text(void) {
    text_length = target_runs_on_cpu(&on) ? 1200 : CAPACITY;
    const size_t rows = (size_t)text_length + 3;
    text = must_allocate(rows, sizeof *text);
    random_state random = {3};
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < KV_WIDTH; i++)
            text[row][i] =
                (i % 32 == row % 32 ? 127 : (float)random_below(&random, 255) - 127) / 64;
}

static void make_query(float *q, int32_t token) {
    for (int i = 0; i < WIDTH; i++)
        q[i] = text[token + 2 + i / KV_WIDTH][(i + 7) % KV_WIDTH] / 1.3f;
}

/* Its memory starts as NaN. */
static tks_kv_cache new_cache(tks_type type, int64_t pages, int64_t page_slots) {
    const size_t bytes = (size_t)(pages * page_slots) * blocks_bytes(type, KV_WIDTH);
    char *ones = memset(must_allocate(bytes, 1), 0xff, bytes);
    const tks_kv_cache cache = kv_cache(device_copy(ones, bytes), device_copy(ones, bytes), type,
                                        pages, page_slots, KV_HEADS, DIM);
    free(ones);
    return cache;
}

static void append_text(const engine *e, const tks_kv_cache *cache, int32_t first,
                        const int32_t *slots, int32_t count) {
    device_write(e->prompt_slots, slots, (size_t)count * sizeof *slots);
    const float *keys = text_on_device + first * KV_WIDTH;
    const tks_kv_append_args args =
        kv_append_args(cache, keys, keys + KV_WIDTH, e->prompt_slots, count);
    must(tks_kv_append(&on.exec, &args));
}

/* Takes a page when a position first needs it. */
static int32_t slot_for(engine *e, int seat, int32_t position) {
    const int32_t page_slots = (int32_t)e->cache.page_slots;
    if (!e->attend.page_table) return seat * page_slots + position % page_slots;
    int32_t *page = &e->host.table[seat][position / page_slots];
    if (*page < 0) {
        int32_t *taken = &e->free_pages[random_below(&e->random, e->free_count)];
        *page = *taken, *taken = e->free_pages[--e->free_count];
    }
    return *page * page_slots + position % page_slots;
}

static void leave(engine *e, int seat) {
    for (int32_t *page = e->host.table[seat]; page < e->host.table[seat] + TABLE; page++)
        if (*page >= 0) e->free_pages[e->free_count++] = *page, *page = -1;
    e->host.lengths[seat] = 0;
}

/* A ring takes only the end of a prompt. */
static void join(engine *e, int seat) {
    static int32_t slots[CAPACITY];
    const int32_t room = text_length - STEPS * TOKENS;
    const int32_t length = (int32_t)(seat ? random_size(&e->random, room) - 1
                                          : room - random_below(&e->random, room / 2));
    e->starts[seat] = (int32_t)random_below(&e->random, room - length + 1);
    for (int32_t i = 0; i < length; i++)
        slots[i] = e->attend.ring && i < length - e->cache.page_slots ? -1 : slot_for(e, seat, i);
    append_text(e, &e->cache, e->starts[seat], slots, length);
    e->host.lengths[seat] = length;
}

static void plan_step(engine *e) {
    batch *host = &e->host;
    int32_t row = 0;
    for (int seat = 0; seat < SEATS; seat++) {
        int32_t *length = &host->lengths[seat];
        if (random_one_in(&e->random, 6))
            leave(e, seat);
        else if (*length == 0)
            join(e, seat);
        const int64_t tokens = *length ? random_below(&e->random, TOKENS + 1) : 0;
        host->offsets[seat] = row;
        for (int64_t i = 0; i < tokens; i++, row++, ++*length) {
            const int32_t token = e->starts[seat] + *length;
            host->slots[row] = slot_for(e, seat, *length);
            make_query(host->q[row], token);
            memcpy(host->keys[row], text[token], sizeof *text);
            memcpy(host->values[row], text[token + 1], sizeof *text);
        }
    }
    host->offsets[SEATS] = row;
    while (row < ROWS) host->slots[row++] = -1;
}

/* One head by the definition, in double, with the header's budget. */
static bool is_right(const results *got, const float *q, int head, int32_t first, int32_t end) {
    const int from = head / (HEADS / KV_HEADS) * DIM;
    double total = 0, slack = 1, sums[DIM] = {0}, magnitudes[DIM] = {0};
    for (int32_t token = first; token < end; token++) {
        double score = 0, reach = 0;
        for (int i = 0; i < DIM; i++) {
            const double term = (double)q[head * DIM + i] * text[token][from + i] / sqrt(DIM);
            score += term, reach += fabs(term);
        }
        const double weight = exp(score);
        total += weight, slack = fmax(slack, reach / 8);
        for (int i = 0; i < DIM; i++) {
            const double term = weight * text[token + 1][from + i];
            sums[i] += term, magnitudes[i] += fabs(term);
        }
    }
    bool holds = fabs(got->lse[0][head] - log(total)) <= 1e-5 * fmax(slack, fabs(log(total)));
    for (int i = 0; i < DIM; i++)
        holds &=
            fabs(got->out[0][head * DIM + i] * total - sums[i]) <= 1e-5 * slack * magnitudes[i];
    return holds;
}

/* The workspace is the batch's, whose size covers this call. */
static void expect_as_alone(const engine *e, int32_t row, int32_t start, int32_t length) {
    tks_kv_cache own = e->whole_text;
    const size_t skipped = (size_t)start * blocks_bytes(own.type, KV_WIDTH);
    own.keys = (char *)own.keys + skipped, own.values = (char *)own.values + skipped;
    own.page_slots = length;
    tks_attention_args args = attention_args(&own, e->on_device->q[row], e->alone->out, HEADS, 1);
    args.lse = e->alone->lse[0], args.window = e->attend.window;
    must(tks_attention(&on.exec, &args));
    static results alone;
    device_read(&alone, e->alone, sizeof alone);
    EXPECT(device_holds(e->batched->out[row], alone.out[0], sizeof alone.out[0]));
    EXPECT(device_holds(e->batched->lse[row], alone.lse[0], sizeof alone.lse[0]));
    const int32_t unseen = args.window && length > args.window ? length - (int32_t)args.window : 0;
    EXPECT(is_right(&alone, e->host.q[row], row % HEADS, start + unseen, start + length));
}

/* Then some of each sequence's drafts are rejected. Returns the number of queries. */
static int32_t check_step(engine *e) {
    const int32_t *offsets = e->host.offsets;
    for (int seat = 0; seat < SEATS; seat++) {
        const int32_t end = offsets[seat + 1], tokens = end - offsets[seat];
        for (int32_t row = offsets[seat]; row < end; row++)
            expect_as_alone(e, row, e->starts[seat], e->host.lengths[seat] - (end - 1 - row));
        if (tokens > 1) e->host.lengths[seat] -= (int32_t)random_below(&e->random, tokens);
    }
    return offsets[SEATS];
}

typedef enum layout { DENSE, PAGED, RING } layout;

static void set_up(engine *e, layout kind, tks_type type, int32_t window) {
    static int32_t in_order[CAPACITY];
    for (int32_t i = 0; i < CAPACITY; i++) in_order[i] = i;
    e->free_count = SEATS * (text_length / PAGE_SLOTS);
    memcpy(e->free_pages, in_order, sizeof e->free_pages);
    memset(e->host.table, 0xff, sizeof e->host.table);
    e->prompt_slots = device_zeros(sizeof in_order);
    text_on_device = device_copy(text, ((size_t)text_length + 1) * sizeof *text);
    e->whole_text = new_cache(type, 1, text_length);
    append_text(e, &e->whole_text, 0, in_order, text_length);

    e->cache = kind == PAGED
                   ? new_cache(type, e->free_count, PAGE_SLOTS)
                   : new_cache(type, SEATS, kind == RING ? window + TOKENS - 1 : text_length);
    batch *in = e->on_device = device_zeros(sizeof(batch));
    e->batched = device_zeros(sizeof(results)), e->alone = device_zeros(sizeof(results));
    e->append = kv_append_args(&e->cache, in->keys, in->values, in->slots, ROWS);
    e->attend = attention_args(&e->cache, in->q, e->batched->out, HEADS, SEATS);
    e->attend.lse = e->batched->lse[0], e->attend.lengths = in->lengths;
    e->attend.query_offsets = in->offsets, e->attend.tokens = TOKENS;
    e->attend.window = window, e->attend.ring = kind == RING;
    if (kind == PAGED) e->attend.page_table = in->table[0], e->attend.page_table_width = TABLE;
    RESERVE(kv_append, &e->append);
    RESERVE(attention, &e->attend);
}

static void queue_step(const engine *e) {
    must(tks_kv_append(&on.exec, &e->append));
    must(tks_attention(&on.exec, &e->attend));
}

static void serve(layout kind, tks_type type, int32_t window) {
    engine *e = must_allocate(1, sizeof *e);
    e->random = random_stream((uint64_t)type, (uint64_t)window);
    set_up(e, kind, type, window);
    tks_graph *graph = NULL;
    must(tks_graph_begin(&on.exec));
    queue_step(e);
    must(tks_graph_end(&on.exec, &graph));
    int32_t queries = 0;
    for (int step = 0; step < STEPS; step++) {
        plan_step(e);
        device_write(e->on_device, &e->host, sizeof e->host);
        must(tks_graph_launch(&on.exec, graph));
        queries += check_step(e);
    }
    EXPECT(queries > 2 * STEPS);
    release_memory();
    tks_graph_destroy(graph);
    free(e);
}

bool test_serving(void) {
    make_text();
    serve(PAGED, TKS_F16, 0);
    serve(PAGED, TKS_F32, 300);
    serve(DENSE, TKS_Q8_0, 0);
    serve(RING, TKS_BF16, 70);
    free(text);
    return true;
}
