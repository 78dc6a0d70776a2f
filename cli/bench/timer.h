/* Times back-to-back calls that go round a rotation's slots. */
#ifndef TKS_CLI_BENCH_TIMER_H
#define TKS_CLI_BENCH_TIMER_H

#include "bench/rotation.h"

/* Microseconds per call: the median over replays of a graph of such calls, by the device's clock.
 * A device with no graphs makes the same calls directly, by the host's clock. */
double time_step(const rotation *slots, bench_step step, double warm_up_seconds);

#endif
