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
    turn timed;
    tks_graph *graph;
    int64_t calls, next_call;
} sampler;

static void queue_calls(sampler *timer) {
    for (int64_t call = 0; call < timer->calls; call++) {
        must(timer->timed.queue(&timer->timed.on->exec, timer->timed.operands, timer->next_call));
        timer->next_call = (timer->next_call + 1) % timer->timed.calls;
    }
}

static double take_sample(sampler *timer) {
    const tks_exec *exec = &timer->timed.on->exec;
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

static void record_graph(sampler *timer, int64_t least_calls) {
    const tks_exec *exec = &timer->timed.on->exec;
    must(tks_graph_begin(exec));
    while (timer->calls < MIN_GRAPH_CALLS || timer->calls < least_calls)
        timer->calls += timer->timed.calls;
    queue_calls(timer);
    must(tks_graph_end(exec, &timer->graph));
}

/* Makes whole turns, so every slot gets written. Direct calls are then timed a few at a time. */
static void warm_up(sampler *timer, double seconds) {
    const double end = now() + seconds;
    double latest = take_sample(timer);
    while (now() < end) latest = take_sample(timer);
    if (!timer->graph && latest > DIRECT_SAMPLE_SECONDS)
        timer->calls = (int64_t)((double)timer->calls * DIRECT_SAMPLE_SECONDS / latest) + 1;
}

static bool is_enough(int samples, double seconds) {
    return samples == MAX_SAMPLES || (samples >= GOOD_SAMPLES && seconds >= GOOD_SECONDS) ||
           (samples >= MIN_SAMPLES && seconds >= MAX_SECONDS);
}

static int ascending(const void *one, const void *other) {
    const double a = *(const double *)one, b = *(const double *)other;
    return (a > b) - (a < b);
}

double time_turn(stopwatch *watch, turn timed) {
    sampler timer = {timed, .calls = watch->once ? ONCE_CALLS : timed.calls};
    if (watch->once) {
        take_sample(&timer);
        return 0;
    }
    if (!timed.waits && !target_runs_at_once(timed.on)) record_graph(&timer, watch->graph_calls);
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

/* Waking a CPU's threads can cost more than they save, and a kernel may know not to. */
double time_floor_turn(stopwatch *watch, turn timed) {
    const target *on = timed.on;
    const double us = time_turn(watch, timed);
    if (!target_runs_at_once(on) || on->info.processors == 1) return us;
    target one_thread = target_open(on->info.name, 1);
    timed.on = &one_thread;
    const double serial_us = time_turn(watch, timed);
    target_close(&one_thread);
    return serial_us < us ? serial_us : us;
}

typedef struct stepper {
    const rotation *slots;
    bench_step step;
} stepper;

static tks_status queue_step(const tks_exec *exec, const void *operands, int64_t call) {
    const stepper *own = operands;
    return own->step(own->slots, call);
}

double time_step(stopwatch *watch, const rotation *slots, bench_step step) {
    const stepper own = {slots, step};
    return time_turn(watch, (turn){slots->on, slots->calls, queue_step, &own,
                                   .waits = slots->timed->of->time_directly != NULL});
}

static tks_status queue_floor(const tks_exec *exec, const void *slots, int64_t call) {
    return rotation_run_floor(exec, slots, call);
}

double time_floor(stopwatch *watch, const rotation *slots) {
    return time_floor_turn(
        watch, (turn){slots->on, rotation_floor_calls(slots), queue_floor, .operands = slots});
}
