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
    "attention_scores, attention_apply, rms_norm, rope or advance. Default: all.\n\n"
    "  --device NAME  check only this one (default: all that \"tokstep devices\" lists)\n"
    "  --seed N       the seed for data, options and layouts (default 0)\n"
    "  --quick        fewer and smaller cases\n"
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
enum { OPERATIONS = COUNT_OF(operations), MAX_REPORTS = 12 };

typedef struct session {
    bool named[OPERATIONS], json;
    const char *device;
    selection wanted;
    subject *subjects;
    size_t subject_count;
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

static session parse(int argc, char **argv) {
    session run = {.wanted.only_case = -1};
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        if (option_flag(&args, "--json"))
            run.json = true;
        else if (option_flag(&args, "--quick"))
            run.wanted.quick = true;
        else if (option_value(&args, "--device"))
            run.device = args.value;
        else if (option_value(&args, "--seed"))
            run.wanted.seed = value_as_integer(&args, 0, INT64_MAX);
        else if (option_value(&args, "--case"))
            run.wanted.only_case = value_as_integer(&args, 0, INT32_MAX);
        else
            name_operation(&run, as_operand(&args));
    int named = 0;
    for (int i = 0; i < OPERATIONS; i++) named += run.named[i];
    if (run.wanted.only_case >= 0 && named != 1) die("--case needs the name of one operation");
    for (int i = 0; i < OPERATIONS && named == 0; i++) run.named[i] = true;
    return run;
}

static void open_devices(session *run) {
    const size_t count = run->device ? 1 : tks_device_list(NULL, 0);
    char(*names)[TKS_DEVICE_NAME_BYTES] = must_allocate(count, sizeof *names);
    if (!run->device) tks_device_list(names, count);
    run->subjects = must_allocate(count, sizeof *run->subjects);
    for (size_t i = 0; i < count; i++) {
        /* The reference is put to the test only where it is what users get. */
        if (count > 1 && strcmp(names[i], "cpu:reference") == 0) continue;
        run->subjects[run->subject_count++] = subject_open(run->device ? run->device : names[i]);
    }
    free(names);
}

static void print_json_text(const char *key, const char *text) {
    printf(",\"%s\":", key);
    json_print_string(stdout, text, strlen(text));
}

static void report_failure(const session *run, const subject *tested, const problem *posed,
                           int64_t number) {
    char k[32] = "", shape[640];
    if (posed->k) snprintf(k, sizeof k, ", k %" PRId64, posed->k);
    snprintf(shape, sizeof shape, "%s, width %" PRId64 "%s, temperature %.9g%s%s",
             tks_type_name(posed->type), posed->width, k, posed->temperature,
             posed->log ? ", log" : "", posed->renormalize ? ", renormalize" : "");
    const size_t used = posed->operation->pose ? 0 : strlen(shape);
    if (posed->operation->describe)
        posed->operation->describe(posed, shape + used, sizeof shape - used);
    if (run->json) {
        printf("{\"kind\":\"failure\",\"operation\":\"%s\",\"device\":\"%s\",\"case\":%" PRId64,
               posed->operation->name, tested->on.info.name, number);
        print_json_text("problem", shape);
        print_json_text("call", tested->call);
        print_json_text("reason", tested->reason);
        print_json_text("repeat", repeat_command);
        puts("}");
    } else if (tested->record.failures <= MAX_REPORTS || tested->is_lost) {
        printf("FAILED %s on %s: %s\n  call:   %s\n  fault:  %s\n  repeat: %s\n",
               posed->operation->name, tested->on.info.name, shape, tested->call, tested->reason,
               repeat_command);
    } else if (tested->record.failures <= 8 * MAX_REPORTS) {
        printf("FAILED %s on %s: %s (--case %" PRId64 "): %.320s\n", posed->operation->name,
               tested->on.info.name, shape, number, tested->reason);
    }
    fflush(stdout);
}

static bool passes(subject *tested, const posed_case *next, bool quick) {
    const problem *posed = &next->posed;
    if (posed->operation->run)
        return posed->operation->run(tested, posed, next->style, quick, next->random);
    return next->style == STYLE_CHAIN
               ? run_chain(tested, posed, quick, next->random)
               : run_batches(tested, posed, next->style, quick, next->random);
}

static void run_case(session *run, const posed_case *next) {
    const problem *posed = &next->posed;
    for (size_t i = 0; i < run->subject_count; i++) {
        subject *tested = &run->subjects[i];
        if (tested->is_lost || (posed->needs_cpu && tested->on.info.backend != TKS_BACKEND_CPU))
            continue;
        snprintf(repeat_command, sizeof repeat_command,
                 "tokstep check %s --device %s --seed %" PRId64 "%s --case %" PRId64,
                 posed->operation->name, tested->on.info.name, run->wanted.seed,
                 run->wanted.quick ? " --quick" : "", next->number);
        tested->record.cases++;
        if (passes(tested, next, run->wanted.quick)) continue;
        tested->record.failures++;
        report_failure(run, tested, posed, next->number);
    }
}

static bool has_passed(const subject *tested) {
    return !tested->record.failures && !tested->is_lost;
}

static void print_json_summary(const session *run, const operation *op, const subject *tested) {
    const tally *record = &tested->record;
    printf("{\"kind\":\"summary\",\"operation\":\"%s\",\"device\":\"%s\",\"seed\":%" PRId64
           ",\"passed\":%s,\"cases\":%" PRId64 ",\"calls\":%" PRId64 ",\"failures\":%" PRId64
           ",\"errors\":{",
           op->name, tested->on.info.name, run->wanted.seed, has_passed(tested) ? "true" : "false",
           record->cases, record->calls, record->failures);
    for (int i = 0, printed = 0; i < MEASURES; i++) {
        if (!record->errors.measured[i]) continue;
        printf("%s\"%s\":{\"worst\":", printed++ ? "," : "", budgets[i].key);
        json_print_number(stdout, record->errors.worst[i]);
        printf(",\"budget\":%g", budgets[i].limit);
        if (budgets[i].minimum > 0) {
            fputs(",\"least\":", stdout);
            json_print_number(stdout, record->errors.least[i]);
            printf(",\"minimum\":%g", budgets[i].minimum);
        }
        putchar('}');
    }
    puts("}}");
}

static void print_summary(const operation *op, const subject *tested) {
    const tally *record = &tested->record;
    printf("%s on %s: ", op->name, tested->on.info.name);
    if (has_passed(tested))
        printf("passed %" PRId64, record->cases);
    else
        printf("FAILED %" PRId64 " of %" PRId64, record->failures, record->cases);
    printf(" case%s (%" PRId64 " call%s)%s\n", record->cases == 1 ? "" : "s", record->calls,
           record->calls == 1 ? "" : "s",
           tested->is_lost ? "; the rest could not run after the device's fault" : "");
    for (int i = 0; i < MEASURES; i++)
        if (record->errors.measured[i] && budgets[i].minimum > 0)
            printf("  %-29s %.2f to %.2f%%   allowed %g to %g%%\n", budgets[i].title,
                   100 * record->errors.least[i], 100 * record->errors.worst[i],
                   100 * budgets[i].minimum, 100 * budgets[i].limit);
        else if (record->errors.measured[i])
            printf("  %-29s worst %-9.3g budget %g\n", budgets[i].title, record->errors.worst[i],
                   budgets[i].limit);
}

static bool any_device_left(const session *run) {
    for (size_t i = 0; i < run->subject_count; i++)
        if (!run->subjects[i].is_lost) return true;
    return false;
}

static bool check_operation(session *run, const operation *op) {
    plan cases = {0};
    op->plan(&cases);
    if (run->wanted.only_case >= cases.count)
        die("--case is %" PRId64 ", but those of %s go from 0 to %" PRId64, run->wanted.only_case,
            op->name, cases.count - 1);
    const bool shows_progress = isatty(STDERR_FILENO);
    poser *ahead = poser_start(op, &cases, run->wanted);
    for (posed_case next; any_device_left(run) && poser_next(ahead, &next);) {
        if (shows_progress)
            fprintf(stderr, "%s %3" PRId64 "%%\r", op->name, 100 * next.number / cases.count);
        run_case(run, &next);
        problem_destroy(&next.posed);
    }
    poser_stop(ahead);
    free(cases.cases);

    bool passed = true;
    for (size_t i = 0; i < run->subject_count; i++) {
        if (run->json)
            print_json_summary(run, op, &run->subjects[i]);
        else
            print_summary(op, &run->subjects[i]);
        passed = has_passed(&run->subjects[i]) && passed;
        run->subjects[i].record = (tally){0};
    }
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
    return passed ? EXIT_SUCCESS : EXIT_CHECK_FAILED;
}
