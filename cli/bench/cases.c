#include "bench/cases.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const benchmark *const benchmarks[] = {&topk_benchmark,
                                              &topk_merge_benchmark,
                                              &softmax_benchmark,
                                              &sample_benchmark,
                                              &logprobs_benchmark,
                                              &compare_benchmark,
                                              &quantize_benchmark,
                                              &dequantize_benchmark,
                                              &pack_benchmark,
                                              &embed_benchmark,
                                              &unpack_benchmark,
                                              &matvec_benchmark,
                                              &route_benchmark,
                                              &combine_benchmark,
                                              &experts_benchmark,
                                              &attention_benchmark,
                                              &attention_scores_benchmark,
                                              &attention_apply_benchmark,
                                              &attention_stages_benchmark,
                                              &attention_merge_benchmark,
                                              &kv_append_benchmark,
                                              &rms_norm_benchmark,
                                              &rope_benchmark,
                                              &advance_benchmark};

static const struct {
    const char *name;
    enum { FLAG, WHOLE, REAL, WEIGHT_TYPE } kind;
    double low, high;
} spellings[TERMS] = {
    [TERM_FF] = {"ff", WHOLE, 1, MAX_WEIGHTS_WIDTH},
    [TERM_EXPERTS] = {"e", WHOLE, 1, TKS_ROUTE_MAX_EXPERTS},
    [TERM_K] = {"k", WHOLE, 0, INT32_MAX},
    [TERM_P] = {"p", REAL, 0, 1},
    [TERM_M] = {"m", REAL, 0, 1},
    [TERM_T] = {"t", REAL, 0, TKS_MAX_TEMPERATURE},
    [TERM_MASK] = {"mask", FLAG, 0, 1},
    [TERM_BIAS] = {"bias", WHOLE, 1, TKS_SAMPLE_MAX_BIASES},
    [TERM_HISTORY] = {"history", WHOLE, 1, TKS_SAMPLE_MAX_HISTORY},
    [TERM_SHARDS] = {"shards", WHOLE, 1, TKS_TOPK_MAX_SHARDS},
    [TERM_TOKENS] = {"m", WHOLE, 1, TKS_MAX_ROWS},
    [TERM_HEADS] = {"h", WHOLE, 1, TKS_MAX_HEADS},
    [TERM_KV_HEADS] = {"kv", WHOLE, 1, TKS_MAX_HEADS},
    [TERM_KEY_DIM] = {"d", WHOLE, 8, TKS_MAX_HEAD_DIM},
    [TERM_VALUE_DIM] = {"v", WHOLE, 8, TKS_MAX_HEAD_DIM},
    [TERM_PARTS] = {"parts", WHOLE, 1, TKS_ATTENTION_MAX_PARTS},
    [TERM_FLOAT] = {"float", FLAG, 0, 1},
    [TERM_AHEAD] = {"ahead", FLAG, 0, 1},
    [TERM_GATE] = {"gate", FLAG, 0, 1},
    [TERM_PLANES] = {"planes", FLAG, 0, 1},
    [TERM_GELU] = {"gelu", FLAG, 0, 1},
    [TERM_SHARED] = {"shared", FLAG, 0, 1},
    [TERM_RESIDUAL] = {"residual", FLAG, 0, 1},
    [TERM_AFTER] = {"after", FLAG, 0, 1},
    [TERM_NEXT] = {"next", FLAG, 0, 1},
    [TERM_NORM] = {"norm", FLAG, 0, 1},
    [TERM_INTERLEAVED] = {"interleaved", FLAG, 0, 1},
    [TERM_DOWN] = {"down", WEIGHT_TYPE, 0, INT32_MAX},
    [TERM_SIGMOID] = {"sigmoid", FLAG, 0, 1},
    [TERM_SQRT_SOFTPLUS] = {"sqrt_softplus", FLAG, 0, 1},
    [TERM_RANKING_BIAS] = {"bias", FLAG, 0, 1},
    [TERM_GROUPS] = {"groups", WHOLE, 1, TKS_ROUTE_MAX_EXPERTS},
    [TERM_TOP_GROUPS] = {"top", WHOLE, 1, TKS_ROUTE_MAX_EXPERTS},
    [TERM_SUM] = {"sum", FLAG, 0, 1},
    [TERM_QUERY_TOKENS] = {"tokens", WHOLE, 1, TKS_ATTENTION_MAX_TOKENS},
    [TERM_PAGE] = {"page", WHOLE, 1, TKS_ATTENTION_MAX_SPAN},
    [TERM_CAPACITY] = {"capacity", WHOLE, 1, TKS_ATTENTION_MAX_SPAN},
    [TERM_WINDOW] = {"window", WHOLE, 1, TKS_ATTENTION_MAX_SPAN},
    [TERM_RING] = {"ring", FLAG, 0, 1},
    [TERM_HEAD_MAJOR] = {"head_major", FLAG, 0, 1},
};

/* Reads `before` and then a number, which saturates. */
static bool take_number(const char **text, const char *before, int64_t *number) {
    const size_t length = strlen(before);
    if (strncmp(*text, before, length) != 0 || !isdigit((unsigned char)(*text)[length]))
        return false;
    char *end;
    *number = strtoll(*text + length, &end, 10);
    *text = end;
    return true;
}

static size_t type_name_length(const char *text) { return strcspn(text, "/-"); }

static bool take_type(const char **text, char separator, bool of_weights, tks_type *type) {
    if (**text != separator) return false;
    const size_t length = type_name_length(*text + 1);
    for (int i = 0; i < (of_weights ? WEIGHT_TYPES : TYPES); i++) {
        const tks_type candidate = of_weights ? weight_type(i) : plan_type(i);
        const char *name = tks_type_name(candidate);
        if (strlen(name) != length || strncasecmp(*text + 1, name, length) != 0) continue;
        *type = candidate;
        *text += 1 + length;
        return true;
    }
    return false;
}

static bool take_value(const char **text, term which, double *value) {
    if (spellings[which].kind == FLAG) {
        *value = 1;
        return true;
    }
    if (spellings[which].kind == WEIGHT_TYPE) {
        tks_type type;
        if (!take_type(text, '_', true, &type)) return false;
        *value = type;
        return true;
    }
    if (!isdigit((unsigned char)**text)) return false;
    char *end;
    *value =
        spellings[which].kind == WHOLE ? (double)strtoll(*text, &end, 10) : strtod(*text, &end);
    *text = end;
    return true;
}

/* Reads `separator` and then one term that the operation has and the shape does not have yet. */
static bool take_term(const char **text, char separator, int first, int last, bench_case *shape) {
    for (int i = first; i < last && **text == separator; i++) {
        const size_t length = strlen(spellings[i].name);
        if (!((shape->of->terms & ~shape->given) >> i & 1) ||
            strncmp(*text + 1, spellings[i].name, length) != 0)
            continue;
        const char *end = *text + 1 + length;
        if (!take_value(&end, (term)i, &shape->terms[i])) continue;
        shape->given |= TERM_BIT(i);
        *text = end;
        return true;
    }
    return false;
}

static void take_terms(const char **text, int first, int last, bench_case *shape) {
    for (char separator = '/'; take_term(text, separator, first, last, shape);) separator = '-';
}

static void refuse_type(const char *text, const char *name, bool is_floats_or_q8_0) {
    char known[WEIGHT_TYPES * 16] = "", *end = known;
    for (int i = 0; i < WEIGHT_TYPES; i++)
        end = stpcpy(stpcpy(end, i ? ", " : ""), tks_type_name(weight_type(i)));
    die("in %s, the type is \"%.*s\", but must be one of %s", text, (int)type_name_length(name),
        name, is_floats_or_q8_0 ? "f32, f16, bf16, q8_0" : known);
}

void require_range(const char *text, const char *name, double value, double low, double high) {
    if (value < low || value > high)
        die("in %s, %s must be from %.10g to %.10g", text, name, low, high);
}

void require_head_size(const char *text, const bench_case *shape) {
    if (shape->width % head_size_step(shape->type))
        die("in %s, a head's size must be a multiple of %d", text, head_size_step(shape->type));
}

static void require_ranges(const char *text, const bench_case *shape) {
    const bool has_span = shape->of->has_span;
    require_range(text, has_span ? "b" : "the number of rows", (double)shape->rows, 1,
                  has_span ? TKS_ATTENTION_MAX_BATCH : TKS_MAX_ROWS);
    require_range(text, has_span ? "the span" : "the width", (double)shape->width, 1,
                  (double)shape->of->max_width);
    /* Where k is not optional, it is the length of a list of the best. */
    if (shape->of->required_terms >> TERM_K & 1 && !shape->of->require_fit)
        require_range(text, "k", shape->terms[TERM_K], 1,
                      fmin((double)shape->width, TKS_TOPK_MAX_K));
    for (int i = 0; i < TERMS; i++)
        if (shape->given >> i & 1)
            require_range(text, spellings[i].name, shape->terms[i], spellings[i].low,
                          spellings[i].high);
    if (shape->terms[TERM_T] != 0)
        require_range(text, "t, unless it is 0,", shape->terms[TERM_T], TKS_MIN_TEMPERATURE,
                      TKS_MAX_TEMPERATURE);
}

static void require_fitting_type(const char *text, const bench_case *shape) {
    const double *terms = shape->terms;
    size_t bytes;
    if (!shape->of->has_floats_or_q8_0 &&
        tks_row_bytes(shape->type, shape->width, &bytes) != TKS_OK)
        die("in %s, %s", text, tks_last_error());
    if (terms[TERM_PLANES] > 0 && shape->type != TKS_Q2_0) die("in %s, planes needs q2_0", text);
    if (terms[TERM_AHEAD] > 0 && (terms[TERM_FLOAT] > 0 || !is_block_type(shape->type)))
        die("in %s, ahead needs the Q8_0 path, and so weights of a block type", text);
}

static const char *name_of(const benchmark *of) {
    return of->name ? of->name : of->operation->name;
}

static char *spell_terms(const bench_case *shape, int first, int last, char *at, const char *end) {
    for (int i = first, spelled = 0; i < last; i++) {
        if (!(shape->given >> i & 1)) continue;
        at += snprintf(at, (size_t)(end - at), "%c%s", spelled++ ? '-' : '/', spellings[i].name);
        if (spellings[i].kind == WEIGHT_TYPE)
            at += snprintf(at, (size_t)(end - at), "_%s", tks_type_name((tks_type)shape->terms[i]));
        else if (spellings[i].kind != FLAG)
            at += snprintf(at, (size_t)(end - at), "%.10g", shape->terms[i]);
    }
    return at;
}

static bool takes_weight_types(const benchmark *of) {
    return of->has_floats_or_q8_0 || is_on_weights(of);
}

static tks_type default_second_type(const bench_case *shape) {
    return takes_weight_types(shape->of) ? TKS_F32 : shape->type;
}

static void spell(bench_case *shape) {
    char *at = shape->name, *end = at + sizeof shape->name;
    const bool has_span = shape->of->has_span;
    at += snprintf(at, (size_t)(end - at), "%s/%s%" PRId64, name_of(shape->of), has_span ? "b" : "",
                   shape->rows);
    if (!has_span) at += snprintf(at, (size_t)(end - at), "x%" PRId64, shape->width);
    at = spell_terms(shape, 0, FIRST_SETTING, at, end);
    at = spell_terms(shape, FIRST_SETTING, FIRST_SUFFIX, at, end);
    if (has_span) at += snprintf(at, (size_t)(end - at), "/%" PRId64, shape->width);
    if (shape->type != TKS_F32 || !shape->of->omits_f32)
        at += snprintf(at, (size_t)(end - at), "/%s", tks_type_name(shape->type));
    if (shape->second_type != default_second_type(shape))
        at += snprintf(at, (size_t)(end - at), "-%s", tks_type_name(shape->second_type));
    spell_terms(shape, FIRST_SUFFIX, TERMS, at, end);
}

static bool parse_shape(const benchmark *of, const char *text, bench_case *shape) {
    const size_t length = strlen(name_of(of));
    if (strncmp(text, name_of(of), length) != 0) return false;
    const char *at = text + length;
    *shape = (bench_case){
        .of = of,
        .type = TKS_F32,
        .terms = {[TERM_P] = 1, [TERM_T] = 1, [TERM_GROUPS] = 1, [TERM_TOP_GROUPS] = 1}};
    if (!take_number(&at, of->has_span ? "/b" : "/", &shape->rows)) return false;
    if (!of->has_span && !take_number(&at, "x", &shape->width)) return false;
    take_terms(&at, 0, FIRST_SETTING, shape);
    take_terms(&at, FIRST_SETTING, FIRST_SUFFIX, shape);
    if (of->has_span && !take_number(&at, "/", &shape->width)) return false;
    const bool of_weights = takes_weight_types(of);
    const char *type_name = at + 1;
    const bool has_type = take_type(&at, '/', of_weights, &shape->type);
    const bool lacks_terms = of->required_terms & ~shape->given;
    if ((of_weights && !has_type && !lacks_terms && *at == '/') ||
        (of->has_floats_or_q8_0 && is_block_type(shape->type) && shape->type != TKS_Q8_0))
        refuse_type(text, type_name, of->has_floats_or_q8_0);
    shape->second_type = default_second_type(shape);
    if (has_type && of->has_second_type) take_type(&at, '-', false, &shape->second_type);
    take_terms(&at, FIRST_SUFFIX, TERMS, shape);
    if (*at || lacks_terms || (of_weights && !has_type)) return false;
    require_ranges(text, shape);
    require_fitting_type(text, shape);
    if (of->require_fit) of->require_fit(text, shape);
    shape->batch = of->terms >> TERM_TOKENS & 1 ? (int64_t)shape->terms[TERM_TOKENS] : shape->rows;
    spell(shape);
    return true;
}

matrix case_matrix(const bench_case *timed) {
    return (matrix){timed->type, timed->rows, timed->width, 1,
                    .has_planes = timed->terms[TERM_PLANES] > 0};
}

void case_list_add_shape(case_list *list, const benchmark *of, const char *text) {
    bench_case shape;
    if (!parse_shape(of, text, &shape)) return;
    bench_case *grown = realloc(list->cases, (list->count + 1) * sizeof shape);
    if (!grown) die("out of memory");
    list->cases = grown;
    list->cases[list->count++] = shape;
}

/* A prefix never ends inside a number, or where more words are joined on: "k5" is not a way to say
 * "k50", nor "k50" to say "k50-p0.9", nor "topk" to say "topk_merge". */
static bool is_prefix(const char *text, const char *name) {
    const size_t length = strlen(text);
    if (strncmp(text, name, length) != 0) return false;
    if (length == 0 || !name[length]) return true;
    return !strchr(isdigit((unsigned char)text[length - 1]) ? "0123456789.-" : "-_", name[length]);
}

void case_list_add(case_list *list, const char *text) {
    const size_t before = list->count;
    for (int exact = 1; exact >= 0 && list->count == before; exact--)
        for (int i = 0; i < COUNT_OF(benchmarks); i++)
            for (const char *const *name = benchmarks[i]->names; *name; name++)
                if (exact ? strcmp(text, *name) == 0 : is_prefix(text, *name))
                    case_list_add_shape(list, benchmarks[i], *name);
    const bool is_start = list->count > before && strcmp(list->cases[before].name, text) != 0;
    for (int i = 0; i < COUNT_OF(benchmarks) && list->count == before; i++)
        case_list_add_shape(list, benchmarks[i], text);
    if (list->count > before) list->cases[before].is_named_in_full = !is_start;
    if (list->count == before && strstr(text, ".gguf"))
        die("\"%s\" is no case; to time a model's matrices, put --model before it", text);
    if (list->count == before)
        die("\"%s\" is neither the start of a name in tokstep bench --list nor a shape such as "
            "topk/8x32000/k40/bf16, sample/8x32000/k40-p0.9-t0.7/f32, matvec/4096x4096/m8/q4_k or "
            "attention/b1/h32-kv8-d128/4096/f16",
            text);
}
