#include <stdlib.h>
#include <string.h>

#include "cli.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"topk", command_topk, "the likeliest tokens in each row of logits"},
    {"softmax", command_softmax, "the softmax of each row"},
    {"sample", command_sample, "draw a token from each row"},
    {"compare", command_compare, "how far other models' logits are from a base model's"},
    {"route", command_route, "each token's experts from a router's logits, and their load"},
    {"inspect", command_inspect, "a GGUF model's tensors, types and metadata"},
    {"check", command_check, "compare this machine's back ends with the reference"},
    {"bench", command_bench, "time the kernels beside the hardware's floor"},
    {"profile", command_profile, "where attention's time goes as the context grows"},
    {"devices", command_devices, "list the devices found"},
};
enum { COMMANDS = sizeof commands / sizeof *commands };

static void print_usage(FILE *out) {
    fputs("Usage: tokstep COMMAND [OPTIONS]\n\n"
          "The kernels that a language model runs for every token.\n\n",
          out);
    for (int i = 0; i < COMMANDS; i++)
        fprintf(out, "  %-9s %s\n", commands[i].name, commands[i].summary);
    fputs("\n\"tokstep COMMAND --help\" lists a command's options; --version prints the version.\n"
          "Exit status: 0 done, 1 a failed check, 2 bad usage or input.\n",
          out);
}

static int run(int argc, char **argv) {
    for (int i = 0; i < COMMANDS; i++)
        if (strcmp(argv[0], commands[i].name) == 0) return commands[i].run(argc, argv);
    if (strcmp(argv[0], "--version") == 0)
        printf("tokstep %s\n", tks_version());
    else if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0)
        print_usage(stdout);
    else
        die("unknown command \"%s\"; see tokstep --help", argv[0]);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_BAD_INPUT;
    }
    const int status = run(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout)) die("could not write to standard output");
    return status;
}
