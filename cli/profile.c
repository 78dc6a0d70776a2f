/* `tokstep profile`: picks the subject, which has options of its own. */
#include <stdlib.h>
#include <string.h>

#include "profile/attention.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} subjects[] = {
    {"attention", profile_attention, "each stage, the fused kernel and the floor, span by span"},
};

static void print_usage(void) {
    fputs("Usage: tokstep profile SUBJECT [OPTIONS]\n\n"
          "Shows where the time of a part of a token goes.\n\n",
          stdout);
    for (int i = 0; i < COUNT_OF(subjects); i++)
        printf("  %-10s %s\n", subjects[i].name, subjects[i].summary);
    puts("\n\"tokstep profile SUBJECT --help\" lists a subject's options.");
}

int command_profile(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "-";
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0) {
        print_usage();
        return EXIT_SUCCESS;
    }
    for (int i = 0; i < COUNT_OF(subjects); i++) {
        if (strcmp(name, subjects[i].name) != 0) continue;
        static char command[64]; /* as errors name it */
        snprintf(command, sizeof command, "profile %s", name);
        argv[1] = command;
        return subjects[i].run(argc - 1, argv + 1);
    }
    if (name[0] == '-') die("profile needs a subject first, as in tokstep profile attention");
    die("unknown subject \"%s\"; see tokstep profile --help", name);
}
