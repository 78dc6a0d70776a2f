/* What the tests of argument structs share. */
#ifndef TKS_TESTS_STRUCTS_H
#define TKS_TESTS_STRUCTS_H

#include "testing.h"

enum { GARBAGE = 0xa5 }; /* fills a struct before its init function */

void older_structs(void);

#endif
