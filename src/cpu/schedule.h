/* How work is shared among threads. Nothing here changes a result's bits. */
#ifndef TKS_CPU_SCHEDULE_H
#define TKS_CPU_SCHEDULE_H

#include "core/device.h"
#include "cpu/simd.h"

enum {
    TASK_MIN_ELEMENTS = 1 << 15, /* several microseconds: less would not repay waking a thread */
    TASKS_PER_THREAD = 8,        /* so that a thread that starts late or runs slowly does less */
    SPLIT_MIN_WIDTH = 2 * TASK_MIN_ELEMENTS,
    SPLIT_ROWS_PER_THREAD = 4 /* with more rows than this, whole rows balance well enough */
};

typedef void (*range_task)(const void *job, int64_t first, int64_t end);

typedef struct ranges {
    range_task task;
    const void *job;
    int64_t items, count;
} ranges;

static inline void run_range(void *opaque, int64_t index) {
    const ranges *all = opaque;
    all->task(all->job, all->items * index / all->count, all->items * (index + 1) / all->count);
}

/* Covers [0, items) with calls of `task`. An item costs about as much as `item_elements` logits. */
static inline void run_ranges(const tks_device *device, int64_t items, int64_t item_elements,
                              range_task task, const void *job) {
    const int64_t threads = device->info.processors, elements = items * item_elements;
    if (threads == 1 || items == 1 || elements < 2 * (int64_t)TASK_MIN_ELEMENTS) {
        task(job, 0, items);
        return;
    }
    /* Whole rounds of tasks, and a second round only where tasks stay long. */
    const int64_t worthwhile = elements / TASK_MIN_ELEMENTS;
    const int64_t rounds = min_i64(max_i64(worthwhile / 4 / threads, 1), TASKS_PER_THREAD);
    ranges all = {task, job, items, min_i64(min_i64(items, worthwhile), rounds * threads)};
    tks_parallel(device, all.count, run_range, &all);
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

/* Split rows each need `row_bytes` of scratch, in which their threads meet. */
static inline size_t split_workspace(const tks_device *device, int64_t rows, int64_t width,
                                     size_t row_bytes) {
    const size_t split_rows = (size_t)most_split_rows(device, rows, width);
    return split_rows ? TKS_WORKSPACE_HEADER_BYTES + split_rows * row_bytes : 0;
}

static inline void *split_scratch(const tks_exec *exec) {
    return (char *)exec->workspace + TKS_WORKSPACE_HEADER_BYTES;
}

/* Whether a call's bytes would be gone from the cache before anything reads them again. */
static inline bool exceeds_cache(const tks_device *device, int64_t bytes) {
    enum { USABLE_CACHE_BYTES = 32 << 20 }; /* of a server's, which many cores share */
    const int64_t cache = device->info.cache_bytes;
    return bytes > (cache > 0 ? min_i64(cache, USABLE_CACHE_BYTES) : USABLE_CACHE_BYTES);
}

#endif
