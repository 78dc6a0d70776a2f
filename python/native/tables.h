/* Shorthand for operations' tables. docs/python.md tells how to add one. */
#ifndef TOKSTEP_PYTHON_TABLES_H
#define TOKSTEP_PYTHON_TABLES_H

#include "call.h"

#include <stddef.h>

#define TOKENS (BIT(INT32) | BIT(INT64))

/* A member of ARGS, which each section defines. */
#define AT(member)                                                                                 \
    { offsetof(ARGS, member), #member }

#define IS_GIVEN(call, member) (operand_at(call, offsetof(ARGS, member)) != NULL)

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
#define WEIGHTS(member) NUMBER(#member, AS_WEIGHTS, member)
#define INTEGER(member) NUMBER(#member, AS_INTEGER, member)
#define CHOICE(member, ...)                                                                        \
    NUMBER(#member, AS_CHOICE, member), .choices = (const char *const[]) { __VA_ARGS__, NULL }
#define FLOAT_OUT(shape_, member, type_member)                                                     \
    ARRAY("out", RESULT, shape_, 0, member), .type = AT(type_member)

/* Parameters that several operations have. */
#define LOGITS_INPUT                                                                               \
    ARRAY("logits", INPUT, "*v", ANY_FLOAT, logits), .type = AT(type), .stride = AT(logits_stride)
#define ACTIVATIONS_INPUT                                                                          \
    ARRAY("x", INPUT, "*x", ANY_FLOAT | BIT(UINT8), x), .type = AT(x_type), .stride = AT(x_stride)
#define ACTIVATION                                                                                 \
    CHOICE(activation, [TKS_ACTIVATION_Q8_0] = "q8_0", [TKS_ACTIVATION_FLOAT] = "float")
#define GATE_FUNCTION                                                                              \
    CHOICE(gate_function, [TKS_GATE_SILU] = "silu", [TKS_GATE_GELU_TANH] = "gelu_tanh")
#define RESIDUAL                                                                                   \
    ARRAY("residual", INPUT, "*r", 0, residual), .stride = AT(residual_stride),                    \
                                                 .is_optional = true, .may_be_result = true

#define NORM_WEIGHT(name_, shape_, member)                                                         \
    ARRAY(name_, SETTING, shape_, ANY_FLOAT, member), .type = AT(weight_type), .is_optional = true
#define EPSILON NUMBER("eps", AS_FLOAT, epsilon)
#define WEIGHT_OFFSET NUMBER("weight_offset", AS_FLOAT, weight_offset)

/* weight_operations.c. Refuses a width that is no whole number of blocks, naming that array. */
bool bytes_of_row(const char *name, tks_type type, int64_t width, int64_t *bytes);

/* The same file, for a call that begins with ACTIVATIONS_INPUT and weights. This one holds x
 * to the first weights' width, and names their rows r. */
bool derive_product(call_state *call);
/* Refuses blocks in x if `call->weights[weights]` will take floats. */
bool check_activations(const call_state *call, int weights, tks_activation activation);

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
