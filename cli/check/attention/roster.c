#include "check/attention/roster.h"

#include <stdlib.h>

/* The steps by which a roster gets cheaper. Each further one shortens the sequences. */
enum { AS_DRAWN, PAGED, SHARED, SHORTER };

enum { MAX_TABLE_ENTRIES = 1 << 16, UNASSIGNED = -2 };

typedef struct draft {
    const scene *all;
    wish wanted;
    random_state *random;
    int thrift;
    roster line;
} draft;

static int32_t greater(int32_t a, int32_t b) { return a > b ? a : b; }

static bool may_have_pages(const scene *all) { return all->computes == STAGE_FUSED; }

static int32_t longest_allowed(const draft *make) {
    if (make->thrift < SHORTER) return INT32_MAX;
    const int shift = 2 * (make->thrift - SHORTER);
    return shift < 31 ? make->all->shape.span / 2 >> shift : 0;
}

/* The sequences take turns. The longest keeps one place for as long as anything else can give. */
static int pick_sequence(const draft *make, int32_t index, int32_t lead) {
    const scene *all = make->all;
    const int32_t longest = longest_allowed(make);
    if (index == lead) return longest || make->line.batch == 1 ? 0 : 1;
    if (make->line.is_shared && !may_have_pages(all)) return 0;
    const int turn = (index - lead + make->line.batch) % make->line.batch % all->count;
    return sequence_span(&all->sequences[turn]) <= longest ? turn : 1;
}

static void number_rows(roster *line, int32_t first) {
    for (member *one = line->members; one < line->members + line->batch; one++)
        one->first_row = first, first += one->rows;
}

static void draw_members(draft *make) {
    const scene *all = make->all;
    roster *line = &make->line;
    random_state *random = make->random;
    const token_choice choice = make->wanted.tokens;
    const int32_t most = all->shape.tokens, lead = (int32_t)random_below(random, line->batch);
    line->is_ragged = choice == TOKENS_RAGGED;
    line->tokens = choice == TOKENS_ONE    ? 1
                   : choice == TOKENS_EVEN ? (int32_t)(1 + random_below(random, most))
                                           : most;
    if (line->is_ragged && random_one_in(random, 4))
        line->tokens += (int32_t)random_below(random, TKS_ATTENTION_MAX_TOKENS - most + 1);
    line->members = must_allocate((size_t)line->batch + 1, sizeof(member));
    for (int32_t i = 0; i < line->batch; i++) {
        member *one = &line->members[i];
        one->sequence = pick_sequence(make, i, lead);
        one->home = line->is_shared ? one->sequence : i;
        one->tokens = line->is_ragged ? (int32_t)(1 + random_below(random, most)) : line->tokens;
        one->rows = one->tokens;
        if (line->is_ragged && i != lead && random_one_in(random, 5))
            one->tokens = 0, one->rows = random_one_in(random, 3) ? line->tokens + 1 : 0;
        one->first_token = (int32_t)random_below(random, most - greater(one->tokens, 1) + 1);
        const int32_t last = one->first_token + greater(one->tokens, 1) - 1;
        one->length = scene_seen(all, &all->sequences[one->sequence], last).end;
        line->rows += one->rows;
    }
    const int32_t before = line->is_ragged ? (int32_t)random_below(random, 3) : 0;
    number_rows(line, before);
    line->rows += before + (line->is_ragged ? (int32_t)random_below(random, 3) : 0);
}

span roster_stored(const scene *all, const roster *line, const member *one) {
    const sequence *whole = &all->sequences[one->sequence];
    if (line->is_shared) return (span){whole->first, whole->length};
    if (!one->tokens) return (span){0, 0};
    return (span){scene_seen(all, whole, one->first_token).first, one->length};
}

static int32_t draw_page_slots(const draft *make) {
    static const int32_t sizes[] = {1, 2, 3, 7, 8, 16, 16, 16, 32, 48, 64, 100, 256, 1000};
    for (;;) {
        const int32_t slots = RANDOM_CHOICE(make->random, sizes);
        const bool is_too_large = make->thrift > SHARED && slots > 16;
        if (make->all->hole_slots % slots == 0 && !is_too_large) return slots;
    }
}

static int32_t least_capacity(const draft *make) {
    const scene *all = make->all;
    const roster *line = &make->line;
    /* No page may hold both ends of a window, if only one of them is to be missing. */
    if (line->is_ring)
        return all->window + greater(line->tokens, line->is_shared ? all->shape.tokens : 1) - 1 +
               (all->hole_slots ? line->page_slots : 0);
    int32_t capacity = 1;
    for (const member *one = line->members; one < line->members + line->batch; one++)
        capacity = greater(capacity, greater(one->length, roster_stored(all, line, one).end));
    return capacity;
}

/* A page table makes it cheap to put a short context into a huge cache. */
static void draw_capacity(draft *make, bool is_paged) {
    roster *line = &make->line;
    random_state *random = make->random;
    const int32_t unit = line->page_slots = is_paged ? draw_page_slots(make) : 1;
    const int32_t least = (least_capacity(make) + unit - 1) / unit;
    int32_t units = least;
    if (!make->wanted.is_plain && random_one_in(random, 2))
        units += (int32_t)random_size(random, is_paged ? MAX_TABLE_ENTRIES / (line->batch + 1) + 1
                                                       : least / 2 + 20);
    if ((int64_t)units * unit > TKS_ATTENTION_MAX_SPAN) units = least;
    const bool is_bounded =
        may_have_pages(make->all) && make->all->window && make->all->window != INT32_MAX;
    if ((int64_t)units * unit > TKS_ATTENTION_MAX_SPAN && !is_bounded) {
        draw_capacity(make, is_paged); /* these pages do not divide the longest span */
        return;
    }
    line->capacity = units * unit;
    line->table_width = is_paged ? units : 0;
    if (!is_paged) line->page_slots = line->capacity, line->pages = line->batch;
}

static int32_t homes(const draft *make) {
    return make->line.is_shared ? make->all->count : make->line.batch;
}

/* Numbers the pages that hold something. */
static void assign_pages(draft *make) {
    const scene *all = make->all;
    roster *line = &make->line;
    const size_t entries = (size_t)homes(make) * (size_t)line->table_width;
    line->tables = must_allocate(entries + 1, sizeof(int32_t));
    for (size_t i = 0; i < entries; i++) line->tables[i] = UNASSIGNED;
    for (const member *one = line->members; one < line->members + line->batch; one++) {
        const span stored = roster_stored(all, line, one);
        int32_t *table = line->tables + (size_t)one->home * (size_t)line->table_width;
        for (int64_t at = stored.first; at < stored.end;
             at += line->page_slots - at % line->page_slots) {
            int32_t *entry = &table[at % line->capacity / line->page_slots];
            if (*entry == UNASSIGNED &&
                !scene_hides(all, &all->sequences[one->sequence], (int32_t)at))
                *entry = line->pages++;
        }
    }
}

/* Shuffles the pages, and points the other entries outside the cache. */
static void scatter_pages(draft *make) {
    roster *line = &make->line;
    line->pages += (int32_t)random_below(make->random, 2);
    const int32_t outside[] = {-1, -1, line->pages, INT32_MAX, INT32_MIN};
    int32_t *order = must_allocate((size_t)line->pages + 1, sizeof *order);
    for (int32_t i = 0; i < line->pages; i++) {
        const int64_t other = random_below(make->random, i + 1);
        order[i] = order[other], order[other] = i;
    }
    for (int64_t i = 0; i < (int64_t)homes(make) * line->table_width; i++)
        line->tables[i] = line->tables[i] == UNASSIGNED ? RANDOM_CHOICE(make->random, outside)
                                                        : order[line->tables[i]];
    free(order);
}

static bool is_affordable(const draft *make) {
    const scene *all = make->all;
    const roster *line = &make->line;
    const int64_t dims = all->shape.key_dim + all->shape.value_dim;
    const int64_t pages = line->is_shared && !line->table_width ? 1 : line->pages;
    const int64_t slot_bytes =
        all->shape.kv_heads * (int64_t)(scene_stores(all, CACHE_KEYS) * all->row_bytes[0] +
                                        scene_stores(all, CACHE_VALUES) * all->row_bytes[1]);
    const int64_t floats = dims + (all->computes == STAGE_FUSED ? 0 : line->capacity);
    const int64_t bytes =
        pages * line->page_slots * slot_bytes +
        4 * ((int64_t)line->rows * all->heads * floats + (int64_t)line->batch * line->table_width);
    int64_t products = 0;
    for (const member *one = line->members; one < line->members + line->batch; one++)
        products += (sequence_span(&all->sequences[one->sequence]) + 16) * one->tokens;
    return bytes <= make->wanted.max_bytes &&
           products * all->heads * (dims + 16) <= make->wanted.max_products;
}

static void draw(draft *make) {
    const scene *all = make->all;
    random_state *random = make->random;
    const bool varies = !make->wanted.is_plain;
    roster *line = &make->line;
    *line = (roster){.batch = make->wanted.batch};
    const bool is_paged = may_have_pages(all) && (all->hole_slots || make->thrift >= PAGED ||
                                                  (varies && random_one_in(random, 2)));
    line->is_shared =
        !all->appends &&
        (is_paged ? make->thrift >= SHARED || random_one_in(random, 4) : make->thrift == SHARED);
    line->is_ring = all->is_far || (may_have_pages(all) && varies && all->window &&
                                    all->window != INT32_MAX && random_one_in(random, 2));
    draw_members(make);
    draw_capacity(make, is_paged);
}

roster roster_draw(const scene *all, wish wanted, random_state *random) {
    for (draft make = {all, wanted, random, .thrift = AS_DRAWN};; make.thrift++) {
        draw(&make);
        const bool must_do = make.wanted.batch <= 1;
        /* Once before the tables are made, which may be what is too large. */
        if (must_do || is_affordable(&make)) {
            if (make.line.table_width) assign_pages(&make), scatter_pages(&make);
            if (must_do || is_affordable(&make)) return make.line;
        }
        roster_destroy(&make.line);
        if (!longest_allowed(&make)) make.wanted.batch /= 2;
    }
}

void roster_destroy(roster *line) {
    free(line->members);
    free(line->tables);
}

void roster_reverse(roster *line) {
    const int32_t first_row = line->members[0].first_row;
    for (int32_t i = 0, j = line->batch - 1; i < j; i++, j--) {
        const member kept = line->members[i];
        line->members[i] = line->members[j], line->members[j] = kept;
    }
    number_rows(line, first_row);
}

int64_t roster_slot(const roster *line, int32_t index, int32_t position) {
    const int32_t slot = position % line->capacity;
    if (!line->table_width) return (int64_t)index * line->page_slots + slot;
    const int64_t page = line->tables[(int64_t)line->members[index].home * line->table_width +
                                      slot / line->page_slots];
    return page < 0 || page >= line->pages ? -1 : page * line->page_slots + slot % line->page_slots;
}

void roster_describe(const roster *line, char *text, size_t capacity) {
    char pages[48] = "dense";
    if (line->table_width)
        snprintf(pages, sizeof pages, "%d pages of %d", line->pages, line->page_slots);
    snprintf(text, capacity, "batch %d, tokens %d%s, %s %d, %s%s", line->batch, line->tokens,
             line->is_ragged ? " at most, by offsets" : "", line->is_ring ? "ring of" : "capacity",
             line->capacity, pages, line->is_shared ? ", shared" : "");
}
