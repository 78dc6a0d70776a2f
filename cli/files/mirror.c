#include "files/mirror.h"

#include <stdlib.h>

mirror mirror_create(const target *on, int64_t elements, size_t element_bytes) {
    mirror memory = {.exec = &on->exec,
                     .element_bytes = element_bytes,
                     .shared = on->info.backend == TKS_BACKEND_CPU};
    must(tks_buffer_create(on->device, (size_t)elements * element_bytes, &memory.buffer));
    memory.device = tks_buffer_address(memory.buffer);
    memory.host = memory.shared ? memory.device : must_allocate((size_t)elements, element_bytes);
    return memory;
}

void mirror_destroy(mirror *memory) {
    if (!memory->shared) free(memory->host);
    tks_buffer_destroy(memory->buffer);
}

void mirror_upload(const mirror *memory, int64_t elements) {
    const size_t bytes = (size_t)elements * memory->element_bytes;
    if (!memory->shared)
        must(tks_buffer_write(memory->exec, memory->buffer, 0, memory->host, bytes));
}

void mirror_download(const mirror *memory, int64_t elements) {
    const size_t bytes = (size_t)elements * memory->element_bytes;
    if (!memory->shared)
        must(tks_buffer_read(memory->exec, memory->buffer, 0, memory->host, bytes));
}
