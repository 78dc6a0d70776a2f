#include "check/subject.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static void run_in_reverse(void *pool, int64_t count, tks_task task, void *job) {
    for (int64_t i = count - 1; i >= 0; i--) task(job, i);
}

static variant *add_variant(subject *tested, const char *name) {
    variant *added = &tested->variants[tested->variant_count++];
    *added = (variant){name, tested->on.exec, NULL};
    return added;
}

static void add_threads(subject *tested, const char *name, int64_t threads,
                        tks_parallel_for parallel_for) {
    tks_device_options options;
    tks_device_options_init(&options, sizeof options);
    options.threads = threads;
    options.parallel_for = parallel_for;
    variant *added = add_variant(tested, name);
    must(tks_device_open(tested->on.info.name, &options, &added->own_device));
    added->exec.device = added->own_device;
}

subject subject_open(const char *name) {
    subject tested = {.on = target_open(name, TKS_ALL_THREADS)};
    tested.runs_on_cpu = target_runs_on_cpu(&tested.on);
    add_variant(&tested, "default settings");
    if (tested.on.info.backend == TKS_BACKEND_CPU) {
        add_threads(&tested, "1 thread", 1, NULL);
        add_threads(&tested, "2 threads", 2, NULL);
        add_threads(&tested, "7 threads' tasks in reverse", 7, run_in_reverse);
        add_threads(&tested, "64 threads' tasks in reverse", 64, run_in_reverse);
    } else {
        if (tested.on.info.backend == TKS_BACKEND_CUDA)
            add_variant(&tested, "no dependent launch")->exec.flags = TKS_NO_DEPENDENT_LAUNCH;
        add_variant(&tested, "the default stream")->exec.stream = NULL;
    }
    return tested;
}

static void release_memory(subject *tested) {
    tks_buffer_destroy(tested->memory);
    free(tested->sent);
    free(tested->received);
}

void subject_close(subject *tested) {
    release_memory(tested);
    for (int i = 0; i < tested->variant_count; i++)
        tks_device_close(tested->variants[i].own_device);
    if (!tested->is_lost) target_close(&tested->on);
}

void subject_reserve(subject *tested, size_t bytes) {
    if (bytes <= tested->capacity) return;
    release_memory(tested);
    tested->capacity = bytes > 2 * tested->capacity ? bytes : 2 * tested->capacity;
    must(tks_buffer_create(tested->on.device, tested->capacity, &tested->memory));
    tested->sent = must_allocate(tested->capacity, 1);
    tested->received = must_allocate(tested->capacity, 1);
}

bool subject_fail(subject *tested, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(tested->reason, sizeof tested->reason, format, values);
    va_end(values);
    return false;
}

bool subject_accepts(subject *tested, tks_status status) {
    if (status == TKS_OK) return true;
    subject_fail(tested, "%s: %s", tks_status_name(status), tks_last_error());
    tested->is_lost = tks_synchronize(&tested->on.exec) != TKS_OK;
    return false;
}

static bool send_range(subject *tested, size_t start, size_t end) {
    return start == end ||
           subject_accepts(tested, tks_buffer_write(&tested->on.exec, tested->memory, start,
                                                    tested->sent + start, end - start));
}

static bool receive_range(subject *tested, size_t start, size_t end) {
    return start == end ||
           subject_accepts(tested, tks_buffer_read(&tested->on.exec, tested->memory, start,
                                                   tested->received + start, end - start));
}

bool subject_send(subject *tested, size_t bytes, byte_gap skipped) {
    if (!send_range(tested, 0, skipped.start)) return false;
    for (size_t at = skipped.start, ready = GAP_PATTERN_BYTES; at < skipped.end;
         at += ready, ready *= 2) {
        const size_t count = ready < skipped.end - at ? ready : skipped.end - at;
        if (!subject_accepts(tested, tks_buffer_copy(&tested->on.exec, tested->memory, at,
                                                     tested->memory, at - ready, count)))
            return false;
    }
    return send_range(tested, skipped.end, bytes);
}

bool subject_receive(subject *tested, const tks_exec *after, size_t bytes, byte_gap skipped) {
    return subject_accepts(tested, tks_synchronize(after)) &&
           receive_range(tested, 0, skipped.start) && receive_range(tested, skipped.end, bytes);
}

void subject_describe(subject *tested, const char *format, ...) {
    const size_t used = strlen(tested->call);
    va_list values;
    va_start(values, format);
    vsnprintf(tested->call + used, sizeof tested->call - used, format, values);
    va_end(values);
}
