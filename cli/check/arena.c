#include "check/arena.h"

#include <inttypes.h>
#include <string.h>

size_t workspace_counter_bytes(size_t workspace_bytes) {
    return workspace_bytes < TKS_WORKSPACE_HEADER_BYTES ? workspace_bytes
                                                        : TKS_WORKSPACE_HEADER_BYTES;
}

byte_gap workspace_bulk(size_t offset, size_t workspace_bytes) {
    const size_t kept = TKS_WORKSPACE_HEADER_BYTES + GAP_PATTERN_BYTES;
    return workspace_bytes > kept ? (byte_gap){offset + kept, offset + workspace_bytes}
                                  : (byte_gap){0, 0};
}

static bool is_in_place(const arena *layout, int array) {
    return layout->in_place && layout->posed->arrays[array].may_be_in_place;
}

void arena_arrange(arena *layout) {
    layout->workspace = GUARD_BYTES + TKS_WORKSPACE_ALIGNMENT;
    size_t end = layout->workspace + layout->workspace_bytes;
    layout->scratch = workspace_bulk(layout->workspace, layout->workspace_bytes);
    for (int i = 0; i < MAX_ARRAYS; i++) {
        const row_array *array = &layout->posed->arrays[i];
        placement *place = &layout->places[i];
        if (is_in_place(layout, i)) *place = layout->places[layout->posed->replaced];
        if (!place->is_present || is_in_place(layout, i)) continue;
        const int64_t stride =
            place->stride == TKS_DENSE ? array_line_length(array, layout->rows) : place->stride;
        place->step = stride * (int64_t)array->element_bytes;
        const size_t lowest = past_guard(end) + (size_t)place->skew * array->element_bytes;
        const size_t highest =
            lowest + (size_t)(imaxabs(place->step) * (array_lines(array, layout->rows) - 1));
        place->first_line = stride < 0 ? highest : lowest;
        end = highest + array_line_bytes(array, layout->rows);
    }
    layout->bytes = past_guard(end);
}

binding arena_binding(const arena *layout, char *memory) {
    binding where = binding_create(layout->rows);
    where.first_key = layout->first_key;
    where.as_scalars = layout->as_scalars;
    for (int i = 0; i < MAX_ARRAYS; i++) {
        if (!layout->places[i].is_present) continue;
        where.strides[i] = layout->places[i].stride;
        if (memory) where.addresses[i] = memory + layout->places[i].first_line;
    }
    return where;
}

int64_t arena_key(const arena *layout, int64_t row) {
    const int64_t step = layout->repeats_one_row ? layout->posed->distinct : 1;
    return (layout->first_key + row * step) % problem_keys(layout->posed);
}

size_t arena_line_offset(const arena *layout, int array, int64_t line) {
    return (size_t)((int64_t)layout->places[array].first_line + line * layout->places[array].step);
}

static void fill_input(const arena *layout, int index, unsigned char *image) {
    const row_array *array = &layout->posed->arrays[index];
    const size_t bytes = array_row_bytes(array);
    const int64_t rows = array->is_shared || !layout->places[index].step ? 1 : layout->rows;
    for (int64_t row = 0; row < rows; row++) {
        const char *source = problem_input(layout->posed, index, arena_key(layout, row));
        if (!array->planes) memcpy(image + arena_line_offset(layout, index, row), source, bytes);
        for (int64_t plane = 0; plane < array->planes; plane++)
            memcpy(image + arena_line_offset(layout, index, plane) + (size_t)row * bytes,
                   source + (size_t)plane * bytes, bytes);
    }
}

void arena_fill(const arena *layout, unsigned char *image) {
    memset(image, layout->poison, layout->scratch.start);
    memset(image + layout->scratch.end, layout->poison, layout->bytes - layout->scratch.end);
    memset(image + layout->workspace, 0, workspace_counter_bytes(layout->workspace_bytes));
    for (int i = 0; i < MAX_ARRAYS; i++)
        if (layout->places[i].is_present && !layout->posed->arrays[i].is_output)
            fill_input(layout, i, image);
}

/* Names a changed byte by the nearest row of any array. */
static bool report_change(const arena *layout, subject *tested, size_t offset) {
    const char *name = "the workspace";
    int64_t from_start = (int64_t)offset - (int64_t)layout->workspace, nearest_row = -1;
    int64_t length = (int64_t)layout->workspace_bytes;
    int64_t distance = imaxabs(2 * from_start - length) - length;
    for (int i = 0; i < MAX_ARRAYS; i++) {
        const row_array *array = &layout->posed->arrays[i];
        const int64_t lines = layout->places[i].is_present ? array_lines(array, layout->rows) : 0;
        for (int64_t row = 0; row < lines; row++) {
            const int64_t at = (int64_t)offset - (int64_t)arena_line_offset(layout, i, row);
            const int64_t bytes = (int64_t)array_line_bytes(array, layout->rows);
            if (imaxabs(2 * at - bytes) - bytes >= distance) continue;
            distance = imaxabs(2 * at - bytes) - bytes;
            name = array->name;
            nearest_row = row;
            from_start = at;
            length = bytes;
        }
    }
    const bool is_inside = from_start >= 0 && from_start < length;
    const char *what = !is_inside        ? "a guard byte was written"
                       : nearest_row < 0 ? "a counter was not left zero"
                                         : "an input was written";
    char row_name[32] = "";
    if (nearest_row >= 0) snprintf(row_name, sizeof row_name, " row %" PRId64, nearest_row);
    return subject_fail(
        tested, "%s: byte %" PRId64 " of %s%s, which has %" PRId64 ", went from 0x%02x to 0x%02x",
        what, from_start, name, row_name, length, tested->sent[offset], tested->received[offset]);
}

static bool is_unchanged(const arena *layout, subject *tested, size_t from, size_t to) {
    const size_t at =
        from + first_difference(tested->sent + from, tested->received + from, to - from);
    return at == to || report_change(layout, tested, at);
}

bool arena_is_intact(const arena *layout, subject *tested) {
    const size_t scratch = layout->workspace + workspace_counter_bytes(layout->workspace_bytes);
    if (!is_unchanged(layout, tested, 0, scratch)) return false;
    /* Walks up through memory, comparing all that lies between the rows that may be written. */
    size_t from = layout->workspace + layout->workspace_bytes;
    for (int i = 0; i < MAX_ARRAYS; i++) {
        const row_array *array = &layout->posed->arrays[i];
        const bool is_written =
            array_is_written(array) || (layout->in_place && i == layout->posed->replaced);
        if (!layout->places[i].is_present || !is_written || is_in_place(layout, i)) continue;
        for (int64_t n = 0; n < layout->rows; n++) {
            const int64_t row = layout->places[i].step < 0 ? layout->rows - 1 - n : n;
            const size_t start = arena_line_offset(layout, i, row);
            if (!is_unchanged(layout, tested, from, start)) return false;
            from = start + array_row_bytes(array);
        }
    }
    return is_unchanged(layout, tested, from, layout->bytes);
}
