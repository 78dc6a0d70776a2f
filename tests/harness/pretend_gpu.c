/* Makes the first device that is given a stream act like a GPU: it needs a workspace, records and
 * replays graphs, and runs the faulty kernels. So the parts of `check` and `bench` that only a GPU
 * reaches are tested on any machine. The reference, opened later, has no stream and is left alone.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "cli.h"
#include "faults.h"

#define SECONDS_PER_CALL 1e-3

int __real_clock_gettime(clockid_t clock, struct timespec *time);
tks_status __real_tks_stream_create(const tks_device *device, void **stream);
tks_status __real_tks_floor(const tks_exec *exec, const tks_floor_args *args);
tks_status __real_tks_topk_workspace(const tks_device *device, const tks_topk_args *args,
                                     size_t *bytes);

#define ARGUMENTS(name) tks_##name##_args name;

typedef struct call {
    tks_status (*kernel)(const struct call *made);
    tks_exec exec;
    union {
        tks_floor_args floor;
        EACH_OPERATION(ARGUMENTS)
        EACH_CACHE_OPERATION(ARGUMENTS)
    };
    tks_kv_cache cache; /* the caller's need not outlive the call */
    struct call *next;
} call;

struct tks_graph {
    call *first, **end;
    int calls, replays;
};

static const tks_device *pretender;
static tks_graph *recording;
static time_t seconds_skipped;
bool is_busy;

static tks_status run(const call *made) {
    const tks_status status = made->kernel(made);
    is_busy = true;
    return status;
}

static tks_status queue(call made) {
    if (!recording) return run(&made);
    call *kept = must_allocate(1, sizeof *kept);
    *kept = made;
    *recording->end = kept;
    recording->end = &kept->next;
    recording->calls++;
    return TKS_OK;
}

tks_status __wrap_tks_stream_create(const tks_device *device, void **stream) {
    static atomic_flag is_taken = ATOMIC_FLAG_INIT;
    *stream = NULL;
    if (atomic_flag_test_and_set(&is_taken)) return TKS_OK;
    pretender = device;
    return __real_tks_stream_create(device, stream);
}

bool __wrap_target_runs_at_once(const target *on) { return !on->exec.stream; }

tks_status __wrap_tks_synchronize(const tks_exec *exec) {
    if (!exec->stream) return TKS_OK;
    if (recording) die("waited for a stream while it was being recorded");
    is_busy = false;
    return TKS_OK;
}

tks_status __wrap_tks_topk_workspace(const tks_device *device, const tks_topk_args *args,
                                     size_t *bytes) {
    if (fault_is("claims_to_lack_it") && device == pretender) return TKS_UNSUPPORTED;
    const tks_status status = __real_tks_topk_workspace(device, args, bytes);
    if (*bytes < 20000) *bytes = 20000;
    return status;
}

#define WRAP(name)                                                                                 \
    static tks_status run_##name(const call *made) {                                               \
        return faulty_##name(&made->exec, made->name);                                             \
    }                                                                                              \
    tks_status __wrap_tks_##name(const tks_exec *exec, const tks_##name##_args *args) {            \
        if (!exec->stream) return __real_tks_##name(exec, args);                                   \
        return queue((call){run_##name, *exec, .name = *args});                                    \
    }
EACH_OPERATION(WRAP)

#define WRAP_WITH_CACHE(name)                                                                      \
    static tks_status run_##name(const call *made) {                                               \
        tks_##name##_args args = made->name;                                                       \
        if (args.cache) args.cache = &made->cache;                                                 \
        return faulty_##name(&made->exec, args);                                                   \
    }                                                                                              \
    tks_status __wrap_tks_##name(const tks_exec *exec, const tks_##name##_args *args) {            \
        if (!exec->stream) return __real_tks_##name(exec, args);                                   \
        const tks_kv_cache cache = args->cache ? *args->cache : (tks_kv_cache){0};                 \
        return queue((call){run_##name, *exec, .name = *args, .cache = cache});                    \
    }
EACH_CACHE_OPERATION(WRAP_WITH_CACHE)

static tks_status run_floor(const call *made) {
    return __real_tks_floor(&made->exec, &made->floor);
}

tks_status __wrap_tks_floor(const tks_exec *exec, const tks_floor_args *args) {
    return queue((call){run_floor, *exec, .floor = *args});
}

tks_status __wrap_tks_graph_begin(const tks_exec *exec) {
    if (recording || !exec->stream) die("began a graph inside another, or on the default stream");
    recording = must_allocate(1, sizeof *recording);
    recording->end = &recording->first;
    return TKS_OK;
}

tks_status __wrap_tks_graph_end(const tks_exec *exec, tks_graph **graph) {
    *graph = recording;
    recording = NULL;
    return TKS_OK;
}

tks_status __wrap_tks_graph_launch(const tks_exec *exec, tks_graph *graph) {
    if (fault_is("graph_runs_once") && graph->replays++ > 0) return TKS_OK;
    for (const call *made = graph->first; made; made = made->next) must(run(made));
    return TKS_OK;
}

/* Only the first replay is carried out, and the clock gives every call the same time. */
tks_status __wrap_tks_graph_time(const tks_exec *exec, tks_graph *graph, double *seconds) {
    *seconds = graph->calls * SECONDS_PER_CALL;
    seconds_skipped++;
    return graph->replays++ ? TKS_OK : __wrap_tks_graph_launch(exec, graph);
}

/* To the host, each timed replay takes a second, so no warm-up is really waited for. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
    const int status = __real_clock_gettime(clock, time);
    time->tv_sec += seconds_skipped;
    return status;
}

void __wrap_tks_graph_destroy(tks_graph *graph) {
    for (call *made = graph ? graph->first : NULL, *next; made; made = next) {
        next = made->next;
        free(made);
    }
    free(graph);
}
