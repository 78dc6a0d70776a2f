/* Progress on standard error: one line redrawn on a terminal, and a line now and then elsewhere.
 * Small inputs show none. */
#ifndef TKS_CLI_FILES_METER_H
#define TKS_CLI_FILES_METER_H

#include <stdint.h>

/* A tks_progress's `report`. */
void meter_report(void *listener, const char *stage, int64_t bytes, int64_t total);

/* Clears the terminal's line for other output. */
void meter_erase(void);

/* The same, but only if standard output goes to a terminal too. */
void meter_make_way(void);

#endif
