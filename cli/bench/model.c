#include "bench/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Far more than any model has, and few enough that no file makes the search for equals slow. */
enum { MAX_SHAPES = 1024 };

static bool is_multiplied(const tks_gguf *file, const tks_gguf_tensor *tensor) {
    static const char *const other_uses[] = {"embd", "token_types", "conv", "norm"};
    const char *suffix = strrchr(tensor->name, '.');
    if (tensor->dims < 2 || tensor->bytes == 0 || !suffix || strcmp(suffix, ".weight") != 0)
        return false;
    /* With no output matrix, the embeddings serve as that too. */
    if (strcmp(tensor->name, "token_embd.weight") == 0)
        return !tks_gguf_has_tensor(file, "output.weight");
    for (int i = 0; i < COUNT_OF(other_uses); i++)
        if (strstr(tensor->name, other_uses[i])) return false;
    return true;
}

/* How many of a tensor's matrices a token goes through. */
static int64_t products_of(const tks_gguf *file, const tks_gguf_tensor *tensor) {
    const int64_t all = tensor->shape[2] * tensor->shape[3];
    const char *architecture;
    if (!strstr(tensor->name, "_exps") ||
        tks_gguf_get_string(file, "general.architecture", TKS_GGUF_SINGLE, &architecture, NULL))
        return all;
    char key[128];
    snprintf(key, sizeof key, "%.100s.expert_used_count", architecture);
    int64_t used = all;
    tks_gguf_get_integer(file, key, 0, &used);
    return used >= 1 && used < all ? used : all;
}

static bool can_be_timed(const tks_gguf_tensor *tensor) {
    return tks_is_weight_type(tensor->type) && tensor->shape[0] <= MAX_WEIGHTS_WIDTH &&
           tensor->shape[1] <= TKS_MAX_ROWS;
}

static bench_case *case_for(case_list *list, const tks_gguf_tensor *tensor, int64_t tokens,
                            bool is_float_path) {
    char name[sizeof list->cases->name];
    snprintf(name, sizeof name, "matvec/%" PRId64 "x%" PRId64 "/m%" PRId64 "/%s%s",
             tensor->shape[1], tensor->shape[0], tokens, tks_type_name(tensor->type),
             is_float_path ? "/float" : "");
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->cases[i].name, name) == 0) return &list->cases[i];
    if (list->count == MAX_SHAPES) die("the model has matrices of over %d shapes", MAX_SHAPES);
    case_list_add_shape(list, &matvec_benchmark, name);
    list->cases[list->count - 1].blocks = tensor->data;
    return &list->cases[list->count - 1];
}

int64_t model_add_cases(case_list *list, const tks_gguf *file, int64_t tokens, bool is_float_path) {
    tks_gguf_info info;
    must(tks_gguf_get_info(file, &info, sizeof info));
    int64_t left_out = 0;
    for (int64_t i = 0; i < info.tensors; i++) {
        tks_gguf_tensor tensor;
        must(tks_gguf_tensor_at(file, i, &tensor, sizeof tensor));
        if (!is_multiplied(file, &tensor)) continue;
        if (can_be_timed(&tensor))
            case_for(list, &tensor, tokens, is_float_path)->count += products_of(file, &tensor);
        else /* the shape of an unknown type has not been checked against the file */
            left_out += tks_type_name(tensor.type) ? products_of(file, &tensor) : 1;
    }
    if (list->count == 0) die("the model has no matrix of a supported type; see tokstep inspect");
    return left_out;
}
