#include "files/output_file.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files/meter.h"

enum { MAX_LINKS = 40 };

/* Static, for the signal handler. */
static char temporary_path[PATH_MAX + 64];
static atomic_bool temporary_exists;

static void remove_temporary(void) {
    if (temporary_exists) unlink(temporary_path);
}

static void remove_temporary_and_end(int number) {
    remove_temporary();
    signal(number, SIG_DFL);
    raise(number);
}

static void guard_temporary(void) {
    static const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                  SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGABRT};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction action;
        sigaction(numbers[i], NULL, &action);
        if (action.sa_handler != SIG_DFL) continue; /* as under nohup */
        action.sa_handler = remove_temporary_and_end;
        sigaction(numbers[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* the write then fails, and is reported */
    atexit(remove_temporary);
}

void output_file_check(const output_file *output, bool done) {
    if (done) return;
    const char *cause = strerror(errno);
    meter_erase();
    die("%s: cannot write: %s", output->name, cause);
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/* Unlike realpath, this also follows a link whose target is yet to be made. */
static void follow_links(output_file *output) {
    char *const path = output->path, linked[PATH_MAX];
    snprintf(path, PATH_MAX, "%s", output->name);
    for (int links = 0;; links++) {
        const ssize_t length = readlink(path, linked, sizeof linked);
        if (length <= 0) return;
        const int kept = linked[0] == '/' ? 0 : folder_length(path);
        errno = links == MAX_LINKS ? ELOOP : ENAMETOOLONG;
        output_file_check(output, links < MAX_LINKS && kept + length < PATH_MAX);
        memcpy(path + kept, linked, (size_t)length);
        path[kept + length] = '\0';
    }
}

/* Beside the destination, so that a rename can put it in place. */
static void open_temporary(output_file *output, const struct stat *replaced) {
    if (replaced) output_file_check(output, access(output->name, W_OK) == 0);
    follow_links(output);

    guard_temporary();
    for (int attempt = 0; !output->file; attempt++) {
        snprintf(temporary_path, sizeof temporary_path, "%.*s.tokstep-%ld-%d.tmp",
                 folder_length(output->path), output->path, (long)getpid(), attempt);
        if (access(temporary_path, F_OK) == 0) continue;
        temporary_exists = true; /* first, so that no signal finds it unguarded */
        output->file = fopen(temporary_path, "wbx");
        temporary_exists = output->file != NULL;
        output_file_check(output, output->file);
    }
    if (replaced) fchmod(fileno(output->file), replaced->st_mode & 0777);
}

static bool is_standard_output(const struct stat *file) {
    struct stat standard;
    return fstat(STDOUT_FILENO, &standard) == 0 && standard.st_dev == file->st_dev &&
           standard.st_ino == file->st_ino;
}

void output_file_open(output_file *output, const char *path) {
    const bool dash = strcmp(path, "-") == 0;
    *output = (output_file){.name = dash ? "standard output" : path, .is_stream = true};
    struct stat file;
    const bool exists = !dash && stat(path, &file) == 0;
    output_file_check(output, dash || exists || (errno == ENOENT && *path));
    if (dash || (exists && is_standard_output(&file))) {
        output->file = stdout;
    } else if (exists && !S_ISREG(file.st_mode)) {
        output->file = fopen(path, "wb");
        output_file_check(output, output->file);
    } else {
        output->is_stream = false;
        open_temporary(output, exists ? &file : NULL);
    }
}

void output_file_close(output_file *output) {
    output_file_check(output, !ferror(output->file));
    output_file_check(output,
                      (output->file == stdout ? fflush(stdout) : fclose(output->file)) == 0);
    if (!output->is_stream) output_file_check(output, rename(temporary_path, output->path) == 0);
    temporary_exists = false;
}
