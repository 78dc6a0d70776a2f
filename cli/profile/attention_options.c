#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "profile/attention.h"

static const char usage[] =
    "Usage: tokstep profile attention [--preset NAME] [OPTIONS]\n"
    "       tokstep profile attention --heads N --head-dim N [OPTIONS]\n\n"
    "Times one token's attention over ever longer contexts: each stage alone, the three together,\n"
    "the fused kernel, and the floor, which only reads the cache. It ends with the cost of all of\n"
    "a model's layers. Each row is verified, or marked as failed; the exit status is then 1.\n\n"
    "  --preset NAME          gemma-3-1b (the default), llama-3-8b or qwen3.5-35b-a3b\n\n"
    "A shape of your own, or changes to a preset that is named:\n\n"
    "  --heads N              query heads\n"
    "  --kv-heads N           default: as many\n"
    "  --head-dim N           a multiple of 8, or of 32 for q8_0\n"
    "  --value-dim N          default: the same\n"
    "  --global-layers N      layers that see the whole context (default 1)\n"
    "  --windowed-layers N    layers that see only a window (default 1 with --window)\n"
    "  --window N             the positions that those see\n\n"
    "  --spans N,N,...        context lengths (default 41,512,1000,2000,4176,8288,32768)\n"
    "  --type TYPE            of the cache: f16 (default), bf16, f32 or q8_0\n"
    "  --rotate N             copies of the cache that calls take in turn; 1 leaves it in L2.\n"
    "                         Default: enough that none stays there\n"
    "  --svg FILE             also draw a chart\n"
    "  --device NAME          default: the best one present\n"
    "  --threads N            on a CPU; default: all\n"
    "  --no-dependent-launch  on CUDA: launch every kernel, the floor's too, the ordinary way\n"
    "  --json                 one object per row\n";

static const char default_spans[] = "41,512,1000,2000,4176,8288,32768";

/* Gemma has 26 layers, of which every sixth is global. Qwen has 40, of which every fourth attends;
 * the others are linear, and keep no cache. */
static const attention_model presets[] = {
    {"gemma-3-1b", "Gemma 3 1B", 4, 1, 256, 256, 4, 22, 512},
    {"llama-3-8b", "Llama 3 8B", 32, 8, 128, 128, 32, 0, 0},
    {"qwen3.5-35b-a3b", "Qwen3.5 35B-A3B", 16, 2, 256, 256, 10, 0, 0},
};

enum { UNSET = -1, MAX_LAYERS = 4096 };

static const attention_model *find_preset(const char *name) {
    char known[COUNT_OF(presets) * 32] = "", *end = known;
    for (int i = 0; i < COUNT_OF(presets); i++) {
        if (strcasecmp(name, presets[i].preset) == 0) return &presets[i];
        end = stpcpy(stpcpy(end, i ? ", " : ""), presets[i].preset);
    }
    die("--preset is \"%s\", but must be one of %s", name, known);
}

static tks_type cache_type(const char *name) {
    tks_type type = TKS_Q8_0;
    if (strcasecmp(name, "q8_0") != 0 && !type_from_name(name, &type))
        die("--type is \"%s\", but must be f16, bf16, f32 or q8_0", name);
    return type;
}

static void add_span(profile_options *options, int64_t span) {
    int place = 0;
    while (place < options->span_count && options->spans[place] < span) place++;
    if (place < options->span_count && options->spans[place] == span) return;
    if (options->span_count == MAX_SPANS) die("--spans has more than %d spans", MAX_SPANS);
    memmove(options->spans + place + 1, options->spans + place,
            (size_t)(options->span_count++ - place) * sizeof span);
    options->spans[place] = span;
}

static void parse_spans(profile_options *options, const char *list) {
    for (const char *at = list;;) {
        char *end;
        const int64_t span = strtoll(at, &end, 10);
        if (span < 1 || span > TKS_ATTENTION_MAX_SPAN || (*end && *end != ','))
            die("--spans is \"%s\", but must be whole numbers from 1 to %" PRId64
                ", joined by commas",
                list, TKS_ATTENTION_MAX_SPAN);
        add_span(options, span);
        if (!*end) return;
        at = end + 1;
    }
}

static bool take_shape_option(arguments *args, attention_model *given) {
    const struct {
        const char *name;
        int64_t *value, low, high;
    } options[] = {
        {"--heads", &given->heads, 1, TKS_MAX_HEADS},
        {"--kv-heads", &given->kv_heads, 1, TKS_MAX_HEADS},
        {"--head-dim", &given->head_dim, 8, TKS_MAX_HEAD_DIM},
        {"--value-dim", &given->value_dim, 8, TKS_MAX_HEAD_DIM},
        {"--global-layers", &given->global_layers, 0, MAX_LAYERS},
        {"--windowed-layers", &given->windowed_layers, 0, MAX_LAYERS},
        {"--window", &given->window, 1, TKS_ATTENTION_MAX_SPAN},
    };
    for (int i = 0; i < COUNT_OF(options); i++) {
        if (!option_value(args, options[i].name)) continue;
        *options[i].value = value_as_integer(args, options[i].low, options[i].high);
        return true;
    }
    return false;
}

static int64_t or_else(int64_t given, int64_t otherwise) {
    return given == UNSET ? otherwise : given;
}

/* `base` may be null. The result is no longer that preset, and so has no name. */
static attention_model change_model(const attention_model *base, const attention_model *given) {
    if (!base && (given->heads == UNSET || given->head_dim == UNSET))
        die("a shape needs --heads and --head-dim, or a --preset to take them from");
    const attention_model plain = {.kv_heads = given->heads, .global_layers = 1};
    if (!base) base = &plain;
    attention_model model = {.heads = or_else(given->heads, base->heads),
                             .kv_heads = or_else(given->kv_heads, base->kv_heads),
                             .head_dim = or_else(given->head_dim, base->head_dim),
                             .global_layers = or_else(given->global_layers, base->global_layers),
                             .window = or_else(given->window, base->window)};
    model.value_dim = or_else(given->value_dim, model.head_dim);
    model.windowed_layers =
        or_else(given->windowed_layers, base->window ? base->windowed_layers : model.window > 0);
    return model;
}

static void require_multiple(const char *name, int64_t value, tks_type type) {
    if (value % head_size_step(type))
        die("%s is %" PRId64 ", but must be a multiple of %d for %s", name, value,
            head_size_step(type), tks_type_name(type));
}

static void require_fit(const attention_model *model, tks_type type) {
    if (model->heads % model->kv_heads)
        die("--heads is %" PRId64 ", but must be a multiple of --kv-heads, %" PRId64, model->heads,
            model->kv_heads);
    require_multiple("--head-dim", model->head_dim, type);
    require_multiple("--value-dim", model->value_dim, type);
    if (model->windowed_layers && !model->window) die("--windowed-layers needs --window");
    if (model->global_layers + model->windowed_layers == 0)
        die("--global-layers is 0 and no layer is windowed, but a model needs a layer");
}

profile_options profile_parse(int argc, char **argv) {
    profile_options options = {.type = TKS_F16, .threads = TKS_ALL_THREADS};
    attention_model given = {NULL, NULL, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET};
    const attention_model *preset = NULL;
    const char *spans = default_spans;
    bool has_shape = false;
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        if (option_flag(&args, "--json"))
            options.json = true;
        else if (option_flag(&args, "--no-dependent-launch"))
            options.no_dependent_launch = true;
        else if (option_value(&args, "--preset"))
            preset = find_preset(args.value);
        else if (option_value(&args, "--spans"))
            spans = args.value;
        else if (option_value(&args, "--type"))
            options.type = cache_type(args.value);
        else if (option_value(&args, "--rotate"))
            options.rotate = value_as_integer(&args, 1, MAX_TURN_CALLS);
        else if (option_value(&args, "--svg"))
            options.svg = args.value;
        else if (option_value(&args, "--device"))
            options.device = args.value;
        else if (option_value(&args, "--threads"))
            options.threads = value_as_integer(&args, 1, 1024);
        else if (take_shape_option(&args, &given))
            has_shape = true;
        else
            die("\"%s\" is no option; name a model with --preset, and lengths as --spans 41,512",
                as_operand(&args));
    options.model = has_shape ? change_model(preset, &given) : preset ? *preset : presets[0];
    require_fit(&options.model, options.type);
    parse_spans(&options, spans);
    return options;
}
