/* An array with up to three strided axes around a contiguous row, somewhere in a subject's memory.
 */
#ifndef TKS_CLI_CHECK_ATTENTION_OPERAND_H
#define TKS_CLI_CHECK_ATTENTION_OPERAND_H

#include "check/random.h"
#include "check/subject.h"

enum { AXES = 3 };

typedef enum tidiness {
    TIDY_DENSE,
    TIDY_ALIGNED, /* axes in any order and direction, with rows at multiples of 16 bytes */
    TIDY_ROUGH,   /* likewise, with rows at any element */
    TIDINESSES
} tidiness;

typedef struct operand {
    const char *name; /* null if the call does without it */
    size_t unit;      /* the bytes of an element */
    int64_t width;
    int axes;
    int64_t counts[AXES]; /* outermost first */
    bool repeats;         /* the first axis has a stride of 0 */
    /* Set by operand_place: */
    bool is_dense;
    int64_t strides[AXES]; /* in elements */
    size_t first;          /* the offset of row [0, 0, 0] */
} operand;

/* Draws the strides, and puts the array after `start`. Returns where it ends. */
size_t operand_place(operand *array, size_t start, tidiness tidy, random_state *random);

/* As an argument: TKS_DENSE where that is right. */
static inline int64_t operand_stride(const operand *array, int axis) {
    return array->is_dense || !array->name ? TKS_DENSE : array->strides[axis];
}

static inline size_t operand_offset(const operand *array, int64_t i, int64_t j, int64_t k) {
    const int64_t elements = i * array->strides[0] + j * array->strides[1] + k * array->strides[2];
    return array->first + (size_t)elements * array->unit;
}

static inline size_t operand_row_bytes(const operand *array) {
    return (size_t)array->width * array->unit;
}

/* Adds the address and the strides to the description of the call, unless they are plain. */
void operand_describe(const operand *array, subject *tested);

/* If a row lies nearer to `offset` than `distance`, updates that and names the byte by the row. */
void operand_name_byte(const operand *array, size_t offset, int64_t *distance, char *text,
                       size_t capacity);

#endif
