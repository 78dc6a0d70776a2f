/* What the subcommands share: exit statuses, error lines, option values, devices and JSON. */
#ifndef TKS_CLI_CLI_H
#define TKS_CLI_CLI_H

#include <stdbool.h>
#include <stdio.h>

#include <tokstep/tokstep.h>

enum { EXIT_CHECK_FAILED = 1, EXIT_BAD_INPUT = 2 };

/* Each gets the arguments from its own name on, and returns the exit status. */
int command_topk(int argc, char **argv);
int command_softmax(int argc, char **argv);
int command_sample(int argc, char **argv);
int command_compare(int argc, char **argv);
int command_route(int argc, char **argv);
int command_inspect(int argc, char **argv);
int command_check(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_profile(int argc, char **argv);
int command_devices(int argc, char **argv);

/* Prints "tokstep: ..." as one line on standard error, and exits with EXIT_BAD_INPUT. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints such a line, and goes on. */
void remark(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Dies with the library's message unless the status is TKS_OK. */
void must(tks_status status);

/* Zeroed memory, or death. */
void *must_allocate(size_t count, size_t size);

/* Walks a subcommand's arguments, with options and operands in any order:
 *
 *     for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
 *         if (option_flag(&args, "--json")) json = true;
 *         else if (option_value(&args, "--device")) device = args.value;
 *         else path = as_operand(&args);
 *
 * --help and -h print `usage` and exit. A value is the next argument or follows "=". */
typedef struct arguments {
    int count, index;
    char **words;
    const char *usage;
    const char *option, *value; /* of the latest option_value that matched */
    bool past_options;          /* "--" was seen */
} arguments;

arguments arguments_start(int argc, char **argv, const char *usage);
bool arguments_next(arguments *args);
bool option_flag(const arguments *args, const char *name);
bool option_value(arguments *args, const char *name);
/* The current argument. Dies if it looks like an option. */
const char *as_operand(const arguments *args);

/* These parse args->value, and die naming the option. */
int64_t value_as_integer(const arguments *args, int64_t low, int64_t high);
double value_as_number(const arguments *args);
/* `rule` puts the limits in words, after "must be". */
float value_as_float(const arguments *args, float low, float high, const char *rule);

/* Whether `name` is "f32", "f16" or "bf16". */
bool type_from_name(const char *name, tks_type *type);

/* All that tks_device_list gives. Free `names`. */
typedef struct device_list {
    char (*names)[TKS_DEVICE_NAME_BYTES];
    size_t count;
} device_list;
device_list list_devices(void);

/* An open device with a stream of its own, and a workspace that grows on request. */
typedef struct target {
    tks_device *device;
    tks_device_info info;
    tks_exec exec;
    tks_buffer *workspace;
} target;

/* A null name takes the best device present. `threads` may be TKS_ALL_THREADS. */
target target_open(const char *name, int64_t threads);
/* The same, but of the devices that have all the operations, whose list ends with null. */
target target_open_for(const char *const *operations, const char *name, int64_t threads);
#define OPERATION_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
void target_reserve_workspace(target *on, size_t bytes);
void target_close(target *on);
/* Closes the device, and dies with the library's latest message, after `context` unless it is null.
 */
_Noreturn void target_give_up(target *on, const char *context);

/* If true, tks_last_error has the reason. An operation's name is without "tks_". */
bool target_lacks_operation(const target *on, const char *operation);
bool target_lacks_weight_type(const target *on, tks_type type);

/* Whether the source of tks_weights_create may be in the device's memory. */
bool target_packs_from_device(const target *on);

/* Whether the CPU does its work, be it behind a Vulkan driver. */
bool target_runs_on_cpu(const target *on);

/* Whether a call is done when it returns, so that the host's clock can time it. */
bool target_runs_at_once(const target *on);

/* What a time depends on: in words with the device, or as any JSON members, each after a comma. */
typedef struct target_words {
    char text[256];
} target_words;
target_words target_describe(const target *on);
void target_print_json_setting(const target *on);

/* A quoted, escaped JSON string. Bytes that are not UTF-8 become U+FFFD. */
void json_print_string(FILE *out, const char *text, size_t length);
/* Nine significant digits, which identify an f32; null if not finite. */
void json_print_number(FILE *out, double value);

#endif
