#include "files/per_expert.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "files/print.h"

bool per_expert_option(per_expert *file, arguments *args, const char *option) {
    if (!option_value(args, option)) return false;
    file->option = option;
    file->path = args->value;
    return true;
}

static void read_row(per_expert *file, const logits_input *input, const file_job *job) {
    const int64_t experts = job->vocab;
    if (input->info.width != experts)
        die("%s: %s has %" PRId64 " value%s a row, but %s has %" PRId64 " expert%s", file->option,
            input->name, input->info.width, plural(input->info.width), job->path, experts,
            plural(experts));
    /* Text does not state its rows, so ask for two. */
    float stored[2 * TKS_ROUTE_MAX_EXPERTS];
    int64_t count;
    input_must(input, tks_tensor_read(input->tensor, stored, 2 * experts, &count));
    if (count != experts)
        die("%s: %s has %s, but must have one, with a value for each expert", file->option,
            input->name, count ? "several rows" : "no row");
    must(tks_convert(file->values, TKS_F32, stored, input->info.type, experts));
}

void per_expert_load(per_expert *file, const file_job *job) {
    if (!file->path) return;
    const logits_input input = input_open(file->path, job->options.format);
    if (job->output_path && input_is_at(&input, job->output_path))
        die("--output is the file of %s, %s, which would be lost", file->option, input.name);
    read_row(file, &input, job);
    for (int64_t e = 0; e < job->vocab; e++) {
        const float value = file->values[e];
        if (isnan(value) || (isinf(value) && !file->may_be_infinite))
            die("%s: %s has %g for expert %" PRId64 ", but must have a %snumber", file->option,
                input.name, plain(value), e, file->may_be_infinite ? "" : "finite ");
    }
    tks_tensor_close(input.tensor);
}

const float *per_expert_upload(per_expert *file, const file_job *job) {
    if (!file->path) return NULL;
    file->memory = mirror_create(&job->on, job->vocab, sizeof(float));
    memcpy(file->memory.host, file->values, (size_t)job->vocab * sizeof(float));
    mirror_upload(&file->memory, job->vocab);
    return file->memory.device;
}
