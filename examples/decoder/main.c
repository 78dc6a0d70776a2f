/* A whole decoder on tokstep's public headers, with the same source for every device. Read step.c
 * first: it is the forward pass. This file is the command line. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "generate.h"
#include "profile.h"

static const char usage[] =
    "Usage: decoder MODEL.gguf [IDS] [OPTIONS]\n"
    "       decoder --random PRESET [IDS] [OPTIONS]\n\n"
    "Continues prompts of token ids with a llama, qwen2, qwen3, qwen3moe or gemma3 model. IDS is "
    "a\n"
    "file with up to 16 prompts, one on each line (default: standard input). Each line of the "
    "output\n"
    "is a step, with an id for every sequence, or \"-\" once that has stopped.\n\n"
    "  -n, --tokens N      how many to draw (default 128, or 0 with --logits)\n"
    "  --stop ID           ends a sequence; may be given up to 16 times\n"
    "  --temperature T     default 0: the likeliest token\n"
    "  --top-k K, --top-p P, --min-p P\n"
    "  --seed N            of the first sequence; the next has N + 1 (default 0)\n"
    "  --logits FILE.npy   save a row for every token that the model sees, sequence after "
    "sequence\n\n"
    "  --profile           time a step by operation, in place of all the above but the sampling\n"
    "  --positions P,P...  with --profile: the tokens already in the cache (default 512)\n"
    "  --sequences N       with --profile: how many decode together (default 1)\n"
    "  --random PRESET     random Q4_K_M weights in the shape of smollm2-135m, llama3-8b,\n"
    "                      r1-distill-qwen-1.5b, qwen3-0.6b, qwen3-30b-a3b or gemma3-1b\n\n"
    "  --context N         tokens that a sequence's cache holds (default: as many as are needed)\n"
    "  --cache TYPE        f16 (default), bf16, f32 or q8_0\n"
    "  --activation PATH   q8_0 (default) or float, for weights of a block type\n"
    "  --pass N            prompt tokens in a pass over the weights: 1 to 16 (default)\n"
    "  --device NAME       see tokstep devices (default: the best that can run the model)\n"
    "  --threads N         CPU threads (default: all)\n"
    "  --json              one object a line\n";

enum { MAX_POSITIONS = 32 };

typedef struct options {
    const char *model, *preset, *ids, *logits, *device;
    int64_t threads, positions[MAX_POSITIONS];
    int position_count;
    bool profiles;
    settings with;
    request asked;
} options;

static int64_t integer(const char *name, const char *text, int64_t least, int64_t most) {
    char *end;
    errno = 0;
    const int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno || value < least || value > most)
        die("--%s is \"%s\", but must be a whole number from %" PRId64 " to %" PRId64, name, text,
            least, most);
    return value;
}

static float number(const char *name, const char *text, float most) {
    char *end;
    const float value = strtof(text, &end);
    if (end == text || *end || !(value >= 0 && value <= most))
        die("--%s is \"%s\", but must be a number from 0 to %g", name, text, most);
    return value;
}

static void read_positions(options *to, char *text) {
    to->position_count = 0;
    for (char *next; text; text = next) {
        next = strchr(text, ',');
        if (next) *next++ = '\0';
        if (to->position_count == MAX_POSITIONS) die("--positions has more than %d", MAX_POSITIONS);
        to->positions[to->position_count++] =
            integer("positions", text, 1, TKS_ATTENTION_MAX_SPAN - 1);
    }
}

static tks_type cache_type(const char *text) {
    tks_type type;
    if (tks_type_from_name(text, &type) ||
        (type != TKS_F16 && type != TKS_BF16 && type != TKS_F32 && type != TKS_Q8_0))
        die("--cache is \"%s\", but must be f16, bf16, f32 or q8_0", text);
    return type;
}

static tks_activation activation(const char *text) {
    if (strcmp(text, "float") == 0) return TKS_ACTIVATION_FLOAT;
    if (strcmp(text, "q8_0") != 0) die("--activation is \"%s\", but must be q8_0 or float", text);
    return TKS_ACTIVATION_Q8_0;
}

static void add_stop(request *asked, const char *text) {
    if (asked->stop_count == MAX_STOPS) die("--stop is given more than %d times", MAX_STOPS);
    asked->stops[asked->stop_count++] = integer("stop", text, 0, TKS_MAX_VOCAB);
}

static void set_option(options *to, const char *name, char *text) {
    const int64_t longest = TKS_ATTENTION_MAX_SPAN;
    settings *with = &to->with;
    if (strcmp(name, "tokens") == 0) to->asked.tokens = integer(name, text, 0, longest);
    if (strcmp(name, "stop") == 0) add_stop(&to->asked, text);
    if (strcmp(name, "temperature") == 0) with->temperature = number(name, text, 1e30f);
    if (strcmp(name, "top-k") == 0) with->top_k = integer(name, text, 0, INT32_MAX);
    if (strcmp(name, "top-p") == 0) with->top_p = number(name, text, 1);
    if (strcmp(name, "min-p") == 0) with->min_p = number(name, text, 1);
    if (strcmp(name, "seed") == 0) with->seed = (uint64_t)integer(name, text, 0, INT64_MAX);
    if (strcmp(name, "logits") == 0) to->logits = text;
    if (strcmp(name, "profile") == 0) to->profiles = true;
    if (strcmp(name, "positions") == 0) read_positions(to, text);
    if (strcmp(name, "sequences") == 0) with->sequences = integer(name, text, 1, MAX_SEQUENCES);
    if (strcmp(name, "random") == 0) to->preset = text;
    if (strcmp(name, "context") == 0) with->context = integer(name, text, 1, longest);
    if (strcmp(name, "cache") == 0) with->cache_type = cache_type(text);
    if (strcmp(name, "activation") == 0) with->activation = activation(text);
    if (strcmp(name, "pass") == 0) to->asked.pass_rows = integer(name, text, 1, MAX_ROWS);
    if (strcmp(name, "device") == 0) to->device = text;
    if (strcmp(name, "threads") == 0) to->threads = integer(name, text, 1, 1024);
    if (strcmp(name, "json") == 0) to->asked.json = true;
}

static void read_options(options *to, int argc, char **argv) {
    static const char *const flags[] = {"help", "profile", "json"};
    static const char *const valued[] = {
        "tokens",     "stop",   "temperature", "top-k",   "top-p",     "min-p",
        "seed",       "logits", "positions",   "random",  "sequences", "cache",
        "activation", "pass",   "device",      "threads", "context"};
    struct option known[COUNT_OF(flags) + COUNT_OF(valued) + 1] = {{0}};
    for (int i = 0; i < COUNT_OF(known) - 1; i++) {
        const bool is_flag = i < COUNT_OF(flags);
        known[i].name = is_flag ? flags[i] : valued[i - COUNT_OF(flags)];
        known[i].has_arg = is_flag ? no_argument : required_argument;
        known[i].val = 256 + i; /* distinct, so that an ambiguous prefix is refused */
    }
    for (int found, index = 0; (found = getopt_long(argc, argv, "hn:", known, &index)) != -1;) {
        if (found == '?') die("see decoder --help");
        const char *name = found == 'n' ? "tokens" : found == 'h' ? "help" : known[index].name;
        if (strcmp(name, "help") == 0) fputs(usage, stdout), exit(EXIT_SUCCESS);
        set_option(to, name, optarg);
    }
    if (!to->preset && optind == argc) die("name a model, or --random; see decoder --help");
    if (!to->preset) to->model = argv[optind++];
    if (!to->profiles) to->ids = optind < argc ? argv[optind++] : "-";
    if (optind < argc) die("\"%s\" is one operand too many; see decoder --help", argv[optind]);
}

static options parse(int argc, char **argv) {
    options chosen = {
        .threads = TKS_ALL_THREADS,
        .with = {.cache_type = TKS_F16, .activation = TKS_ACTIVATION_Q8_0, .top_p = 1},
        .asked = {.tokens = -1, .pass_rows = MAX_ROWS}};
    read_options(&chosen, argc, argv);
    if (!chosen.profiles && (chosen.position_count || chosen.with.sequences))
        die("--positions and --sequences need --profile");
    if (chosen.profiles && (chosen.logits || chosen.asked.tokens >= 0 || chosen.asked.stop_count))
        die("--profile goes with none of --logits, --tokens and --stop");
    if (chosen.asked.tokens < 0) chosen.asked.tokens = chosen.logits ? 0 : 128;
    if (chosen.profiles && !chosen.position_count) chosen.positions[chosen.position_count++] = 512;
    if (!chosen.with.sequences) chosen.with.sequences = 1;
    return chosen;
}

static void size_context(options *chosen, const config *shape) {
    int64_t needed = 0, *context = &chosen->with.context;
    for (int i = 0; i < chosen->position_count; i++)
        if (chosen->positions[i] >= needed) needed = chosen->positions[i] + 1;
    for (int s = 0; s < chosen->asked.given.count; s++)
        if (tokens_seen(&chosen->asked, s) > needed) needed = tokens_seen(&chosen->asked, s);
    if (*context > shape->context)
        die("--context is %" PRId64 ", but the model's context is %" PRId64, *context,
            shape->context);
    if (needed > (*context ? *context : shape->context))
        die("context overflow: a sequence needs %" PRId64 " positions, but %s is %" PRId64, needed,
            *context ? "--context" : "the model's context", *context ? *context : shape->context);
    if (!*context) *context = needed;
}

/* The finished file takes the place of whatever has its name. */
static logits_file open_logits(const options *chosen, int64_t vocab) {
    const char *path = chosen->logits;
    const size_t length = strlen(path);
    if (length <= 4 || strcmp(path + length - 4, ".npy") != 0)
        die("--logits is \"%s\", but must end in .npy", path);
    struct stat old;
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode)) die("%s: is not a regular file", path);
    int64_t rows = 0;
    for (int s = 0; s < chosen->asked.given.count; s++) rows += tokens_seen(&chosen->asked, s);
    return logits_file_open(path, rows, vocab);
}

/* On the named device, or else on the best that can run the model. The list has the CPU last. */
static model *open_and_load(const options *chosen, source *from, machine *on) {
    const size_t count = chosen->device ? 0 : tks_device_list(NULL, 0);
    char(*names)[TKS_DEVICE_NAME_BYTES] = host_memory(count, sizeof *names);
    if (count) tks_device_list(names, count);
    model *net;
    for (size_t i = 0;; i++) {
        *on = machine_open(chosen->device ? chosen->device : names[i], chosen->threads);
        obstacle found;
        net = model_load(on, from, cache_bytes(&from->shape, &chosen->with), &found);
        if (net) break;
        machine_close(on);
        if (chosen->device || on->info.backend == TKS_BACKEND_CPU) die("%s", found.text);
        fprintf(stderr, "decoder: passing over %s: %s\n", on->info.name, found.text);
    }
    free(names);
    return net;
}

int main(int argc, char **argv) {
    options chosen = parse(argc, argv);
    request *asked = &chosen.asked;
    source *from =
        chosen.preset ? source_open_random(chosen.preset) : source_open_gguf(chosen.model);
    if (chosen.ids) {
        asked->given = prompts_read(chosen.ids, &from->shape);
        chosen.with.sequences = asked->given.count;
    }
    size_context(&chosen, &from->shape);
    logits_file logits = {0};
    if (chosen.logits) logits = open_logits(&chosen, from->shape.vocab), asked->logits = &logits;

    machine on;
    model *net = open_and_load(&chosen, from, &on);
    from->close(from);
    engine *decoder = engine_create(&on, net, chosen.with);
    if (chosen.profiles)
        profile(decoder, chosen.positions, chosen.position_count, asked->json);
    else
        generate(decoder, asked);
    if (chosen.logits) logits_file_close(&logits);
    if (fflush(stdout) != 0 || ferror(stdout)) die("standard output: cannot write");

    free(decoder);
    free(net);
    machine_close(&on);
    prompts_free(&asked->given);
    return EXIT_SUCCESS;
}
