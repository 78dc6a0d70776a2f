/* The plain values that are not numbers: names, dtypes and weights. */
#include "call.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "devices.h"
#include "weights.h"

tks_type type_of_element(element type) {
    static const tks_type types[OTHER_ELEMENT] = {
        [FLOAT32] = TKS_F32, [FLOAT16] = TKS_F16, [BFLOAT16] = TKS_BF16,
        [INT32] = TKS_I32,   [INT64] = TKS_I64,   [UINT8] = TKS_Q8_0};
    return types[type];
}

element element_of_type(tks_type type) {
    return type == TKS_F32    ? FLOAT32
           : type == TKS_F16  ? FLOAT16
           : type == TKS_BF16 ? BFLOAT16
                              : UINT8;
}

/* Empty for a string that C cannot hold, and that so names nothing. */
static const char *name_in(PyObject *string) {
    Py_ssize_t length = 0;
    const char *text = PyUnicode_AsUTF8AndSize(string, &length);
    if (!text) PyErr_Clear();
    return text && strlen(text) == (size_t)length ? text : "";
}

bool type_from_name(PyObject *name, tks_type *type) {
    if (!PyUnicode_Check(name)) return refuse_type("type", "a name such as \"q8_0\"", name);
    if (tks_type_from_name(name_in(name), type) != TKS_OK)
        return RAISE(ValueError, "type is %R, which is unknown; see tokstep.TYPES", name);
    return tks_is_weight_type(*type) ||
           RAISE(ValueError, "type is %R, which is not supported; see tokstep.TYPES", name);
}

bool width_of_blocks(const char *name, int64_t bytes, tks_type type, int64_t block_bytes,
                     int64_t *width) {
    if (__builtin_mul_overflow(bytes / block_bytes, tks_block_width(type), width))
        *width = INT64_MAX;
    return bytes % block_bytes == 0 ||
           RAISE(ValueError,
                 "%s has rows of %lld bytes, which is no multiple of %s's block of %lld", name,
                 (long long)bytes, tks_type_name(type), (long long)block_bytes);
}

/* For the spellings of the command line and of models' configurations. */
static const char *usual_spelling(const char *text) {
    static const struct {
        const char *other, *usual;
    } spellings[] = {{"sqrt-softplus", "sqrt_softplus"},
                     {"sqrtsoftplus", "sqrt_softplus"},
                     {"top2", "top2_sum"},
                     {"top2-sum", "top2_sum"},
                     {"sum2", "top2_sum"}};
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        if (strcasecmp(text, spellings[i].other) == 0) return spellings[i].usual;
    return text;
}

static bool choose(call_state *call, const parameter *spec, const char *text) {
    for (int32_t i = 0; spec->choices[i]; i++) {
        if (strcasecmp(text, spec->choices[i]) != 0) continue;
        FIELD_OF(call, int32_t, spec->scalar) = i;
        return true;
    }
    return false;
}

static bool take_choice(call_state *call, const parameter *spec, PyObject *value) {
    const bool is_text = PyUnicode_Check(value);
    const char *text = is_text ? name_in(value) : "";
    if (choose(call, spec, text) || choose(call, spec, usual_spelling(text))) return true;
    char list[128] = "";
    for (int i = 0, used = 0; spec->choices[i]; i++)
        used += snprintf(list + used, sizeof list - used, "%s\"%s\"", i ? " or " : "",
                         spec->choices[i]);
    return is_text ? RAISE(ValueError, "%s is %R, but must be %s", spec->name, value, list)
                   : refuse_type(spec->name, list, value);
}

static bool take_dtype(call_state *call, PyObject *value) {
    static PyObject *float_element;
    call->shared_elements = ANY_FLOAT;
    if (value == Py_None) return true;
    if (!float_element) {
        PyObject *module = PyImport_ImportModule("tokstep._libraries");
        float_element = module ? PyObject_GetAttrString(module, "float_element") : NULL;
        Py_XDECREF(module);
    }
    PyObject *found =
        float_element ? PyObject_CallFunctionObjArgs(float_element, value, NULL) : NULL;
    const long type = found ? PyLong_AsLong(found) : -1;
    Py_XDECREF(found);
    if (type >= FLOAT32 && type <= BFLOAT16) {
        call->shared_elements = BIT(type);
        return true;
    }
    PyErr_Clear();
    return RAISE(TypeError, "dtype is %R, but must be float32, float16 or bfloat16", value);
}

static bool take_weights(call_state *call, const parameter *spec, PyObject *value) {
    PyObject *capsule = weights_capsule(value);
    if (!capsule) return refuse_type(spec->name, "a tokstep.Weights", value);
    call->weights[call->weights_count++] = capsule;
    const packed_weights *packed = weights_in(capsule);
    FIELD_OF(call, const tks_weights *, spec->scalar) = packed->weights;
    return check_same_place(call->operands->parameter->name, call->operands->view.gpu, spec->name,
                            packed->gpu);
}

bool take_option(call_state *call, const parameter *spec, PyObject *value) {
    switch (spec->scalar_type) {
    case AS_CHOICE:
        return take_choice(call, spec, value);
    case AS_TYPE:
        return type_from_name(value, &FIELD_OF(call, tks_type, spec->scalar));
    case AS_DTYPE:
        return take_dtype(call, value);
    default:
        return take_weights(call, spec, value);
    }
}
