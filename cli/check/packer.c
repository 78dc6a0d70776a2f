#include "check/packer.h"

#include <string.h>

#include "check/arena.h"

enum { POISON = 0xff };

static int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

static bool is_small_enough(subject *tested, const matrix *source, size_t bytes) {
    const double growth = source->type == TKS_Q2_K || source->type == TKS_TQ1_0 ? 1.25 : 1.15;
    const double row_bytes = (double)(source->row_bytes + source->scales_bytes) *
                             (double)round_up(source->width, 64) / (double)source->width;
    const double padded = (double)(source->experts * round_up(source->rows, 16)) * row_bytes;
    return (double)bytes <= growth * padded ||
           subject_fail(tested, "packed, the weights take %zu bytes, over %g times %.0f", bytes,
                        growth, padded);
}

static bool is_described(subject *tested, const tks_weights *made, const matrix *source,
                         size_t bytes) {
    tks_weights_info info;
    if (!subject_accepts(tested, tks_weights_get_info(made, &info, sizeof info))) return false;
    return (info.type == source->type && info.rows == source->rows && info.width == source->width &&
            info.experts == source->experts && info.bytes == bytes) ||
           subject_fail(tested, "tks_weights_get_info gives another type, shape or size");
}

static bool is_guarded(subject *tested, const tks_buffer *memory, size_t offset) {
    unsigned char guard[GUARD_BYTES];
    if (!subject_accepts(tested,
                         tks_buffer_read(&tested->on.exec, memory, offset, guard, sizeof guard)))
        return false;
    for (size_t i = 0; i < sizeof guard; i++)
        if (guard[i] != POISON)
            return subject_fail(tested, "a guard byte was written beside the packed weights");
    return true;
}

/* Poisoned, so that padding which the library fails to write shows in a result. */
static tks_buffer *poisoned_memory(const subject *tested, size_t bytes) {
    unsigned char poison[8 * GUARD_BYTES];
    memset(poison, POISON, sizeof poison);
    tks_buffer *memory;
    must(tks_buffer_create(tested->on.device, bytes, &memory));
    send_repeated(&tested->on.exec, memory, 0, bytes, poison, sizeof poison);
    must(tks_synchronize(&tested->on.exec));
    return memory;
}

/* Leaves copies on the stream that is to pack, which must wait for them. */
static const void *place_source(subject *tested, const tks_exec *exec, const matrix *source,
                                bool is_on_device, size_t skew) {
    subject_reserve(tested, skew + matrix_source_bytes(source));
    memset(tested->sent, POISON, skew);
    if (is_on_device) {
        send_repeated(&tested->on.exec, tested->memory, 0, skew, tested->sent, skew);
        tks_exec on_stream = tested->on.exec;
        on_stream.stream = exec->stream;
        matrix_send_source(source, &on_stream, tested->memory, skew);
        return (char *)tks_buffer_address(tested->memory) + skew;
    }
    matrix_write_source(source, tested->sent + skew);
    return tested->sent + skew;
}

static bool pack(packed *held, int index, subject *tested, const matrix *source,
                 random_state *random) {
    const variant *way = &tested->variants[random_below(random, tested->variant_count)];
    const tks_exec *exec = &way->exec;
    const bool is_on_device = random_one_in(random, 2) && target_packs_from_device(&tested->on);
    const bool is_callers = random_one_in(random, 2);
    const size_t skew = random_one_in(random, 2)
                            ? 0
                            : (size_t)random_below(random, 16) * (source->has_planes ? 4 : 1);
    snprintf(held->how[index], sizeof held->how[index], "from the %s at 16n+%zu%s (%s)",
             is_on_device ? "device" : "host", skew % 16,
             is_callers ? " into the caller's memory" : "", way->name);
    snprintf(tested->call, sizeof tested->call, "packing %s", held->how[index]);

    tks_weights_args args =
        matrix_arguments(source, place_source(tested, exec, source, is_on_device, skew));
    size_t bytes;
    if (!subject_accepts(tested, tks_weights_bytes(exec->device, &args, &bytes)) ||
        !is_small_enough(tested, source, bytes))
        return false;
    const size_t start = GUARD_BYTES + TKS_WEIGHTS_ALIGNMENT;
    if (is_callers) {
        held->memory[index] = poisoned_memory(tested, start + bytes + GUARD_BYTES);
        args.memory = (char *)tks_buffer_address(held->memory[index]) + start;
        args.memory_bytes = bytes;
    }
    return subject_accepts(tested, tks_weights_create(exec, &args, &held->weights[index])) &&
           is_described(tested, held->weights[index], source, bytes) &&
           (!is_callers || (is_guarded(tested, held->memory[index], start - GUARD_BYTES) &&
                            is_guarded(tested, held->memory[index], start + bytes)));
}

bool packed_create(packed *held, subject *tested, const problem *posed, random_state *random) {
    for (int i = 0; i < MAX_MATRICES; i++)
        if (posed->matrices[i].blocks && !pack(held, i, tested, &posed->matrices[i], random))
            return false;
    return true;
}

void packed_bind(const packed *held, binding *where) {
    for (int i = 0; i < MAX_MATRICES; i++) where->weights[i] = held->weights[i];
}

void packed_describe(const packed *held, subject *tested) {
    for (int i = 0; i < MAX_MATRICES && held->weights[i]; i++)
        subject_describe(tested, "%s %s", i ? " and" : "; packed", held->how[i]);
}

void packed_destroy(packed *held) {
    for (int i = 0; i < MAX_MATRICES; i++) {
        tks_weights_destroy(held->weights[i]);
        tks_buffer_destroy(held->memory[i]);
    }
}
