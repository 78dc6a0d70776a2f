#define _DEFAULT_SOURCE /* MAP_ANONYMOUS */
#include "testing.h"

#include <sys/mman.h>

enum { MAX_BLOCKS = 64 };

target on;
int failures;
const tks_type all_types[3] = {TKS_F32, TKS_F16, TKS_BF16};

typedef struct block {
    char *address;
    size_t bytes;
    tks_buffer *buffer; /* null if it is mapped */
} block;

static block blocks[MAX_BLOCKS];
static int block_count;
static tks_weights *packed[MAX_BLOCKS];
static int packed_count;

bool expect_true(bool condition, const char *text, const char *file, int line) {
    if (!condition && ++failures <= MAX_PRINTED_FAILURES)
        printf("%s:%d: expected %s\n", file, line, text);
    return condition;
}

void expect_near(double got, double expected, const char *text, const char *file, int line) {
    char wanted[200];
    snprintf(wanted, sizeof wanted, "%s to be %.9g, not %.9g", text, expected, got);
    expect_true(fabs(got - expected) <= 1e-5 * fabs(expected), wanted, file, line);
}

void expect_error(tks_status got, tks_status expected, const char *text, const char *file,
                  int line) {
    char wanted[512];
    snprintf(wanted, sizeof wanted, "%s with \"%s\", not %s with \"%s\"", tks_status_name(expected),
             text, tks_status_name(got), tks_last_error());
    expect_true(got == expected && strstr(tks_last_error(), text), wanted, file, line);
}

static void *keep(block made) {
    if (block_count == MAX_BLOCKS) die("a test holds more than %d blocks of memory", MAX_BLOCKS);
    blocks[block_count++] = made;
    return made.address;
}

static const block *block_at(const void *address) {
    for (int i = 0; i < block_count; i++)
        if ((uintptr_t)address - (uintptr_t)blocks[i].address < blocks[i].bytes) return &blocks[i];
    die("%p is not in a test's device memory", address);
}

void release_memory(void) {
    must(tks_synchronize(&on.exec));
    while (packed_count > 0) tks_weights_destroy(packed[--packed_count]);
    while (block_count > 0) {
        const block *last = &blocks[--block_count];
        if (last->buffer)
            tks_buffer_destroy(last->buffer);
        else
            munmap(last->address, last->bytes);
    }
}

void *device_zeros(size_t bytes) {
    tks_buffer *buffer;
    must(tks_buffer_create(on.device, bytes, &buffer));
    return keep((block){tks_buffer_address(buffer), bytes, buffer});
}

/* A Vulkan driver may allow one allocation far less than its memory, and a software one is slow. */
static void *gpu_zeros(size_t bytes) {
    if (!on_vulkan()) return device_zeros(bytes);
    tks_buffer *buffer;
    if (target_runs_on_cpu(&on) || tks_buffer_create(on.device, bytes, &buffer)) return NULL;
    return keep((block){tks_buffer_address(buffer), bytes, buffer});
}

void *device_sparse_zeros(size_t bytes, size_t written) {
    if (!on_cpu()) return bytes < (size_t)on.info.memory_bytes / 2 ? gpu_zeros(bytes) : NULL;
    if (written > (size_t)on.info.memory_bytes / 3) return NULL;
    void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(address, bytes, MADV_HUGEPAGE); /* fewer page faults */
#endif
    return keep((block){address, bytes, NULL});
}

void device_write(void *address, const void *host, size_t bytes) {
    const block *within = block_at(address);
    const size_t offset = (size_t)((char *)address - within->address);
    if (within->buffer)
        must(tks_buffer_write(&on.exec, within->buffer, offset, host, bytes));
    else
        memcpy(address, host, bytes);
}

void device_read(void *host, const void *address, size_t bytes) {
    const block *within = block_at(address);
    const size_t offset = (size_t)((const char *)address - within->address);
    if (within->buffer)
        must(tks_buffer_read(&on.exec, within->buffer, offset, host, bytes));
    else
        memcpy(host, address, bytes);
}

bool device_holds(const void *address, const void *expected, size_t bytes) {
    void *stored = must_allocate(bytes, 1);
    device_read(stored, address, bytes);
    const bool holds = memcmp(stored, expected, bytes) == 0;
    free(stored);
    return holds;
}

void *device_copy(const void *host, size_t bytes) {
    void *address = device_zeros(bytes);
    device_write(address, host, bytes);
    return address;
}

void *device_values(const float *values, int64_t count, tks_type type) {
    void *converted = must_allocate((size_t)count, tks_type_size(type));
    must(tks_convert(converted, type, values, TKS_F32, count));
    void *address = device_copy(converted, (size_t)count * tks_type_size(type));
    free(converted);
    return address;
}

float device_value(const void *array, int64_t index, tks_type type) {
    const size_t size = tks_type_size(type);
    void *stored = must_allocate(1, size);
    device_read(stored, (const char *)array + (size_t)index * size, size);
    float value;
    must(tks_convert(&value, TKS_F32, stored, type, 1));
    free(stored);
    return value;
}

const tks_weights *device_packed(const tks_weights_args *args) {
    if (packed_count == MAX_BLOCKS) die("a test holds more than %d weights", MAX_BLOCKS);
    must(tks_weights_create(&on.exec, args, &packed[packed_count]));
    return packed[packed_count++];
}

const tks_weights *device_stack(const void *source, tks_type type, int64_t experts, int64_t rows,
                                int64_t width) {
    tks_weights_args args = weights_args(source, type, rows, width);
    args.experts = experts;
    return device_packed(&args);
}

const tks_weights *device_weights(const void *source, tks_type type, int64_t rows, int64_t width) {
    return device_stack(source, type, 1, rows, width);
}

float *random_logits(int64_t count, uint64_t seed) {
    float *logits = must_allocate((size_t)count, sizeof *logits);
    random_state random = {seed};
    for (int64_t i = 0; i < count; i++) logits[i] = (float)(16 * random_fraction(&random) - 8);
    return logits;
}
