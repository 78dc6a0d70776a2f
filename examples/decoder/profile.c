/* A GPU's kernels overlap, so no clock between them could say whose time is whose. Each operation
 * is therefore timed twice, by whole graphs: all its calls alone, and what the step saves without
 * them.
 */
#include "profile.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_ROUNDS = 3, MAX_ROUNDS = 31, FLOOR_BYTES = 1 << 30 };
#define ENOUGH_SECONDS 5.0

static const char *const names[OPERATIONS] = {"advance",   "embed",  "rms_norm", "qkv",  "rope",
                                              "attention", "output", "gate_up",  "down", "route",
                                              "experts",   "logits", "sample"};

typedef struct timed {
    tks_graph *graph; /* null if the model has no such operation */
    unsigned operations;
    double seconds[MAX_ROUNDS];
} timed;

/* Each operation alone, the step without it, the whole step, and the floor. */
enum { ALONE = 0, WITHOUT = OPERATIONS, WHOLE = 2 * OPERATIONS, FLOOR, TIMED };

/* Zeros may be cheaper to move. Bytes under 0x38 are small numbers in every type of cache. */
static void fill_randomly(const tks_exec *exec, tks_buffer *buffer, size_t bytes) {
    unsigned char noise[1 << 16];
    uint64_t random = 0;
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (unsigned char)((random_bits(&random) & 0x80) | random_bits(&random) % 0x38);
    size_t done = bytes < sizeof noise ? bytes : sizeof noise;
    must(tks_buffer_write(exec, buffer, 0, noise, done));
    for (; done < bytes; done *= 2)
        must(tks_buffer_copy(exec, buffer, done, buffer, 0,
                             done < bytes - done ? done : bytes - done));
}

static tks_graph *record_floor(machine *on) {
    tks_buffer *buffer = machine_buffer(on, FLOOR_BYTES, "the profile's floor");
    fill_randomly(&on->exec, buffer, FLOOR_BYTES);
    tks_floor_args args;
    tks_floor_init(&args, sizeof args);
    args.input = tks_buffer_address(buffer), args.bytes = FLOOR_BYTES;
    tks_graph *graph;
    must(tks_graph_begin(&on->exec));
    must(tks_floor(&on->exec, &args));
    must(tks_graph_end(&on->exec, &graph));
    return graph;
}

/* Weights as the file has them, and the cache's visible part. */
static void count_bytes(const engine *self, int64_t position, double bytes[OPERATIONS]) {
    const config *shape = &self->net->shape;
    const double sequences = (double)self->with.sequences;
    double untouched = 1; /* of the experts, if each token picks at random */
    for (int s = 0; s < self->with.sequences && shape->experts; s++)
        untouched *= 1 - (double)shape->experts_used / (double)shape->experts;
    for (int i = 0; i < shape->layers; i++) {
        const layer *own = &self->net->layers[i];
        const bool is_cut = shape->is_local[i] && position >= shape->window;
        const double gate_up = (double)(own->gate.bytes + own->up.bytes);
        bytes[QKV] += (double)(own->qkv[0].bytes + own->qkv[1].bytes + own->qkv[2].bytes);
        bytes[ATTENTION] += 2 * sequences * (double)(is_cut ? shape->window : position + 1) *
                            (double)cache_slot_bytes(shape, &self->with);
        bytes[OUTPUT] += (double)own->output.bytes, bytes[ROUTE] += (double)own->router.bytes;
        if (shape->experts)
            bytes[EXPERTS] += (gate_up + (double)own->down.bytes) * (1 - untouched);
        else
            bytes[GATE_UP] += gate_up, bytes[DOWN] += (double)own->down.bytes;
    }
    bytes[LOGITS] = (double)self->net->logits.bytes;
}

/* A whole step goes first. It hides the launch, and leaves in the caches what a step does. */
static double time_once(const engine *self, const timed *all, const timed *one, int64_t position) {
    const tks_exec *exec = &self->on->exec;
    state start = {0};
    uint64_t random = 0;
    for (int s = 0; s < MAX_SEQUENCES; s++) {
        start.tokens[s] = (int32_t)(random_bits(&random) % self->net->shape.vocab);
        start.lengths[s] = (int32_t)position - (one->operations >> ADVANCE & 1 ? 1 : 0);
    }
    must(tks_buffer_write(exec, self->state, 0, &start, offsetof(state, positions)));
    double seconds;
    must(tks_graph_launch(exec, all[WHOLE].graph));
    must(tks_graph_time(exec, one->graph, &seconds));
    return seconds;
}

static int ascending(const void *one, const void *other) {
    const double a = *(const double *)one, b = *(const double *)other;
    return (a > b) - (a < b);
}

/* The graphs take turns, so that a machine's drift reaches all alike. */
static void find_medians(const engine *self, timed *all, int64_t position, double us[TIMED]) {
    const double end = seconds_now() + ENOUGH_SECONDS;
    int rounds = 0;
    for (; rounds < MIN_ROUNDS || (rounds < MAX_ROUNDS && seconds_now() < end); rounds++)
        for (timed *one = all; one < all + TIMED; one++)
            if (one->graph) one->seconds[rounds] = time_once(self, all, one, position);
    for (int i = 0; i < TIMED; i++) {
        qsort(all[i].seconds, (size_t)rounds, sizeof(double), ascending);
        us[i] = (all[i].seconds[rounds / 2] + all[i].seconds[(rounds - 1) / 2]) / 2 * 1e6;
    }
}

static void report(const engine *self, const timed *all, int64_t position, const double us[TIMED],
                   bool json) {
    const tks_device_info *info = &self->on->info;
    const int64_t sequences = self->with.sequences;
    const double us_per_byte = us[FLOOR] / FLOOR_BYTES;
    double bytes[OPERATIONS + 1] = {0};
    count_bytes(self, position, bytes);
    for (int i = 0; i < OPERATIONS; i++) bytes[OPERATIONS] += bytes[i];
    if (!json)
        printf("Position %" PRId64 ", %" PRId64 " sequence%s, on %s (%s), which reads %.1f GB/s\n"
               "%-10s %10s %10s %10s %10s\n",
               position, sequences, sequences > 1 ? "s" : "", info->name, info->model,
               1e-3 / us_per_byte, "operation", "us alone", "us in step", "MB", "floor us");
    for (int i = 0; i <= OPERATIONS; i++) {
        const bool is_whole = i == OPERATIONS;
        if (!is_whole && !all[i].graph) continue;
        const char *name = is_whole ? "step" : names[i];
        const double alone = us[is_whole ? WHOLE : ALONE + i];
        const double within = us[WHOLE] - (is_whole ? 0 : us[WITHOUT + i]);
        if (json)
            printf("{\"device\":\"%s\",\"position\":%" PRId64 ",\"sequences\":%" PRId64
                   ",\"operation\":\"%s\",\"us\":%.1f,\"us_in_step\":%.1f,\"bytes\":%.0f,"
                   "\"floor_us\":%.1f}\n",
                   info->name, position, sequences, name, alone, within, bytes[i],
                   bytes[i] * us_per_byte);
        else
            printf("%-10s %10.1f %10.1f %10.1f %10.1f\n", name, alone, within, bytes[i] * 1e-6,
                   bytes[i] * us_per_byte);
    }
    if (!json)
        printf("%.1f tokens a second, in %.2f times the floor\n\n",
               1e6 * (double)sequences / us[WHOLE], us[WHOLE] / (bytes[OPERATIONS] * us_per_byte));
    fflush(stdout);
}

void profile(const engine *self, const int64_t *positions, int count, bool json) {
    const config *shape = &self->net->shape;
    for (int i = 0; i < shape->layers; i++)
        fill_randomly(&self->on->exec, self->cache_memory[i],
                      2 * cache_side_bytes(shape, &self->with, i));
    const unsigned absent =
        shape->experts ? 1U << GATE_UP | 1U << DOWN : 1U << ROUTE | 1U << EXPERTS;
    timed all[TIMED] = {[WHOLE].operations = WHOLE_STEP};
    for (int i = 0; i < OPERATIONS; i++)
        if (!(absent >> i & 1))
            all[ALONE + i].operations = 1U << i, all[WITHOUT + i].operations = WHOLE_STEP ^ 1U << i;
    for (timed *one = all; one < all + FLOOR; one++)
        if (one->operations) one->graph = engine_record(self, one->operations);
    all[FLOOR].graph = record_floor(self->on);
    for (int i = 0; i < count; i++) {
        double us[TIMED];
        find_medians(self, all, positions[i], us);
        report(self, all, positions[i], us, json);
    }
    for (timed *one = all; one < all + TIMED; one++) tks_graph_destroy(one->graph);
}
