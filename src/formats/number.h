/* One decimal number in text. */
#ifndef TKS_FORMATS_NUMBER_H
#define TKS_FORMATS_NUMBER_H

#include "formats/unicode.h"

typedef struct tks_number {
    float value;     /* the nearest f64, rounded to f32, as for an f64 in a binary file */
    char mark;       /* '.', ',' or 0 for none */
    bool whole;      /* only a sign and digits */
    bool padded;     /* like 05 */
    bool grouped;    /* like 1,234: the mark might separate thousands */
    bool overflowed; /* finite as written, but not as an f32 */
} tks_number;

/* Accepts a sign (also U+2212), then digits with a point or a comma and an exponent, or inf,
 * infinity or nan in any case. */
bool tks_parse_number(tks_span text, tks_number *number);

#endif
