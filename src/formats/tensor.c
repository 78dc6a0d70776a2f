/* Tells a file's format from its first bytes, and streams its elements. */
#include "formats/tensor.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/fortran.h"
#include "formats/npy.h"
#include "formats/text.h"

/* f64 is rounded, and ids are widened, in pieces that stay in the cache. */
enum { STAGED_DOUBLES = 1 << 15, SNIFFED_BYTES = 64 };

struct tks_tensor {
    tks_source source;
    tks_progress progress;
    tks_text *text; /* null for a binary format, which has the rest */
    tks_array array;
    tks_fortran *fortran;
    size_t block_bytes;
    int64_t next, furthest; /* elements */
    double *staged;         /* null if elements are delivered as wide as they are stored */
};

static tks_status refuse_other_formats(tks_source *source) {
    static const char *const formats[][2] = {
        {"PK\3\4", "a zip archive (.npz or PyTorch); save the array as .npy or safetensors"},
        {"\x1f\x8b", "compressed with gzip; pipe it through zcat"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through zstdcat"},
        {"\x80", "a Python pickle; save the array as .npy or safetensors"},
        {"\x89HDF", "HDF5; save the array as .npy or safetensors"},
        {"GGUF", "a GGUF model; give logits as .npy, safetensors or text"},
        {"version https://git-lfs", "a Git LFS pointer; fetch the data with git lfs pull"}};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (tks_source_starts_with(source, formats[i][0], strlen(formats[i][0])))
            return TKS_BAD("this is %s", formats[i][1]);
    return TKS_OK;
}

static tks_status open_array(tks_tensor *tensor, const tks_tensor_options *options,
                             tks_tensor_info *info) {
    tks_array *array = &tensor->array;
    if (!options->lenient && (options->decimal_mark || options->first_line))
        return TKS_BAD("--decimal and --skip-lines are for text, but this file is binary");
    array->source = &tensor->source;
    if (tensor->source.size != TKS_UNKNOWN) TKS_TRY(tks_array_check_size(array));
    info->type = array->type;
    info->shape = array->shape;
    info->width = array->shape.sizes[array->shape.rank - 1];
    info->rows = array->elements / info->width;
    tensor->block_bytes = options->block_bytes;
    if (array->elements == 0 || (array->item_size != sizeof(double) && !array->ids)) return TKS_OK;
    const int64_t staged = array->elements < STAGED_DOUBLES ? array->elements : STAGED_DOUBLES;
    tensor->staged = malloc((size_t)staged * sizeof *tensor->staged);
    return tensor->staged ? TKS_OK : TKS_NO_MEMORY();
}

static tks_status open_by_content(tks_tensor *tensor, const tks_tensor_options *options,
                                  tks_tensor_info *info) {
    tks_source *source = &tensor->source;
    const size_t count = tks_source_fill(source, SNIFFED_BYTES);
    const unsigned char *first = tks_source_bytes(source);
    if (count == 0) return TKS_BAD("it is empty");
    /* A header's length has high bytes of zero, which text has not. */
    if (count > 8 && first[6] == 0 && first[7] == 0 && first[8] == '{') {
        TKS_TRY(tks_safetensors_read_header(source, options->name, &tensor->array));
        return open_array(tensor, options, info);
    }
    TKS_TRY(refuse_other_formats(source));
    if (count <= 8 && options->name && memchr(first, 0, count))
        return TKS_BAD("truncated: it ends before a safetensors header");
    if (options->name && !options->lenient)
        return TKS_BAD("%s is for safetensors, but this file is not that",
                       options->ids ? "FILE:NAME" : "--tensor");
    const size_t magic = strlen(TKS_NPY_MAGIC);
    if (memcmp(first, TKS_NPY_MAGIC, count < magic ? count : magic) == 0) {
        TKS_TRY(tks_npy_read_header(source, &tensor->array));
        return open_array(tensor, options, info);
    }
    return options->ids ? TKS_OK : tks_text_open(source, options, &tensor->text, info);
}

tks_status tks_tensor_open(int descriptor, const tks_tensor_options *options, tks_tensor **tensor,
                           tks_tensor_info *info) {
    tks_tensor *made = calloc(1, sizeof *made);
    if (!made) {
        close(descriptor);
        return TKS_NO_MEMORY();
    }
    tks_source_open(&made->source, descriptor);
    if (options->as_pipe) made->source.size = TKS_UNKNOWN;
    made->progress = options->progress;
    made->array.ids = options->ids;
    const tks_status status =
        tks_source_verdict(&made->source, open_by_content(made, options, info));
    if (status == TKS_OK)
        *tensor = made;
    else
        tks_tensor_close(made);
    return status;
}

void tks_tensor_close(tks_tensor *tensor) {
    tks_text_close(tensor->text);
    tks_fortran_close(tensor->fortran);
    tks_source_close(&tensor->source);
    free(tensor->staged);
    free(tensor);
}

tks_source *tks_tensor_unread_text(tks_tensor *tensor) {
    return tensor->array.source || tensor->text ? NULL : &tensor->source;
}

/* Delivers from 1 to *count elements. */
static tks_status read_piece(tks_tensor *tensor, void *elements, int64_t *count) {
    const tks_array *array = &tensor->array;
    const void *stored = elements;
    if (tensor->fortran) {
        int64_t available;
        TKS_TRY(tks_fortran_view(tensor->fortran, tensor->next, &stored, &available));
        if (available < *count) *count = available;
    } else if (tensor->staged) {
        if (*count > STAGED_DOUBLES) *count = STAGED_DOUBLES;
        TKS_TRY(tks_array_fetch(array, tensor->next, *count, tensor->staged));
        stored = tensor->staged;
    } else {
        TKS_TRY(tks_array_fetch(array, tensor->next, *count, elements));
    }
    tks_array_decode(array, stored, *count, elements);
    tensor->next += *count;
    return TKS_OK;
}

static tks_status read_array(tks_tensor *tensor, char *elements, int64_t capacity, int64_t *count) {
    tks_array *array = &tensor->array;
    /* This can take long, so it waits until the caller has seen the shape and wants the data. */
    if (array->fortran_order && !tensor->fortran)
        TKS_TRY(tks_fortran_open(array, tensor->block_bytes, tensor->progress, &tensor->fortran));
    if (capacity > array->elements - tensor->next) capacity = array->elements - tensor->next;
    for (*count = 0; *count < capacity;) {
        int64_t piece = capacity - *count;
        TKS_TRY(read_piece(tensor, elements + (size_t)*count * tks_type_size(array->type), &piece));
        *count += piece;
    }
    if (tensor->next > tensor->furthest) tensor->furthest = tensor->next;
    tks_report(tensor->progress, "reading", tensor->furthest * array->item_size,
               array->elements * array->item_size);
    return tensor->next == array->elements ? tks_array_check_size(array) : TKS_OK;
}

tks_status tks_tensor_read(tks_tensor *tensor, void *elements, int64_t capacity, int64_t *count) {
    tks_source *source = &tensor->source;
    if (!tensor->text)
        return tks_source_verdict(source, read_array(tensor, elements, capacity, count));
    TKS_TRY(tks_source_verdict(source, tks_text_read(tensor->text, elements, capacity, count)));
    tks_report(tensor->progress, "reading", tks_source_position(source), source->size);
    return TKS_OK;
}

bool tks_tensor_ends_abruptly(const tks_tensor *tensor) {
    return tensor->text && tks_text_ends_abruptly(tensor->text);
}

tks_status tks_tensor_keep(tks_tensor *tensor) {
    return tks_source_verdict(&tensor->source, tks_array_keep(&tensor->array, tensor->progress));
}

void tks_tensor_back_up(tks_tensor *tensor, int64_t elements) { tensor->next -= elements; }
