/* Times back-to-back calls that go round a rotation's slots. */
#ifndef TKS_CLI_BENCH_TIMER_H
#define TKS_CLI_BENCH_TIMER_H

#include "bench/rotation.h"

enum { ONCE_CALLS = 3 };

typedef struct stopwatch {
    bool once;    /* makes ONCE_CALLS direct calls, for a profiler, and times nothing */
    bool is_warm; /* the device has been kept busy */
} stopwatch;

typedef struct timing {
    int64_t bytes;
    double us, floor_us, naive_us;
} timing;

/* Microseconds per call: the median over replays of a graph of such calls, by the device's clock.
 * A device with no graphs makes the same calls directly, by the host's clock. */
double time_step(stopwatch *watch, const rotation *slots, bench_step step);

#endif
