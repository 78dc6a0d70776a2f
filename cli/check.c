/* `tokstep check`: poses each case once, runs it on every device, and reports. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "check/attention/operations.h"
#include "check/combine.h"
#include "check/compare.h"
#include "check/expand.h"
#include "check/experts.h"
#include "check/logprobs.h"
#include "check/matvec.h"
#include "check/norm.h"
#include "check/poser.h"
#include "check/quantize.h"
#include "check/report.h"
#include "check/route.h"
#include "check/runs.h"
#include "check/sample.h"
#include "check/softmax.h"
#include "check/topk.h"
#include "check/topk_merge.h"

static const char usage[] =
    "Usage: tokstep check [OPERATION...] [OPTIONS]\n\n"
    "Compares this machine's back ends with the reference, over odd shapes, layouts and values,\n"
    "and checks that a row's bits never depend on its batch.\n\n"
    "An OPERATION is topk, topk_merge, softmax, sample, logprobs, compare, quantize, dequantize,\n"
    "embed, unpack, matvec, route, combine, experts, kv_append, attention, attention_merge,\n"
    "attention_scores, attention_apply, rms_norm, rope or advance. Default: all.\n"
    "Vulkan lacks some operations and types. Those are reported as unsupported, and fail "
    "nothing.\n\n"
    "  --device NAME  check only this one (default: all that \"tokstep devices\" lists)\n"
    "  --seed N       the seed for data, options and layouts (default 0)\n"
    "  --quick        fewer and smaller cases\n"
    "  --part I/N     only every Nth of those cases, from the Ith; to run N processes at once\n"
    "  --case N       run one case of the named operation, as a failure's report gives it\n"
    "  --json         one object per failure, and one per operation and device\n";

static const operation *const operations[] = {&topk_operation,
                                              &topk_merge_operation,
                                              &softmax_operation,
                                              &sample_operation,
                                              &logprobs_operation,
                                              &compare_operation,
                                              &quantize_operation,
                                              &dequantize_operation,
                                              &embed_operation,
                                              &unpack_operation,
                                              &matvec_operation,
                                              &route_operation,
                                              &combine_operation,
                                              &experts_operation,
                                              &kv_append_operation,
                                              &attention_operation,
                                              &attention_merge_operation,
                                              &attention_scores_operation,
                                              &attention_apply_operation,
                                              &rms_norm_operation,
                                              &rope_operation,
                                              &advance_operation};
enum { OPERATIONS = COUNT_OF(operations) };

typedef struct session {
    bool named[OPERATIONS], json, quick;
    const char *device;
    int64_t seed;
    int64_t only_case; /* -1 for all */
    long part, parts;
    subject *subjects;
    size_t subject_count;
    bool has_checked; /* some device had some operation */
    char latest_lack[256];
} session;

/* The command for the case that is running. Global, so that a crash can print it too. */
static char repeat_command[160];
static struct sigaction earlier_crash_action;

static void report_crash(int signal_number) {
    const char *const parts[] = {"\ntokstep: crashed; repeat: ", repeat_command, "\n"};
    for (int i = 0; i < COUNT_OF(parts); i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0) break;
    sigaction(signal_number, &earlier_crash_action, NULL); /* takes the fault when it recurs */
}

static void name_operation(session *run, const char *name) {
    for (int i = 0; i < OPERATIONS; i++) {
        if (strcmp(name, operations[i]->name) != 0) continue;
        run->named[i] = true;
        return;
    }
    die("unknown operation \"%s\"; see tokstep check --help", name);
}

static void parse_part(session *run, const char *text) {
    char *end;
    run->part = strtol(text, &end, 10);
    run->parts = *end == '/' ? strtol(end + 1, &end, 10) : 0;
    if (*end || run->part < 1 || run->part > run->parts || run->parts > INT32_MAX)
        die("--part is \"%s\", but must be I/N with I from 1 to N, such as 2/8", text);
}

static session parse(int argc, char **argv) {
    session run = {.only_case = -1, .part = 1, .parts = 1};
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        if (option_flag(&args, "--json"))
            run.json = true;
        else if (option_flag(&args, "--quick"))
            run.quick = true;
        else if (option_value(&args, "--device"))
            run.device = args.value;
        else if (option_value(&args, "--seed"))
            run.seed = value_as_integer(&args, 0, INT64_MAX);
        else if (option_value(&args, "--part"))
            parse_part(&run, args.value);
        else if (option_value(&args, "--case"))
            run.only_case = value_as_integer(&args, 0, INT32_MAX);
        else
            name_operation(&run, as_operand(&args));
    int named = 0;
    for (int i = 0; i < OPERATIONS; i++) named += run.named[i];
    if (run.only_case >= 0 && named != 1) die("--case needs the name of one operation");
    if (run.only_case >= 0 && run.parts > 1) die("--case and --part cannot go together");
    for (int i = 0; i < OPERATIONS && named == 0; i++) run.named[i] = true;
    return run;
}

static void open_devices(session *run) {
    const device_list all = run->device ? (device_list){.count = 1} : list_devices();
    run->subjects = must_allocate(all.count, sizeof *run->subjects);
    for (size_t i = 0; i < all.count; i++) {
        const char *name = run->device ? run->device : all.names[i];
        /* The reference is put to the test only where it is what users get. */
        if (all.count > 1 && strcmp(name, "cpu:reference") == 0) continue;
        run->subjects[run->subject_count++] = subject_open(name);
    }
    free(all.names);
}

static bool passes(subject *tested, const posed_case *next, bool quick) {
    const problem *posed = &next->posed;
    if (posed->operation->run)
        return posed->operation->run(tested, posed, next->style, quick, next->random);
    return next->style == STYLE_CHAIN
               ? run_chain(tested, posed, quick, next->random)
               : run_batches(tested, posed, next->style, quick, next->random);
}

/* If true, tks_last_error has the reason. */
static bool lacks_weights(const subject *tested, const planned_case *planned) {
    return planned->outputs > 0 && target_lacks_weight_type(&tested->on, planned->type);
}

static bool takes(const subject *tested, const operation *op, const planned_case *planned) {
    if (planned->needs_cpu && tested->on.info.backend != TKS_BACKEND_CPU) return false;
    return !target_lacks_operation(&tested->on, op->name) && !lacks_weights(tested, planned);
}

/* Marks the selected cases that some device takes, and counts those that each must leave out. */
static bool *select_cases(session *run, const operation *op, const plan *cases) {
    bool *is_wanted = must_allocate((size_t)cases->count, sizeof *is_wanted);
    for (int64_t number = 0, selected = 0; number < cases->count; number++) {
        const planned_case *planned = &cases->cases[number];
        if (run->only_case >= 0 ? number != run->only_case : run->quick && !planned->is_quick)
            continue;
        if (selected++ % run->parts != run->part - 1) continue;
        for (subject *one = run->subjects; one < run->subjects + run->subject_count; one++) {
            is_wanted[number] |= takes(one, op, planned);
            one->record.unsupported_cases += lacks_weights(one, planned);
        }
    }
    return is_wanted;
}

static void run_case(session *run, const planned_case *planned, const posed_case *next) {
    const problem *posed = &next->posed;
    for (size_t i = 0; i < run->subject_count; i++) {
        subject *tested = &run->subjects[i];
        if (tested->is_lost || !takes(tested, posed->operation, planned)) continue;
        snprintf(repeat_command, sizeof repeat_command,
                 "tokstep check %s --device %s --seed %" PRId64 "%s --case %" PRId64,
                 posed->operation->name, tested->on.info.name, run->seed,
                 run->quick ? " --quick" : "", next->number);
        tested->record.cases++;
        if (passes(tested, next, run->quick)) continue;
        tested->record.failures++;
        report_failure(run->json, tested, posed, next->number, repeat_command);
    }
}

static bool any_device_left(const session *run) {
    for (size_t i = 0; i < run->subject_count; i++)
        if (!run->subjects[i].is_lost) return true;
    return false;
}

static void run_cases(session *run, const operation *op, const plan *cases) {
    bool *is_wanted = select_cases(run, op, cases);
    const bool shows_progress = isatty(STDERR_FILENO);
    poser *ahead = poser_start(op, cases, (selection){run->seed, run->quick, is_wanted});
    for (posed_case next; any_device_left(run) && poser_next(ahead, &next);) {
        if (shows_progress)
            fprintf(stderr, "%s %3" PRId64 "%%\r", op->name, 100 * next.number / cases->count);
        run_case(run, &cases->cases[next.number], &next);
        problem_destroy(&next.posed);
    }
    poser_stop(ahead);
    free(is_wanted);
}

/* Null, unless the device lacks the operation, or what the one selected case needs. */
static const char *reason_for_none(const session *run, const subject *tested, const operation *op,
                                   const plan *cases) {
    if (target_lacks_operation(&tested->on, op->name)) return tks_last_error();
    const planned_case *only = run->only_case >= 0 ? &cases->cases[run->only_case] : NULL;
    if (!only || takes(tested, op, only)) return NULL;
    return only->needs_cpu ? "only a CPU has what this case needs" : tks_last_error();
}

static bool check_operation(session *run, const operation *op) {
    plan cases = {0};
    op->plan(&cases);
    if (run->only_case >= cases.count)
        die("--case is %" PRId64 ", but those of %s go from 0 to %" PRId64, run->only_case,
            op->name, cases.count - 1);
    run_cases(run, op, &cases);

    bool passed = true;
    for (subject *one = run->subjects; one < run->subjects + run->subject_count; one++) {
        const char *reason = reason_for_none(run, one, op, &cases);
        if (reason) {
            report_unsupported(run->json, op, one, reason);
            snprintf(run->latest_lack, sizeof run->latest_lack, "%s", reason);
        } else {
            report_summary(run->json, op, one, run->seed);
            passed = subject_has_passed(one) && passed;
            run->has_checked |= one->record.cases > 0;
        }
        one->record = (tally){0};
    }
    free(cases.cases);
    fflush(stdout);
    return passed;
}

/* Every case allocates megabytes and frees them. Unless they are kept, page faults take a fifth of
 * the run. */
static void keep_freed_memory(void) {
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 512 << 20);
#endif
}

int command_check(int argc, char **argv) {
    session run = parse(argc, argv);
    keep_freed_memory();
    open_devices(&run);
    const struct sigaction on_crash = {.sa_handler = report_crash};
    sigaction(SIGSEGV, &on_crash, &earlier_crash_action);
    bool passed = true;
    for (int i = 0; i < OPERATIONS; i++)
        if (run.named[i]) passed = check_operation(&run, operations[i]) && passed;
    for (size_t i = 0; i < run.subject_count; i++) subject_close(&run.subjects[i]);
    free(run.subjects);
    if (!run.has_checked)
        die("nothing was checked: %s", *run.latest_lack ? run.latest_lack : "the part is empty");
    return passed ? EXIT_SUCCESS : EXIT_CHECK_FAILED;
}
