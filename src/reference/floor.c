#include <string.h>

#include "reference/backend.h"

enum { PIECE_BYTES = 1 << 18 };

static void move_piece(const void *opaque, int64_t piece) {
    const tks_floor_args *args = opaque;
    const int64_t offset = piece * PIECE_BYTES, left = args->bytes - offset;
    const size_t bytes = (size_t)(left < PIECE_BYTES ? left : PIECE_BYTES);
    const char *input = (const char *)args->input + offset;
    if (args->output) {
        memcpy((char *)args->output + offset, input, bytes);
        return;
    }
    uint64_t folded = 0;
    for (size_t at = 0; at < bytes; at += sizeof folded) {
        uint64_t word;
        memcpy(&word, input + at, sizeof word);
        folded ^= word;
    }
    volatile uint64_t sink = folded; /* keeps the reads from being optimised away */
    (void)sink;
}

tks_status tks_reference_floor(const tks_exec *exec, const tks_floor_args *args) {
    tks_reference_rows(exec, (args->bytes - 1) / PIECE_BYTES + 1, PIECE_BYTES, move_piece, args);
    return TKS_OK;
}
