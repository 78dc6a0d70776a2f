/* A GGUF model's metadata on standard output. */
#ifndef TKS_CLI_FILES_METADATA_H
#define TKS_CLI_FILES_METADATA_H

#include "cli.h"

/* Every key: whole as JSON, or shortened in a table. */
void print_metadata(const tks_gguf *file, bool json);

/* One key, whole: as JSON, or an element a line. Dies if there is none. */
void print_metadata_key(const tks_gguf *file, const char *name, bool json);

#endif
