/* A file that appears whole or not at all. One may be open at a time. */
#ifndef TKS_CLI_FILES_OUTPUT_FILE_H
#define TKS_CLI_FILES_OUTPUT_FILE_H

#include <limits.h>

#include "cli.h"

typedef struct output_file {
    const char *name; /* for messages */
    FILE *file;
    bool is_stream;      /* "-", a pipe or a device, which is written directly */
    char path[PATH_MAX]; /* of a regular file, with links resolved */
} output_file;

void output_file_open(output_file *output, const char *path);

/* Unless `done`, dies with errno's cause. */
void output_file_check(const output_file *output, bool done);

/* Puts the file in place. */
void output_file_close(output_file *output);

#endif
