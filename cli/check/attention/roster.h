/* Which of a scene's sequences and tokens one call takes, and how its cache holds them. */
#ifndef TKS_CLI_CHECK_ATTENTION_ROSTER_H
#define TKS_CLI_CHECK_ATTENTION_ROSTER_H

#include "check/attention/scene.h"

typedef enum token_choice {
    TOKENS_ALL,
    TOKENS_ONE,
    TOKENS_EVEN,  /* as many for each sequence */
    TOKENS_RAGGED /* any number, by offsets */
} token_choice;

/* Where a roster would cost more, its sequences get shorter, and at last fewer. */
typedef struct wish {
    int32_t batch;
    token_choice tokens;
    bool is_plain; /* dense and no larger than need be, if the scene allows */
    int64_t max_bytes, max_products;
} wish;

typedef struct member {
    int sequence;
    int32_t first_token, tokens;
    int32_t length;          /* up to its last token */
    int32_t first_row, rows; /* more rows than a sequence may have give it no tokens */
    int32_t home;            /* its row of `tables` */
} member;

typedef struct roster {
    int32_t batch, tokens, rows;
    member *members;
    bool is_ragged, is_ring;
    bool is_shared; /* members of one sequence use the same memory, which holds all its positions */
    int32_t capacity, pages, page_slots;
    int32_t table_width; /* 0 for no page table */
    int32_t *tables;     /* [homes, table_width] */
} roster;

roster roster_draw(const scene *all, wish wanted, random_state *random);
void roster_destroy(roster *line);

/* Turns the batch round, which changes only what a call finds in device memory. */
void roster_reverse(roster *line);

/* The positions that are in the cache for a member, but for those on missing pages. */
span roster_stored(const scene *all, const roster *line, const member *one);

/* As tks_kv_append counts slots; -1 on a missing page. */
int64_t roster_slot(const roster *line, int32_t index, int32_t position);

void roster_describe(const roster *line, char *text, size_t capacity);

#endif
