#include "check/report.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_REPORTS = 12 };

static void print_json_text(const char *key, const char *text) {
    printf(",\"%s\":", key);
    json_print_string(stdout, text, strlen(text));
}

void report_failure(bool json, const subject *tested, const problem *posed, int64_t number,
                    const char *repeat_command) {
    char k[32] = "", shape[640];
    if (posed->k) snprintf(k, sizeof k, ", k %" PRId64, posed->k);
    snprintf(shape, sizeof shape, "%s, width %" PRId64 "%s, temperature %.9g%s%s",
             tks_type_name(posed->type), posed->width, k, posed->temperature,
             posed->log ? ", log" : "", posed->renormalize ? ", renormalize" : "");
    const size_t used = posed->operation->pose ? 0 : strlen(shape);
    if (posed->operation->describe)
        posed->operation->describe(posed, shape + used, sizeof shape - used);
    if (json) {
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

static void print_json_summary(const operation *op, const subject *tested, int64_t seed) {
    const tally *record = &tested->record;
    printf("{\"kind\":\"summary\",\"operation\":\"%s\",\"device\":\"%s\",\"seed\":%" PRId64
           ",\"passed\":%s,\"cases\":%" PRId64 ",\"calls\":%" PRId64 ",\"failures\":%" PRId64
           ",\"unsupported_cases\":%" PRId64 ",\"errors\":{",
           op->name, tested->on.info.name, seed, subject_has_passed(tested) ? "true" : "false",
           record->cases, record->calls, record->failures, record->unsupported_cases);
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
    if (subject_has_passed(tested))
        printf("passed %" PRId64, record->cases);
    else
        printf("FAILED %" PRId64 " of %" PRId64, record->failures, record->cases);
    printf(" case%s (%" PRId64 " call%s)%s\n", record->cases == 1 ? "" : "s", record->calls,
           record->calls == 1 ? "" : "s",
           tested->is_lost ? "; the rest could not run after the device's fault" : "");
    if (record->unsupported_cases)
        printf("  left out %" PRId64 " more, whose type of weights is unsupported\n",
               record->unsupported_cases);
    for (int i = 0; i < MEASURES; i++)
        if (record->errors.measured[i] && budgets[i].minimum > 0)
            printf("  %-29s %.2f to %.2f%%   allowed %g to %g%%\n", budgets[i].title,
                   100 * record->errors.least[i], 100 * record->errors.worst[i],
                   100 * budgets[i].minimum, 100 * budgets[i].limit);
        else if (record->errors.measured[i])
            printf("  %-29s worst %-9.3g budget %g\n", budgets[i].title, record->errors.worst[i],
                   budgets[i].limit);
}

void report_summary(bool json, const operation *op, const subject *tested, int64_t seed) {
    if (json)
        print_json_summary(op, tested, seed);
    else
        print_summary(op, tested);
}

void report_unsupported(bool json, const operation *op, const subject *tested, const char *reason) {
    if (!json) {
        printf("%s on %s: unsupported\n", op->name, tested->on.info.name);
        return;
    }
    printf("{\"kind\":\"unsupported\",\"operation\":\"%s\",\"device\":\"%s\"", op->name,
           tested->on.info.name);
    print_json_text("reason", reason);
    puts("}");
}
