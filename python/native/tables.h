/* Shorthand for operations' tables. docs/python.md tells how to add one. */
#ifndef TOKSTEP_PYTHON_TABLES_H
#define TOKSTEP_PYTHON_TABLES_H

#include "call.h"

#include <stddef.h>

#define TOKENS (BIT(INT32) | BIT(INT64))

/* A member of ARGS, which each section defines. */
#define AT(member)                                                                                 \
    { offsetof(ARGS, member), #member }

#define ARRAY(name_, role_, shape_, elements_, member)                                             \
    .name = (name_), .role = (role_), .shape = (shape_), .elements = (elements_),                  \
    .pointer = AT(member)
#define NUMBER(name_, type_, member) .name = (name_), .scalar_type = (type_), .scalar = AT(member)
#define PER_ROW(member, type_, elements_, array_member)                                            \
    ARRAY(#member, SETTING, "*", elements_, array_member), .scalar_type = (type_),                 \
                                                           .scalar = AT(member)
#define FLOATS(member, array_member) PER_ROW(member, AS_FLOAT, BIT(FLOAT32), array_member)
#define FLAG(member) NUMBER(#member, AS_FLAG, member)
#define OUT(name_, shape_, element, member)                                                        \
    ARRAY("out." name_, RESULT, shape_, BIT(element), member)

/* Calling the library's functions through pointers of another type would be undefined. */
#define ADAPT(c_name)                                                                              \
    _Static_assert(sizeof(ARGS) <= MAX_ARGS_BYTES, "raise MAX_ARGS_BYTES");                        \
    static void c_name##_init(void *args, size_t size) { tks_##c_name##_init(args, size); }        \
    static tks_status c_name##_workspace(const tks_device *on, const void *args, size_t *bytes) {  \
        return tks_##c_name##_workspace(on, args, bytes);                                          \
    }                                                                                              \
    static tks_status c_name##_run(const tks_exec *exec, const void *args) {                       \
        return tks_##c_name(exec, args);                                                           \
    }

#define OPERATION(name_, c_name, ...)                                                              \
    _Static_assert(sizeof name_##_parameters <= MAX_PARAMETERS * sizeof(parameter),                \
                   "raise MAX_PARAMETERS");                                                        \
    const operation name_##_operation = {.name = #name_,                                           \
                                         .args_bytes = sizeof(ARGS),                               \
                                         .init = c_name##_init,                                    \
                                         .workspace = c_name##_workspace,                          \
                                         .run = c_name##_run,                                      \
                                         .parameters = name_##_parameters,                         \
                                         .count = sizeof name_##_parameters / sizeof(parameter),   \
                                         __VA_ARGS__}

#endif
