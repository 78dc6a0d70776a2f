/* Times back-to-back calls that go round a rotation's slots. */
#ifndef TKS_CLI_BENCH_TIMER_H
#define TKS_CLI_BENCH_TIMER_H

#include "bench/rotation.h"

enum { ONCE_CALLS = 3 };
enum { MAX_TURN_CALLS = 8192 }; /* so that a tiny shape's graph stays a reasonable size */

typedef struct stopwatch {
    bool once;           /* makes ONCE_CALLS direct calls, for a profiler, and times nothing */
    bool is_warm;        /* the device has been kept busy */
    int64_t graph_calls; /* the fewest that a graph holds, if that is more than usual */
} stopwatch;

typedef struct timing {
    int64_t bytes;
    double us, floor_us, naive_us;
} timing;

/* The calls that go once round some operands. */
typedef struct turn {
    const target *on;
    int64_t calls;
    tks_status (*queue)(const tks_exec *exec, const void *operands, int64_t call);
    const void *operands;
    bool waits; /* so no graph can hold it */
} turn;

static inline int64_t max_turn_calls(const stopwatch *watch) {
    return watch->once ? ONCE_CALLS : MAX_TURN_CALLS;
}

/* Microseconds per call: the median over replays of a graph of such calls, by the device's clock.
 * A CPU makes the same calls directly, by the host's clock. */
double time_turn(stopwatch *watch, turn timed);

/* The same, but on a CPU the faster of one thread and all. */
double time_floor_turn(stopwatch *watch, turn timed);

/* These two time a rotation's turn. */
double time_step(stopwatch *watch, const rotation *slots, bench_step step);
double time_floor(stopwatch *watch, const rotation *slots);

#endif
