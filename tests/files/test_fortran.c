/* Fortran order comes out in C order for any shape, block size and read size, from a file or a
 * pipe. Tiny blocks take the paths that a file of gigabytes takes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/types.h"
#include "formats/npy.h"
#include "random.h"

enum { MAX_ELEMENTS = 30000 }; /* as f16 bit patterns, positions stay finite and distinct */

static void require(bool condition, const char *what, int trial) {
    if (condition) return;
    printf("trial %d: %s (%s)\n", trial, what, tks_last_error());
    exit(EXIT_FAILURE);
}

static tks_shape random_shape(int64_t *elements) {
    tks_shape shape = {1 + (int)random_below(5), {0}};
    *elements = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        const int64_t size = 1 + random_below(random_below(3) ? 6 : 300);
        shape.sizes[axis] = *elements * size <= MAX_ELEMENTS ? size : 1;
        *elements *= shape.sizes[axis];
    }
    return shape;
}

/* Each element holds its position in the file. */
static int write_file(const tks_shape *shape, int64_t elements, int item_size) {
    char dtype[16];
    snprintf(dtype, sizeof dtype, "'=f%d'", item_size);
    tks_npy_header header = tks_npy_make_header(dtype, shape);
    char *order = strstr(header.bytes + 10, "False");
    for (int i = 0; i < 5; i++) order[i] = "True "[i];

    FILE *file = tmpfile();
    if (!file) return -1;
    fwrite(header.bytes, 1, header.length, file);
    for (int64_t i = 0; i < elements; i++) {
        const uint16_t half = (uint16_t)i;
        const float single = (float)i;
        const double wide = (double)i;
        if (item_size == 2) fwrite(&half, sizeof half, 1, file);
        if (item_size == 4) fwrite(&single, sizeof single, 1, file);
        if (item_size == 8) fwrite(&wide, sizeof wide, 1, file);
    }
    const int descriptor = dup(fileno(file));
    fclose(file);
    lseek(descriptor, 0, SEEK_SET);
    return descriptor;
}

static int64_t fortran_position(const tks_shape *shape, int64_t c_position) {
    int64_t position = 0;
    for (int axis = shape->rank - 1; axis >= 0; c_position /= shape->sizes[axis--])
        position = position * shape->sizes[axis] + c_position % shape->sizes[axis];
    return position;
}

static void note_stage(void *reordered, const char *stage, int64_t bytes, int64_t total) {
    *(bool *)reordered |= strcmp(stage, "reordering") == 0;
}

static void read_and_check(tks_tensor *tensor, const tks_tensor_info *info, int64_t first,
                           int trial) {
    static float values[MAX_ELEMENTS];
    int64_t count = 1;
    for (; count > 0; first += count) {
        require(tks_tensor_read(tensor, values, 1 + random_below(5000), &count) == TKS_OK, "read",
                trial);
        for (int64_t i = 0; i < count; i++) {
            const float wanted = (float)fortran_position(&info->shape, first + i);
            require(tks_load(values, info->type, i) ==
                        (info->type == TKS_F16 ? tks_f16_to_float((uint16_t)wanted) : wanted),
                    "wrong element", trial);
        }
    }
    require(first == info->rows * info->width, "wrong count", trial);
}

int main(void) {
    int through_scratch = 0, in_several_blocks = 0;
    for (int trial = 0; trial < 600; trial++) {
        int64_t elements;
        const tks_shape shape = random_shape(&elements);
        const int item_size = 2 << random_below(3);
        bool reordered = false;
        const tks_tensor_options options = {
            .block_bytes = 1 + random_below((uint32_t)(elements * item_size * 5 / 4)),
            .as_pipe = random_below(2),
            .progress = {note_stage, &reordered}};
        tks_tensor *tensor = NULL;
        tks_tensor_info info;
        const int descriptor = write_file(&shape, elements, item_size);
        require(tks_tensor_open(descriptor, &options, &tensor, &info) == TKS_OK, "open", trial);
        const bool twice = random_below(2);
        if (twice) require(tks_tensor_keep(tensor) == TKS_OK, "keep", trial);
        read_and_check(tensor, &info, 0, trial);
        if (twice) {
            tks_tensor_back_up(tensor, elements / 2);
            read_and_check(tensor, &info, elements - elements / 2, trial);
        }
        tks_tensor_close(tensor);
        through_scratch += reordered;
        in_several_blocks += !reordered && shape.sizes[0] > 1 && shape.sizes[0] < elements &&
                             (int64_t)options.block_bytes < (elements - 1) * item_size;
    }
    printf("%d through a scratch file, %d directly in blocks\n", through_scratch,
           in_several_blocks);
    return through_scratch >= 20 && in_several_blocks >= 20 ? EXIT_SUCCESS : EXIT_FAILURE;
}
