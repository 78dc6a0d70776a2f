/* Packs weights on the host's threads, a batch of strips at a time, and uploads each. */
#include <stdlib.h>

#include "core/blocks.h"
#include "vulkan/gpu.h"
#include "vulkan/weights.h"

enum {
    BATCH_BYTES = 8 << 20,
    TASK_BYTES = 64 << 10,
    UNIT_BYTES = 64,
    QUADS = 16,
    PLANE_BYTES = STRIP_ROWS * VECTOR_BYTES
};

typedef struct packer {
    const tks_weights *weights;
    tks_source source;
    struct weight_format format;
    size_t units, record_bytes, strip_bytes;
} packer;

static size_t bytes_of_strip(const tks_weights *weights) {
    const struct weight_format format = tks_vk_format_of(weights);
    return strip_bytes(tks_vk_units(weights), format.low_bits + format.high_bits, format.scales);
}

/* Strips are whole vectors, which is all the alignment that the shaders need. */
size_t tks_vk_matrix_bytes(const tks_weights *weights) {
    return (size_t)tks_vk_strips(weights) * bytes_of_strip(weights);
}

/* Takes `bits` bits of each code, from bit `from` on. Once inlined, it has no division. */
static inline void take_fields(uint32_t *words, const uint32_t *quads, uint32_t from,
                               uint32_t bits) {
    const uint32_t mask = 0x01010101U * ((1U << bits) - 1), per_word = 8 / bits;
    for (uint32_t word = 0; word < QUADS / per_word; word++) {
        words[word] = 0;
        for (uint32_t i = 0; i < per_word; i++)
            words[word] |= (quads[word * per_word + i] >> from & mask) << i * bits;
    }
}

static void put_low(uint8_t *record, size_t row, const void *bytes, size_t vectors) {
    for (size_t i = 0; i < vectors; i++)
        memcpy(record + i * PLANE_BYTES + row * VECTOR_BYTES,
               (const char *)bytes + i * VECTOR_BYTES, VECTOR_BYTES);
}

static void put_codes(struct weight_format format, uint8_t *record, size_t row,
                      const tks_group groups[2]) {
    uint32_t quads[QUADS], words[QUADS];
    memcpy(quads, groups[0].codes, TKS_GROUP),
        memcpy(quads + QUADS / 2, groups[1].codes, TKS_GROUP);
    if (format.low_bits == 2)
        take_fields(words, quads, 0, 2);
    else if (format.low_bits == 4)
        take_fields(words, quads, 0, 4);
    else
        for (int i = 0; i < QUADS; i++) words[i] = quads[i] ^ 0x80808080U; /* signed */
    put_low(record, row, words, format.low_bits / 2);
    if (format.high_bits == 1) take_fields(words, quads, format.low_bits, 1);
    if (format.high_bits == 2) take_fields(words, quads, format.low_bits, 2);
    const size_t high_bytes = (size_t)8 * format.high_bits;
    memcpy(record + (size_t)format.low_bits / 2 * PLANE_BYTES + row * high_bytes, words,
           high_bytes);
}

static uint32_t scale_and_minimum(const tks_group *group) {
    return group->scale_bits | (uint32_t)group->minimum_bits << 16;
}

static uint32_t two_bytes(int first, int second) {
    return (uint8_t)first | (uint32_t)(uint8_t)second << 8;
}

/* A group's part of the `own` plane. The second's comes after it, if the plane has room. */
static uint32_t own_bits(uint32_t scales, const tks_group *group) {
    const int8_t *factors = group->factors, *minima = group->min_factors;
    switch (scales) {
    case UNIT_F32:
        return tks_float_bits(group->scale);
    case HALF_FACTORS:
        return two_bytes(factors[0], factors[1]);
    case GROUP_FACTORS:
        return two_bytes(factors[0], minima[0]);
    case HALF_NIBBLES:
        return two_bytes(factors[0] + 16 * minima[0], factors[1] + 16 * minima[1]);
    default:
        return scale_and_minimum(group);
    }
}

static void put_scales(const packer *job, uint8_t *strip, size_t unit, size_t row,
                       const tks_group groups[2]) {
    const uint32_t scales = job->format.scales, shared = scale_and_minimum(groups);
    const int first_bits = scales == UNIT_F32 || scales == GROUP_ADDENDS ? 32 : 16;
    const uint64_t own = own_bits(scales, groups) | (uint64_t)own_bits(scales, groups + 1)
                                                        << first_bits;
    const size_t own_bytes = OWN_BYTES(scales), shared_bytes = SHARED_BYTES(scales);
    memcpy(strip + (unit + 1) * job->record_bytes - (STRIP_ROWS - row) * own_bytes, &own,
           own_bytes);
    memcpy(strip + job->units * job->record_bytes + (unit / 4 * STRIP_ROWS + row) * shared_bytes,
           &shared, shared_bytes);
}

static void pack_row(const packer *job, uint8_t *strip, size_t row, int64_t source_row) {
    for (size_t unit = 0; unit < job->units; unit++) {
        uint8_t *record = strip + unit * job->record_bytes;
        if (job->format.scales == FLOATS) {
            const int64_t at = (int64_t)unit * UNIT_BYTES, row_bytes = job->source.row_bytes;
            uint8_t bytes[UNIT_BYTES] = {0};
            memcpy(bytes, job->source.blocks + source_row * row_bytes + at,
                   (size_t)tks_vk_min(row_bytes - at, UNIT_BYTES));
            put_low(record, row, bytes, UNIT_BYTES / VECTOR_BYTES);
            continue;
        }
        tks_group groups[2];
        for (int64_t i = 0, index = 2 * (int64_t)unit; i < 2; i++, index++)
            if (index * TKS_GROUP < job->weights->width)
                tks_read_stored(groups + i, &job->source, source_row, index);
            else
                groups[i] = (tks_group){0};
        put_codes(job->format, record, row, groups);
        put_scales(job, strip, unit, row, groups);
    }
}

/* Strips of one matrix, on their way into a buffer. */
typedef struct batch {
    const packer *job;
    uint8_t *buffer;
    int64_t expert, first_strip, strips, task_strips;
} batch;

static void pack_strips(void *opaque, int64_t task) {
    const batch *work = opaque;
    const int64_t rows = work->job->weights->rows;
    const int64_t end = tks_vk_min((task + 1) * work->task_strips, work->strips);
    for (int64_t i = task * work->task_strips; i < end; i++) {
        uint8_t *strip = work->buffer + (size_t)i * work->job->strip_bytes;
        const int64_t first = (work->first_strip + i) * STRIP_ROWS,
                      count = tks_vk_min(rows - first, STRIP_ROWS);
        if (count < STRIP_ROWS) memset(strip, 0, work->job->strip_bytes);
        for (int64_t row = 0; row < count; row++)
            pack_row(work->job, strip, (size_t)row, work->expert * rows + first + row);
    }
}

static tks_status pack_matrix(const tks_exec *exec, const packer *job, int64_t expert,
                              uint8_t *buffer, int64_t room) {
    const int64_t strips = tks_vk_strips(job->weights);
    batch work = {job, buffer, expert,
                  .task_strips = tks_vk_ceil_div(TASK_BYTES, (int64_t)job->strip_bytes)};
    for (; work.first_strip < strips; work.first_strip += room) {
        work.strips = tks_vk_min(strips - work.first_strip, room);
        tks_parallel_on_host(tks_vk_ceil_div(work.strips, work.task_strips), pack_strips, &work);
        TKS_TRY(tks_vk_copy(
            exec, tks_matrix(job->weights, expert) + (size_t)work.first_strip * job->strip_bytes,
            buffer, (size_t)work.strips * job->strip_bytes, TKS_TO_DEVICE));
    }
    return TKS_OK;
}

tks_status tks_vk_pack(const tks_exec *exec, const tks_weights *weights,
                       const tks_weights_args *source) {
    const struct weight_format format = tks_vk_format_of(weights);
    const packer job = {
        weights,
        tks_dense_source(source->type, source->width, source->blocks, source->scales),
        format,
        tks_vk_units(weights),
        (size_t)RECORD_BYTES(format.low_bits + format.high_bits, format.scales),
        bytes_of_strip(weights)};
    const int64_t room =
        tks_vk_min(tks_vk_ceil_div(BATCH_BYTES, (int64_t)job.strip_bytes), tks_vk_strips(weights));
    uint8_t *buffer = malloc((size_t)room * job.strip_bytes);
    if (!buffer) return tks_vk_out_of_memory();
    tks_status status = TKS_OK;
    for (int64_t expert = 0; expert < weights->experts && status == TKS_OK; expert++)
        status = pack_matrix(exec, &job, expert, buffer, room);
    free(buffer);
    return status;
}
