/* tokstep route: each token's experts from a router's logits, and the load that they add up to. */
#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#include "files/load.h"
#include "files/per_expert.h"

enum { DEFAULT_K = 8 };

static const char usage[] =
    "Usage: tokstep route [FILE] [-k N] [OPTIONS]\n\n"
    "Prints the k experts that each token chooses, with their weights, and then how many tokens\n"
    "chose each expert. A row is a token's router logits, so its vocabulary is the experts, up to\n"
    "1024. A .npy output has a record a row, with the fields \"indices\" and \"weights\".\n\n"
    "  -k N               how many, up to 32 (default 8)\n"
    "  --score NAME       softmax (the default), sigmoid or sqrt_softplus\n"
    "  --bias FILE        a number for each expert, added to its score for the ranking alone\n"
    "  --groups N         split the experts into N groups of neighbours (default 1)\n"
    "  --top-groups N     choose among the experts of the N best groups (default 1)\n"
    "  --group-score NAME rank a group by its best score, max (the default), or by top2_sum\n"
    "  --no-renormalize   do not make a token's k weights sum to 1\n"
    "  --scale X          then multiply the weights by X (default 1)\n"
    "  --expert-scales FILE\n"
    "                     and by a number for each expert\n"
    "  --summary          print only the load\n" FILE_JOB_ROWS_USAGE;

typedef struct routing {
    file_job job;
    tks_route_args args;
    per_expert bias, scales;
    bool only_load;
    expert_load load;
} routing;

/* A hyphen may stand for the underscore. */
static bool value_is(const arguments *args, const char *name) {
    const char *at = args->value;
    while (*name && (*at == *name || (*at == '-' && *name == '_'))) at++, name++;
    return !*at && !*name;
}

static tks_score_function value_as_score(const arguments *args) {
    if (value_is(args, "softmax")) return TKS_SCORE_SOFTMAX;
    if (value_is(args, "sigmoid")) return TKS_SCORE_SIGMOID;
    if (value_is(args, "sqrt_softplus")) return TKS_SCORE_SQRT_SOFTPLUS;
    die("%s is \"%s\", but must be softmax, sigmoid or sqrt_softplus", args->option, args->value);
}

static tks_group_score value_as_group_score(const arguments *args) {
    if (value_is(args, "max")) return TKS_GROUP_SCORE_MAX;
    if (value_is(args, "top2_sum")) return TKS_GROUP_SCORE_TOP2_SUM;
    die("%s is \"%s\", but must be max or top2_sum", args->option, args->value);
}

static void take_argument(routing *run, arguments *args) {
    tks_route_args *route = &run->args;
    if (option_value(args, "-k"))
        route->k = value_as_integer(args, 1, TKS_ROUTE_MAX_K);
    else if (option_value(args, "--score"))
        route->score = value_as_score(args);
    else if (option_value(args, "--groups"))
        route->groups = value_as_integer(args, 1, TKS_ROUTE_MAX_EXPERTS);
    else if (option_value(args, "--top-groups"))
        route->top_groups = value_as_integer(args, 1, TKS_ROUTE_MAX_EXPERTS);
    else if (option_value(args, "--group-score"))
        route->group_score = value_as_group_score(args);
    else if (option_flag(args, "--no-renormalize"))
        route->renormalize = 0;
    else if (option_value(args, "--scale"))
        route->scale = value_as_float(args, -FLT_MAX, FLT_MAX, "a finite f32");
    else if (option_flag(args, "--summary"))
        run->only_load = true;
    else if (option_value(args, "--labels"))
        die("route has no --labels, as experts have no names; --row-labels names the tokens");
    else if (!per_expert_option(&run->bias, args, "--bias") &&
             !per_expert_option(&run->scales, args, "--expert-scales"))
        file_job_argument(&run->job, args);
}

/* The library checks these too, but names its fields, and only once the output is open. */
static void fit_to_experts(tks_route_args *args, const char *path) {
    if (args->experts % args->groups)
        die("--groups is %" PRId64 ", which does not divide the %" PRId64 " experts of %s",
            args->groups, args->experts, path);
    if (args->top_groups > args->groups)
        die("--top-groups is %" PRId64 ", but --groups is only %" PRId64, args->top_groups,
            args->groups);
    const int64_t size = args->experts / args->groups, eligible = size * args->top_groups;
    if (args->group_score == TKS_GROUP_SCORE_TOP2_SUM && args->groups > 1 && size == 1)
        die("--group-score top2_sum needs two experts in a group, but --groups %" PRId64
            " leaves one",
            args->groups);
    if (args->k == 0) args->k = eligible < DEFAULT_K ? eligible : DEFAULT_K;
    if (args->k > args->experts)
        die("-k is %" PRId64 ", but %s has only %" PRId64 " expert%s", args->k, path, args->experts,
            plural(args->experts));
    if (args->k > eligible)
        die("-k is %" PRId64 ", but only %" PRId64 " of the %" PRId64
            " experts are eligible: --top-groups is %" PRId64 " and --groups is %" PRId64,
            args->k, eligible, args->experts, args->top_groups, args->groups);
}

static void emit_token(routing *run, const int32_t *indices, const float *weights) {
    file_job *job = &run->job;
    const row_result token = {
        .indices = indices, .probs = weights, .count = run->args.k, .are_weights = true};
    load_add(&run->load, &token);
    if (job->output) {
        npy_output_write(job->output, indices, (size_t)token.count * sizeof *indices);
        npy_output_write(job->output, weights, (size_t)token.count * sizeof *weights);
    } else if (!run->only_load) {
        print_result(job, &token);
    }
    job->rows_done++;
}

static void run_batches(routing *run) {
    file_job *job = &run->job;
    tks_route_args args = run->args;
    const int64_t capacity = input_batch_rows(&job->input, &job->on), k = args.k;
    mirror logits = mirror_create(&job->on, capacity * args.experts, tks_type_size(args.type)),
           indices = mirror_create(&job->on, capacity * k, sizeof(int32_t)),
           weights = mirror_create(&job->on, capacity * k, sizeof(float));
    args.logits = logits.device;
    args.indices = indices.device;
    args.weights = weights.device;
    args.bias = per_expert_upload(&run->bias, job);
    args.expert_scales = per_expert_upload(&run->scales, job);
    args.tokens = capacity;
    size_t bytes;
    must(tks_route_workspace(job->on.device, &args, &bytes));
    target_reserve_workspace(&job->on, bytes);

    while ((args.tokens = file_job_read_rows(job, logits.host, args.type, capacity)) > 0) {
        mirror_upload(&logits, args.tokens * args.experts);
        must(tks_route(&job->on.exec, &args));
        mirror_download(&indices, args.tokens * k);
        mirror_download(&weights, args.tokens * k);
        for (int64_t at = 0; at < args.tokens * k; at += k)
            emit_token(run, (const int32_t *)indices.host + at, (const float *)weights.host + at);
    }
    mirror_destroy(&logits);
    mirror_destroy(&indices);
    mirror_destroy(&weights);
    mirror_destroy(&run->bias.memory);
    mirror_destroy(&run->scales.memory);
}

int command_route(int argc, char **argv) {
    routing run = {.job = file_job_defaults(), .bias.may_be_infinite = true};
    file_job *job = &run.job;
    tks_route_init(&run.args, sizeof run.args);
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        take_argument(&run, &args);
    job->options.format.lenient = run.bias.path || run.scales.path;

    file_job_open(job);
    input_check_width(&job->input, "route", TKS_ROUTE_MAX_EXPERTS);
    run.args.type = job->input.info.type;
    run.args.experts = job->vocab;
    fit_to_experts(&run.args, job->path);
    per_expert_load(&run.bias, job);
    per_expert_load(&run.scales, job);

    char dtype[128];
    const char order = TKS_NPY_HOST_ORDER;
    snprintf(dtype, sizeof dtype, "[('indices', '%ci4', (%d,)), ('weights', '%cf4', (%d,))]", order,
             (int)run.args.k, order, (int)run.args.k);
    file_job_start(job, OPERATION_LIST("route"), dtype, true);
    run_batches(&run);
    if (file_job_conclude(job)) {
        const bool has_heading = job->options.json || job->output_path || job->rows_done == 0;
        if (run.only_load && !has_heading) print_heading(job);
        load_print(&run.load, job);
    }
    file_job_close(job);
    return EXIT_SUCCESS;
}
