#include "bench/timer.h"

#include <stdlib.h>
#include <time.h>

/* A graph holds enough calls to dilute the cost of launching it. Replays go on until they are both
 * numerous and long enough for a steady median; slow ones stop at the time limit. */
enum { MIN_GRAPH_CALLS = 20, MIN_SAMPLES = 3, GOOD_SAMPLES = 11, MAX_SAMPLES = 255 };
#define GOOD_SECONDS 0.06
#define MAX_SECONDS 1.0
#define DIRECT_SAMPLE_SECONDS 0.005
#define FIRST_WARM_UP_SECONDS 0.4 /* for an idle device's clocks to rise */
#define WARM_UP_SECONDS 0.04

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

typedef struct sampler {
    const rotation *slots;
    bench_step step;
    tks_graph *graph;
    int64_t calls, next_call;
} sampler;

static void queue_calls(sampler *timer) {
    for (int64_t call = 0; call < timer->calls; call++) {
        must(timer->step(timer->slots, timer->next_call));
        timer->next_call = (timer->next_call + 1) % timer->slots->calls;
    }
}

static double take_sample(sampler *timer) {
    const tks_exec *exec = &timer->slots->on->exec;
    double seconds;
    if (timer->graph) {
        must(tks_graph_time(exec, timer->graph, &seconds));
        return seconds;
    }
    seconds = now();
    queue_calls(timer);
    must(tks_synchronize(exec));
    return now() - seconds;
}

static void record_graph(sampler *timer) {
    const tks_exec *exec = &timer->slots->on->exec;
    const tks_status recording = tks_graph_begin(exec);
    if (recording == TKS_UNSUPPORTED) return;
    must(recording);
    while (timer->calls < MIN_GRAPH_CALLS) timer->calls += timer->slots->calls;
    queue_calls(timer);
    must(tks_graph_end(exec, &timer->graph));
}

/* Makes whole turns, so every slot gets written. Direct calls are then timed a few at a time. */
static void warm_up(sampler *timer, double seconds) {
    const double end = now() + seconds;
    double turn = take_sample(timer);
    while (now() < end) turn = take_sample(timer);
    if (!timer->graph && turn > DIRECT_SAMPLE_SECONDS)
        timer->calls = (int64_t)((double)timer->calls * DIRECT_SAMPLE_SECONDS / turn) + 1;
}

static bool is_enough(int samples, double seconds) {
    return samples == MAX_SAMPLES || (samples >= GOOD_SAMPLES && seconds >= GOOD_SECONDS) ||
           (samples >= MIN_SAMPLES && seconds >= MAX_SECONDS);
}

static int ascending(const void *one, const void *other) {
    const double a = *(const double *)one, b = *(const double *)other;
    return (a > b) - (a < b);
}

double time_step(stopwatch *watch, const rotation *slots, bench_step step) {
    sampler timer = {slots, step, .calls = watch->once ? ONCE_CALLS : slots->calls};
    if (watch->once) {
        take_sample(&timer);
        return 0;
    }
    if (!slots->timed->of->time_directly) record_graph(&timer);
    warm_up(&timer, watch->is_warm ? WARM_UP_SECONDS : FIRST_WARM_UP_SECONDS);
    watch->is_warm = true;
    double samples[MAX_SAMPLES], total = 0;
    int count = 0;
    for (; !is_enough(count, total); count++) {
        samples[count] = take_sample(&timer);
        total += samples[count];
    }
    tks_graph_destroy(timer.graph);
    qsort(samples, (size_t)count, sizeof *samples, ascending);
    return (samples[count / 2] + samples[(count - 1) / 2]) / 2 / (double)timer.calls * 1e6;
}
