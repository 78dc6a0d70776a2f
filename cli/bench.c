/* `tokstep bench`: times each case beside its floor, verifies it, and reports. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "bench/data.h"
#include "bench/model.h"
#include "bench/timer.h"

static const char usage[] =
    "Usage: tokstep bench [CASE...] [OPTIONS]\n"
    "       tokstep bench --model FILE.gguf [--tokens N] [--activation PATH] [OPTIONS]\n\n"
    "Times the kernels beside the floor: a plain read of as many bytes, or a copy.\n"
    "A time is printed only once the outputs have been verified against the reference.\n\n"
    "A CASE is a name from --list, the start of some (topk, softmax/1024), or a shape:\n"
    "OPERATION/ROWSxVOCAB/SETTINGS/TYPE, in f32, f16 or bf16. Default: all named cases.\n"
    "Those whose operation or type the device lacks are skipped, or if named in full, an error.\n\n"
    "  topk/8x32000/k40/bf16         topk_merge/8x32000/k40-shards4\n"
    "  softmax/8x32000/f32           logprobs/8x32000/bf16\n"
    "  compare/8x32000/bf16          compare/8x32000/f32-bf16\n"
    "  sample/8x32000/k40-p0.9-m0.05-t0.7-mask-bias300-history2048/f32, or any of those terms\n\n"
    "On weights, it is OPERATION/ROWSxWIDTH/TOKENS/TYPE, in any type that weights can have.\n"
    "A second type is that of the floats, f32 by default.\n\n"
    "  matvec/4096x4096/m8/q4_k      matvec/4096x4096/m8/q4_k-bf16/float-gate\n"
    "  embed/32000x4096/m8/q6_k      unpack/4096x4096/q4_k-f16      pack/4096x4096/q4_k\n"
    "  quantize/8x4096/q8_0          dequantize/8x4096/q4_k-f16\n"
    "  Suffixes: float (that path), ahead (x is already Q8_0), gate (with up), planes (of q2_0)\n\n"
    "For a mixture of experts, ROWS are tokens. ff is the experts' width, and e their number.\n\n"
    "  route/8x256/k8                route/8x256/k8/bf16/sigmoid-bias-groups8-top4-sum\n"
    "  combine/8x2048/k8/bf16        experts/8x2048/ff512/e256-k8/q3_k-bf16/shared-down_q4_k\n"
    "  Suffixes of route: sigmoid, sqrt_softplus, bias, groups, top (groups kept), sum (of top 2)\n"
    "  Of combine: shared, residual. Of experts: those, float, ahead, planes, gelu, down_TYPE\n\n"
    "Attention is OPERATION/bBATCH/hHEADS-kvHEADS-dSIZE/SPAN/TYPE, in a float type or q8_0.\n\n"
    "  attention/b8/h32-kv8-d128/4096/f16      attention/b1/h16-kv1-d192-v128/512/q8_0-bf16\n"
    "  attention/b1/h4-kv1-d256/8288/f16/tokens4-page16-capacity1024-window512-ring-head_major\n"
    "  attention_scores, attention_apply, attention_stages: the same, without page and ring\n"
    "  attention_merge/ROWSxSIZE/parts4/f32    kv_append/TOKENSxSIZE/kv8/q8_0-bf16/head_major\n\n"
    "Between those, the type is the output's or the cache's, and a second one the inputs'.\n\n"
    "  rms_norm/8x4096/q8_0-bf16/residual-after-next         advance/BATCHxTOKENS\n"
    "  rope/TOKENSxSIZE/h32-kv8/f16-bf16/norm-interleaved\n\n"
    "  --model FILE           time each shape and type of a model's matrices, and add them up\n"
    "  --tokens N             with --model: tokens per product (default 1)\n"
    "  --activation PATH      with --model: q8_0 (default) or float\n"
    "  --device NAME          default: the best one present\n"
    "  --threads N            on a CPU; default: all\n"
    "  --data KIND            logits: random (default), ascending, descending, equal, or similar:\n"
    "                         random, but compare's other logits are the base plus noise\n"
    "  --per-row              give sample its settings, seeds and offsets as arrays\n"
    "  --no-dependent-launch  on CUDA: launch every kernel, the floor's too, the ordinary way\n"
    "  --once                 for a profiler: make three direct calls each of the kernel, the\n"
    "                         naive method and the floor, and time nothing\n"
    "  --list                 print the cases' names, and run nothing\n"
    "  --json                 one object per case\n";

typedef struct model_run {
    const char *path, *activation;
    int64_t tokens;
    tks_gguf *file;
    int64_t products, left_out; /* per step */
    timing total;
} model_run;

typedef struct session {
    case_list list;
    const char *device;
    int64_t threads;
    bench_inputs inputs;
    bool json, only_list, no_dependent_launch;
    target on, reference;
    stopwatch watch;
    model_run model;
} session;

static void open_model(session *run) {
    model_run *model = &run->model;
    const char *activation = model->activation ? model->activation : "q8_0";
    const bool is_float_path = strcasecmp(activation, "float") == 0;
    if (!is_float_path && strcasecmp(activation, "q8_0") != 0)
        die("--activation is \"%s\", but must be q8_0 or float", activation);
    if (run->list.count) die("--model makes its own cases, so name none");
    if (!model->tokens) model->tokens = 1;
    must(tks_gguf_open(model->path, &model->file));
    model->left_out = model_add_cases(&run->list, model->file, model->tokens, is_float_path);
}

static session parse(int argc, char **argv) {
    session run = {.threads = TKS_ALL_THREADS};
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        if (option_flag(&args, "--json"))
            run.json = true;
        else if (option_flag(&args, "--list"))
            run.only_list = true;
        else if (option_flag(&args, "--per-row"))
            run.inputs.per_row = true;
        else if (option_flag(&args, "--once"))
            run.watch.once = true;
        else if (option_flag(&args, "--no-dependent-launch"))
            run.no_dependent_launch = true;
        else if (option_value(&args, "--device"))
            run.device = args.value;
        else if (option_value(&args, "--threads"))
            run.threads = value_as_integer(&args, 1, 1024);
        else if (option_value(&args, "--model"))
            run.model.path = args.value;
        else if (option_value(&args, "--activation"))
            run.model.activation = args.value;
        else if (option_value(&args, "--tokens"))
            run.model.tokens = value_as_integer(&args, 1, TKS_MAX_ROWS);
        else if (!option_value(&args, "--data"))
            case_list_add(&run.list, as_operand(&args));
        else if (!data_order_from_name(args.value, &run.inputs.order))
            die("--data is \"%s\", but must be random, ascending, descending, equal or similar",
                args.value);
    if (run.model.path)
        open_model(&run);
    else if (run.model.tokens || run.model.activation)
        die("--tokens and --activation need --model; a case has its own, as in "
            "matvec/64x64/m8/q4_0/float");
    if (run.list.count == 0) case_list_add(&run.list, "");
    return run;
}

/* What is verified is what the timed calls themselves wrote. */
static bool measure_slots(session *run, rotation *slots, timing *times, verdict *result) {
    if (slots->timed->of->time_directly)
        return slots->timed->of->time_directly(&run->watch, slots, times, result);
    rotation_fill(slots);
    times->bytes = (int64_t)slots->floor_bytes;
    times->us = time_step(&run->watch, slots, rotation_run_operation);
    if (!rotation_verify(slots, false, result)) return false;
    if (slots->timed->of->naive) {
        times->naive_us = time_step(&run->watch, slots, slots->timed->of->naive);
        verdict naive = {0};
        if (!rotation_verify(slots, true, &naive))
            return verdict_reject(result, "in the naive method, %s", naive.reason);
    }
    times->floor_us = time_floor(&run->watch, slots);
    return true;
}

static double gigabytes_per_second(const timing *times) {
    return (double)times->bytes / times->us * 1e-3;
}

static void print_json(const session *run, const bench_case *timed, const timing *times,
                       const char *fault) {
    printf(
        "{\"case\":\"%s\",\"device\":\"%s\",\"data\":\"%s\"", timed->name, run->on.info.name,
        data_order_name(timed->of->pose || timed->of->measure ? DATA_RANDOM : run->inputs.order));
    target_print_json_setting(&run->on);
    if (timed->of == &sample_benchmark)
        printf(",\"per_row\":%s", run->inputs.per_row ? "true" : "false");
    if (timed->count) printf(",\"count\":%" PRId64, timed->count);
    if (run->model.file && !timed->blocks)
        printf(",\"left_out\":%" PRId64 ",\"tokens\":%" PRId64, run->model.left_out,
               run->model.tokens);
    printf(",\"verified\":%s", fault ? "false" : "true");
    if (fault) {
        fputs(",\"reason\":", stdout);
        json_print_string(stdout, fault, strlen(fault));
    } else if (!run->watch.once) {
        printf(",\"bytes\":%" PRId64 ",\"us\":%.6g,\"gb_per_s\":%.6g,\"floor_us\":%.6g,"
               "\"floor_ratio\":%.4g",
               times->bytes, times->us, gigabytes_per_second(times), times->floor_us,
               times->us / times->floor_us);
        if (timed->of->naive) printf(",\"naive_us\":%.6g", times->naive_us);
    }
    puts("}");
}

static int name_column(const session *run) {
    size_t widest = 28;
    for (size_t i = 0; i < run->list.count; i++)
        if (strlen(run->list.cases[i].name) > widest) widest = strlen(run->list.cases[i].name);
    return (int)widest;
}

static void print_heading(const session *run) {
    printf("%s, %s data%s\n", target_describe(&run->on).text, data_order_name(run->inputs.order),
           run->inputs.per_row ? ", settings per row" : "");
    if (run->watch.once) return;
    printf("%-*s %10s %8s %10s %8s", name_column(run), "case", "us", "GB/s", "floor us", "x floor");
    if (run->model.file)
        printf(" %8s\n", "count");
    else
        printf(" %10s %8s\n", "naive us", "speed-up");
}

static void print_line(const session *run, const bench_case *timed, const timing *times,
                       const char *fault) {
    printf("%-*s ", name_column(run), timed->name);
    if (fault) {
        printf("FAILED: %s", fault);
    } else if (run->watch.once) {
        printf("verified");
    } else {
        printf("%10.2f %8.1f %10.2f %8.2f", times->us, gigabytes_per_second(times), times->floor_us,
               times->us / times->floor_us);
        if (timed->of->naive) printf(" %10.2f %8.2f", times->naive_us, times->naive_us / times->us);
        if (timed->count) printf(" %8" PRId64, timed->count);
    }
    puts("");
}

static problem pose_logits(const session *run, const bench_case *timed, random_state *random) {
    problem posed = problem_create(
        timed->of->operation, timed->type, timed->width, (int64_t)timed->terms[TERM_K],
        data_distinct_rows(timed, run->inputs.order, max_turn_calls(&run->watch)));
    data_fill(&posed, posed.logits, run->inputs.order, random);
    if (timed->of->prepare) timed->of->prepare(&posed, timed, run->inputs, random);
    return posed;
}

static bool measure_problem(session *run, const bench_case *timed, timing *times, verdict *result) {
    random_state random = {0};
    problem posed =
        timed->of->pose ? timed->of->pose(timed, &random) : pose_logits(run, timed, &random);
    problem_solve(&posed, &run->reference);
    rotation slots = rotation_plan(&run->on, timed, &posed, max_turn_calls(&run->watch));
    const bool passed = measure_slots(run, &slots, times, result);
    rotation_destroy(&slots);
    problem_destroy(&posed);
    return passed;
}

static bool run_case(session *run, const bench_case *timed) {
    timing times = {0};
    verdict result = {0};
    const bool passed = timed->of->measure
                            ? timed->of->measure(&run->watch, &run->on, timed, &times, &result)
                            : measure_problem(run, timed, &times, &result);
    (run->json ? print_json : print_line)(run, timed, &times, passed ? NULL : result.reason);
    fflush(stdout);
    run->model.products += timed->count;
    run->model.total.bytes += timed->count * times.bytes;
    run->model.total.us += (double)timed->count * times.us;
    run->model.total.floor_us += (double)timed->count * times.floor_us;
    return passed;
}

static void print_total(const session *run) {
    const model_run *model = &run->model;
    const bench_case total = {&matvec_benchmark, "total", .count = model->products};
    (run->json ? print_json : print_line)(run, &total, &model->total, NULL);
    if (!run->json)
        printf("The products take %.1f us per token, which allows %.1f tokens per second.\n",
               model->total.us / (double)model->tokens,
               1e6 * (double)model->tokens / model->total.us);
    if (model->left_out)
        remark("the total leaves out %" PRId64 " of %" PRId64
               " products, whose matrices are unsupported on %s; see tokstep inspect",
               model->left_out, model->left_out + model->products, run->on.info.name);
}

static bool run_cases(session *run) {
    run->on = target_open(run->device, run->threads);
    run->model.left_out += case_list_drop_unsupported(&run->list, &run->on);
    run->reference = target_open("cpu:reference", run->threads);
    if (run->no_dependent_launch) run->on.exec.flags |= TKS_NO_DEPENDENT_LAUNCH;
    if (!run->json) print_heading(run);
    bool passed = true;
    for (size_t i = 0; i < run->list.count; i++)
        passed = run_case(run, &run->list.cases[i]) && passed;
    if (run->model.file && passed && !run->watch.once) print_total(run);
    target_close(&run->on);
    target_close(&run->reference);
    return passed;
}

int command_bench(int argc, char **argv) {
    session run = parse(argc, argv);
    for (size_t i = 0; i < run.list.count && run.only_list; i++)
        printf(run.json ? "{\"case\":\"%s\"}\n" : "%s\n", run.list.cases[i].name);
    const bool passed = run.only_list || run_cases(&run);
    free(run.list.cases);
    tks_gguf_close(run.model.file);
    return passed ? EXIT_SUCCESS : EXIT_CHECK_FAILED;
}
