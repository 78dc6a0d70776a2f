#include "files/npy_output.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "files/output_file.h"
#include "formats/unicode.h"

struct npy_output {
    const char *dtype;
    tks_shape shape;
    output_file destination;
    FILE *file; /* what is written now: the destination's, or a scratch file */
};

static void check(const npy_output *output, bool done) {
    output_file_check(&output->destination, done);
}

/* Other formats' extensions are kept free for those formats. */
static void check_extension(const char *path) {
    static const char *const others[] = {".csv", ".tsv", ".txt",         ".json", ".jsonl",
                                         ".npz", ".pt",  ".safetensors", ".gguf", NULL};
    const char *extension = strrchr(path, '.');
    if (extension && tks_span_is_any((tks_span){extension, strlen(extension)}, others))
        die("--output writes .npy, not %s; for text, redirect the table or --json", extension);
}

/* A stream cannot go back to correct the header, so an unknown shape waits in a scratch file. */
static void prepare_stream(npy_output *output) {
    if (isatty(fileno(output->file)))
        die("a terminal cannot show .npy; redirect it, or name a file");
    if (output->shape.rank == 0 || output->shape.sizes[0] != TKS_UNKNOWN) return;
    int scratch;
    must(tks_scratch_create(&scratch));
    output->file = fdopen(scratch, "w+b");
    check(output, output->file);
}

static void write_header(npy_output *output) {
    const tks_npy_header header = tks_npy_make_header(output->dtype, &output->shape);
    npy_output_write(output, header.bytes, header.length);
}

npy_output *npy_output_open(const char *path, const char *dtype, const tks_shape *shape) {
    npy_output *output = must_allocate(1, sizeof *output);
    output->dtype = dtype;
    output->shape = *shape;
    output_file_open(&output->destination, path);
    output->file = output->destination.file;
    if (output->destination.is_stream)
        prepare_stream(output);
    else
        check_extension(path);
    write_header(output);
    return output;
}

void npy_output_write(npy_output *output, const void *bytes, size_t count) {
    check(output, fwrite(bytes, 1, count, output->file) == count);
}

static void copy_to_stream(npy_output *output) {
    char bytes[1 << 16];
    check(output, fseek(output->file, 0, SEEK_SET) == 0);
    for (size_t count; (count = fread(bytes, 1, sizeof bytes, output->file)) > 0;)
        check(output, fwrite(bytes, 1, count, output->destination.file) == count);
    check(output, !ferror(output->file));
    fclose(output->file);
}

bool npy_output_close(npy_output *output, int64_t rows) {
    if (output->shape.rank > 0 && output->shape.sizes[0] == TKS_UNKNOWN) {
        output->shape.sizes[0] = rows;
        check(output, fseek(output->file, 0, SEEK_SET) == 0);
        write_header(output);
        if (output->destination.is_stream) copy_to_stream(output);
    }
    const bool to_stream = output->destination.is_stream;
    output_file_close(&output->destination);
    free(output);
    return to_stream;
}
