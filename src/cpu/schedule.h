/* How work is shared among threads. Nothing here changes a result's bits. */
#ifndef TKS_CPU_SCHEDULE_H
#define TKS_CPU_SCHEDULE_H

#include <stdatomic.h>

#include "core/device.h"
#include "cpu/simd.h"

enum {
    RANGE_MIN_ELEMENTS = 1 << 14, /* several microseconds: less would not repay waking a thread */
    RANGES_PER_THREAD = 8,        /* so that a thread that starts late or runs slowly does less */
    SPLIT_MIN_WIDTH = 1 << 16,    /* a split row costs a second meeting of the threads */
    SPLIT_ROWS_PER_THREAD = 4     /* with more rows than this, whole rows balance well enough */
};

/* No two calls at once have the same `worker`, which is less than both the items and the threads.
 */
typedef void (*range_task)(const void *job, int64_t first, int64_t end, int64_t worker);

typedef struct ranges {
    range_task task;
    const void *job;
    int64_t items, count;
    _Atomic int64_t next;
} ranges;

static inline void run_worker(void *opaque, int64_t worker) {
    ranges *all = opaque;
    for (int64_t i = worker; i < all->count; i = atomic_fetch_add(&all->next, 1))
        all->task(all->job, all->items * i / all->count, all->items * (i + 1) / all->count, worker);
}

/* Covers [0, items) with calls of `task`. An item costs about as much as `item_elements` logits. */
static inline void run_ranges(const tks_device *device, int64_t items, int64_t item_elements,
                              range_task task, const void *job) {
    const int64_t worthwhile = items * item_elements / RANGE_MIN_ELEMENTS;
    const int64_t workers = min_i64(min_i64(items, worthwhile), device->info.processors);
    if (workers <= 1) {
        task(job, 0, items, 0);
        return;
    }
    /* Whole rounds of ranges, and further rounds only where ranges stay long. */
    const int64_t rounds = min_i64(max_i64(worthwhile / 8 / workers, 1), RANGES_PER_THREAD);
    ranges all = {task, job, items, min_i64(items, rounds * workers), workers};
    tks_parallel(device, workers, run_worker, &all);
}

/* The most rows that a call of this shape, or a smaller one, splits among threads. */
static inline int64_t most_split_rows(const tks_device *device, int64_t rows, int64_t width) {
    const int64_t threads = device->info.processors;
    if (threads == 1 || width < SPLIT_MIN_WIDTH) return 0;
    return min_i64(rows, SPLIT_ROWS_PER_THREAD * threads);
}

static inline bool splits_rows(const tks_device *device, int64_t rows, int64_t width) {
    return rows <= most_split_rows(device, rows, width) && rows % device->info.processors != 0;
}

/* The workspace that holds so much scratch. */
static inline size_t workspace_for(size_t scratch_bytes) {
    return scratch_bytes ? TKS_WORKSPACE_HEADER_BYTES + LINE_BYTES + scratch_bytes : 0;
}

/* Aligned to a line. */
static inline char *scratch_of(const tks_exec *exec) {
    char *start = (char *)exec->workspace + TKS_WORKSPACE_HEADER_BYTES;
    return start + -(uintptr_t)start % LINE_BYTES;
}

/* Whether `arrays` of so many bytes each would leave the cache before anything reads them again. */
static inline bool exceeds_cache(const tks_device *device, int64_t bytes, int64_t arrays) {
    enum { USABLE_BYTES = 32 << 20 }; /* of a server's cache, which many cores share */
    const int64_t cache = device->info.cache_bytes;
    return bytes > (cache > 0 ? min_i64(cache, USABLE_BYTES) : USABLE_BYTES) / arrays;
}

#endif
