#include "machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct holding {
    struct holding *next;
    tks_buffer *buffer;
    tks_weights *weights;
} holding;

void die(const char *format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    for (char *at = message; *at; at++) /* a file's names could steer a terminal */
        if ((unsigned char)*at < ' ' || *at == 127) *at = '?';
    fprintf(stderr, "decoder: %s\n", message);
    exit(2);
}

void must(tks_status status) {
    if (status != TKS_OK) die("%s", tks_last_error());
}

void *host_memory(size_t count, size_t bytes_each) {
    void *memory = calloc(count ? count : 1, bytes_each);
    if (!memory) die("out of host memory for %zu items of %zu bytes", count, bytes_each);
    return memory;
}

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

machine machine_open(const char *name, int64_t threads) {
    tks_device_options options;
    tks_device_options_init(&options, sizeof options);
    options.threads = threads;

    machine on = {0};
    must(tks_device_open(name, &options, &on.device));
    must(tks_device_get_info(on.device, &on.info, sizeof on.info));
    tks_exec_init(&on.exec, sizeof on.exec);
    on.exec.device = on.device;
    must(tks_stream_create(on.device, &on.exec.stream));
    return on;
}

void machine_close(machine *on) {
    must(tks_synchronize(&on->exec));
    for (holding *held = on->holdings, *next; held; held = next) {
        next = held->next;
        tks_buffer_destroy(held->buffer);
        tks_weights_destroy(held->weights);
        free(held);
    }
    tks_stream_destroy(on->device, on->exec.stream);
    tks_device_close(on->device);
}

static holding *hold(machine *on) {
    holding *held = host_memory(1, sizeof *held);
    held->next = on->holdings;
    return on->holdings = held;
}

tks_buffer *machine_buffer(machine *on, size_t bytes, const char *what) {
    holding *held = hold(on);
    if (tks_buffer_create(on->device, bytes, &held->buffer)) die("%s: %s", what, tks_last_error());
    return held->buffer;
}

const float *machine_floats(machine *on, const float *host, int64_t count, const char *what) {
    const size_t bytes = (size_t)count * sizeof *host;
    tks_buffer *buffer = machine_buffer(on, bytes, what);
    must(tks_buffer_write(&on->exec, buffer, 0, host, bytes));
    return tks_buffer_address(buffer);
}

const tks_weights *machine_weights(machine *on, const tks_weights_args *args, const char *what) {
    holding *held = hold(on);
    if (tks_weights_create(&on->exec, args, &held->weights)) die("%s: %s", what, tks_last_error());
    return held->weights;
}
