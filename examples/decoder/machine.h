/* The device, its memory, and what to do when a call fails. */
#ifndef DECODER_MACHINE_H
#define DECODER_MACHINE_H

#include <stdbool.h>

#include <tokstep/tokstep.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* Prints the message, and exits with status 2. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Dies with the library's message unless the status is TKS_OK. */
void must(tks_status status);

/* Zeroed host memory. */
void *host_memory(size_t count, size_t bytes_each);

double seconds_now(void);

/* The high half of Knuth's 64-bit congruential generator. */
static inline uint32_t random_bits(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*state >> 32);
}

/* It owns every buffer and all weights that are made through it, until it is closed. */
typedef struct machine {
    tks_device *device;
    tks_device_info info;
    tks_exec exec;
    struct holding *holdings;
} machine;

machine machine_open(const char *name, int64_t threads);
void machine_close(machine *on);

/* `what` names the memory if there is too little. */
tks_buffer *machine_buffer(machine *on, size_t bytes, const char *what);
const float *machine_floats(machine *on, const float *host, int64_t count, const char *what);
const tks_weights *machine_weights(machine *on, const tks_weights_args *args, const char *what);

#endif
