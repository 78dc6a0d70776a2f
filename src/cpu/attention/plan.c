/* The leaves of all bands form one line, on which each is as long as it takes. Threads take ranges
 * of that line, so one long sequence spreads as evenly as many short ones. */
#include "cpu/attention/plan.h"

#include "cpu/kernels.h"
#include "cpu/schedule.h"

enum {
    SLOTS_PER_THREAD = 16,
    MAX_SLOTS = 1024,
    LEAVES_PER_THREAD = 4,  /* with fewer, bands get fewer heads */
    READ_COST = 4,          /* of a row, in the queries that take as long to multiply it */
    PRODUCTS_PER_LOGIT = 12 /* that take about as long */
};

/* Where a sequence begins: on the line, and among the slots. */
typedef struct sequence_start {
    int64_t item, slot;
} sequence_start;

/* Offsets into the scratch. */
typedef struct scratch_layout {
    size_t partial_bytes, worker_bytes, own; /* the last within a worker's */
    size_t arrivals, slots, workers, end;
    int64_t slot_count;
} scratch_layout;

typedef struct plan {
    const tks_attention_job *job;
    stage_set stages;
    band_task task;
    int64_t most_heads; /* of a band */
    int piece_shift;
    scratch_layout layout;
    char *scratch;
    sequence_start *starts; /* [batch + 1] */
} plan;

/* How a sequence is cut into bands and leaves. */
typedef struct cut {
    tks_sequence sequence;
    tks_span seen;
    int64_t first_leaf, leaves;
    int64_t band_heads, head_bands; /* one of the two is 1 */
    int64_t head_queries;           /* in a band */
    int64_t bands, leaf_items;
    int64_t band_slots; /* 0 if each band stays whole */
} cut;

/* Every term grows with the shape, so the size covers all smaller ones. */
static scratch_layout layout_of(const tks_device *device, const tks_attention_job *job) {
    const int64_t threads = device->info.processors;
    const int64_t queries = min_i64((int64_t)job->heads * job->tokens, BAND_QUERIES);
    const int64_t leaves = divide_up(tks_longest_span(job) + job->tokens, LEAF) + 1;
    const int levels = 64 - __builtin_clzll(leaves);
    scratch_layout to;
    to.slot_count = min_i64(min_i64(threads > 1 ? threads * SLOTS_PER_THREAD : 0, MAX_SLOTS),
                            leaves * job->batch * job->cache.kv_heads * job->group);
    to.partial_bytes = sizeof(partial_sums) + whole_lines(queries * padded(job->cache.values.dim));
    to.own = sizeof(band_scratch) + queries * sizeof(query_row);
    to.worker_bytes = to.own + (levels + 1) * to.partial_bytes;
    to.arrivals = whole_lines((job->batch + 1) * (int64_t)sizeof(sequence_start) / 4);
    to.slots = to.arrivals + MAX_SLOTS * sizeof(atomic_bool);
    to.workers = to.slots + to.slot_count * to.partial_bytes;
    to.end = to.workers + threads * to.worker_bytes;
    return to;
}

size_t PER_ISA(attention_workspace)(const tks_device *device, const tks_attention_job *job) {
    return workspace_for(layout_of(device, job).end);
}

static cut cut_of(const plan *all, int32_t index) {
    const tks_attention_job *job = all->job;
    cut to = {.sequence = tks_sequence_of(job, index)};
    const int64_t queries = (int64_t)to.sequence.tokens * job->group;
    if (queries == 0) return to;
    to.seen = tks_seen_by_any(job, to.sequence);
    to.first_leaf = to.seen.first / LEAF;
    const int64_t last_leaf = max_i64(to.seen.end - 1, 0) / LEAF;
    to.leaves = last_leaf - to.first_leaf + 1;

    const int64_t fitting = max_i64(min_i64(BAND_QUERIES / queries, all->most_heads), 1);
    to.band_heads = divide_up(job->cache.kv_heads, divide_up(job->cache.kv_heads, fitting));
    to.head_bands = divide_up(queries, BAND_QUERIES);
    to.head_queries = min_i64(queries, BAND_QUERIES);
    to.bands = divide_up(job->cache.kv_heads, to.band_heads) * to.head_bands;
    to.leaf_items = to.band_heads * (to.head_queries + READ_COST);
    if (to.leaves > INT64_C(1) << all->piece_shift)
        to.band_slots = (last_leaf >> all->piece_shift) - (to.first_leaf >> all->piece_shift) + 1;
    return to;
}

/* Fills in the starts, and returns how many leaves all bands have. */
static int64_t lay_out_line(const plan *all) {
    sequence_start next = {0, 0};
    int64_t leaves = 0;
    for (int32_t i = 0; i < all->job->batch; i++) {
        const cut one = cut_of(all, i);
        all->starts[i] = next;
        leaves += one.bands * one.leaves;
        next.item += one.bands * one.leaves * one.leaf_items;
        next.slot += one.bands * one.band_slots;
    }
    all->starts[all->job->batch] = next;
    return leaves;
}

/* The first leaf, at or after an item of its band, at which threads may divide the band. */
static int64_t boundary_at(const plan *all, const cut *one, int64_t item) {
    const int64_t end = one->first_leaf + one->leaves, piece = INT64_C(1) << all->piece_shift;
    if (item <= 0) return one->first_leaf;
    if (!one->band_slots) return end;
    return min_i64((one->first_leaf + divide_up(item, one->leaf_items) + piece - 1) & -piece, end);
}

static void find_queries(const cut *one, int64_t number, band *to) {
    const tks_attention_job *job = to->job;
    const int32_t first = (int32_t)(number % one->head_bands * BAND_QUERIES);
    to->seen = one->seen;
    to->first_head = number / one->head_bands * one->band_heads;
    to->heads = min_i64(one->band_heads, job->cache.kv_heads - to->first_head);
    to->head_queries = min_i64(one->head_queries, one->sequence.tokens * job->group - first);
    to->queries = 0;
    for (int64_t head = to->first_head; head < to->first_head + to->heads; head++) {
        for (int32_t i = first; i < first + to->head_queries; i++) {
            const int32_t token = i / job->group;
            to->each[to->queries++] = (band_query){one->sequence.first_row + token,
                                                   (int32_t)head * job->group + i % job->group,
                                                   tks_seen_by(job, one->sequence, token)};
        }
    }
}

/* The items count from the sequence's start. */
static void run_sequence(const plan *all, int32_t index, int64_t first, int64_t end, char *own) {
    const scratch_layout *layout = &all->layout;
    const cut one = cut_of(all, index);
    const int64_t band_items = one.leaves * one.leaf_items;
    if (one.bands == 0) return;
    band share;
    share.job = all->job, share.stages = all->stages, share.sequence = index;
    share.scratch = (band_scratch *)own;
    for (int64_t i = max_i64(first, 0) / band_items; i < one.bands && i * band_items < end; i++) {
        share.first_leaf = boundary_at(all, &one, first - i * band_items);
        share.end_leaf = boundary_at(all, &one, end - i * band_items);
        if (share.first_leaf == share.end_leaf) continue;
        const int64_t slot = all->starts[index].slot + i * one.band_slots;
        const band_tree tree = {one.first_leaf,
                                one.first_leaf + one.leaves,
                                all->piece_shift,
                                layout->partial_bytes,
                                own + layout->own,
                                all->scratch + layout->slots + slot * layout->partial_bytes,
                                (atomic_bool *)(all->scratch + layout->arrivals) + slot};
        find_queries(&one, i, &share);
        PER_ISA(begin_band)(&share);
        all->task(&share, &tree);
    }
}

static void run_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const plan *all = opaque;
    char *own = all->scratch + all->layout.workers + worker * all->layout.worker_bytes;
    int32_t index = 0;
    for (int32_t jump = TKS_ATTENTION_MAX_BATCH; jump; jump /= 2)
        if (index + jump < all->job->batch && all->starts[index + jump].item <= first)
            index += jump;
    for (; index < all->job->batch && all->starts[index].item < end; index++)
        run_sequence(all, index, first - all->starts[index].item, end - all->starts[index].item,
                     own);
}

void PER_ISA(run_bands)(const tks_exec *exec, const tks_attention_job *job, stage_set stages,
                        band_task task) {
    enum { WHOLE_BANDS = 31 };
    const int64_t threads = exec->device->info.processors;
    plan all = {job,
                stages,
                task,
                job->cache.kv_heads,
                threads > 1 ? 0 : WHOLE_BANDS,
                layout_of(exec->device, job),
                scratch_of(exec),
                (sequence_start *)scratch_of(exec)};
    const sequence_start *total = &all.starts[job->batch];
    while (lay_out_line(&all) < LEAVES_PER_THREAD * threads && threads > 1 && all.most_heads > 1)
        all.most_heads /= 2;
    while (total->slot > all.layout.slot_count) {
        all.piece_shift++;
        lay_out_line(&all);
    }
    atomic_bool *arrivals = (atomic_bool *)(all.scratch + all.layout.arrivals);
    for (int64_t i = 0; i < total->slot; i++) atomic_init(&arrivals[i], false);
    const int64_t columns =
        (stages & SCORES ? job->cache.keys.dim : 0) + (stages & APPLY ? job->cache.values.dim : 0);
    run_ranges(exec->device, total->item, columns * LEAF / PRODUCTS_PER_LOGIT, run_range, &all);
}
