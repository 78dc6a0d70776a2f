#include "generate.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct generation {
    const engine *engine;
    const request *asked;
    state host;                 /* as last written or read */
    int64_t fed[MAX_SEQUENCES]; /* the tokens that each sequence has seen */
    bool has_ended[MAX_SEQUENCES];
    int64_t shown;
} generation;

/* The file has one sequence after the other. `counts` are each one's rows in the latest pass. */
static void save_logits(const generation *run, const int64_t *counts) {
    const request *asked = run->asked;
    const size_t bytes = (size_t)asked->logits->vocab * sizeof(float);
    float *values = host_memory(bytes, 1);
    size_t offset = 0;
    int64_t first_row = 0;
    for (int s = 0; s < asked->given.count; first_row += tokens_seen(asked, s++))
        for (int64_t token = 0; token < counts[s]; token++, offset += bytes) {
            must(tks_buffer_read(&run->engine->on->exec, run->engine->logits, offset, values,
                                 bytes));
            logits_file_write(asked->logits, first_row + run->fed[s] + token, values);
        }
    free(values);
}

static void end_pass(generation *run, const int64_t *counts) {
    if (run->asked->logits) save_logits(run, counts);
    for (int s = 0; s < run->asked->given.count; s++) run->fed[s] += counts[s];
}

/* The rest of the state is the device's own. */
static void send_tokens(const generation *run) {
    must(tks_buffer_write(&run->engine->on->exec, run->engine->state, 0, &run->host,
                          offsetof(state, lengths)));
}

/* Deals a pass's rows out in turn. A prompt's last token is left for the first step that draws. */
static pass plan_pass(generation *run, int64_t *counts) {
    const request *asked = run->asked;
    const prompts *given = &asked->given;
    pass next = {.is_ragged = true, .operations = WHOLE_STEP & ~(1U << SAMPLE)};
    if (!asked->logits) next.operations &= ~(1U << LOGITS);
    for (int64_t round = 0; round < asked->pass_rows; round++)
        for (int s = 0; s < given->count && next.rows < asked->pass_rows; s++)
            if (run->fed[s] + counts[s] < given->lengths[s] - (asked->tokens > 0))
                counts[s]++, next.rows++, next.most_tokens = round + 1;
    for (int s = 0, row = 0; s < given->count; run->host.query_offsets[++s] = row)
        for (int64_t token = 0; token < counts[s]; token++)
            run->host.tokens[row++] = given->tokens[s][run->fed[s] + token];
    return next;
}

/* Returns how many tokens that took. */
static int64_t feed_prompts(generation *run) {
    for (int64_t total = 0;;) {
        int64_t counts[MAX_SEQUENCES] = {0};
        const pass next = plan_pass(run, counts);
        if (next.rows == 0) return total;
        send_tokens(run);
        engine_run(run->engine, next);
        end_pass(run, counts);
        total += next.rows;
    }
}

static bool is_stop(const request *asked, int32_t token) {
    for (int i = 0; i < asked->stop_count; i++)
        if (asked->stops[i] == token) return true;
    return false;
}

/* Prints one step's tokens, unless every sequence has ended. Returns whether any goes on. */
static bool show_step(generation *run, int64_t step) {
    const request *asked = run->asked;
    bool was_open = false, is_open = false;
    for (int s = 0; s < asked->given.count; s++) was_open |= !run->has_ended[s];
    if (!was_open) return false;
    if (asked->json) printf("{\"tokens\":[");
    for (int s = 0; s < asked->given.count; s++) {
        const char *gap = s == 0 ? "" : asked->json ? "," : " ";
        if (run->has_ended[s]) {
            printf("%s%s", gap, asked->json ? "null" : "-");
            continue;
        }
        const int32_t token = run->host.history[s][step % HISTORY];
        printf("%s%d", gap, token);
        run->shown++, run->has_ended[s] = is_stop(asked, token);
        is_open |= !run->has_ended[s];
    }
    puts(asked->json ? "]}" : "");
    return is_open;
}

/* A GPU gets a burst of replays, and the host looks at the history only after them. On a CPU a look
 * costs nothing, while a step past the stop would cost much. Returns how many steps were taken. */
static int64_t draw_tokens(generation *run, const tks_graph *step) {
    const request *asked = run->asked;
    const machine *on = run->engine->on;
    const int64_t burst = on->info.backend == TKS_BACKEND_CPU || asked->logits ? 1 : HISTORY;
    int64_t ones[MAX_SEQUENCES] = {0}, taken = 0;
    for (int s = 0; s < asked->given.count; s++)
        ones[s] = 1, run->host.tokens[s] = asked->given.tokens[s][asked->given.lengths[s] - 1];
    send_tokens(run);
    for (bool is_open = true; taken < asked->tokens && (is_open || asked->logits);) {
        const int64_t first = taken;
        for (; taken < first + burst && taken < asked->tokens; taken++) {
            must(tks_graph_launch(&on->exec, step));
            end_pass(run, ones);
        }
        must(tks_buffer_read(&on->exec, run->engine->state, 0, &run->host, sizeof run->host));
        for (int s = 0; s < asked->given.count; s++)
            if (run->host.history_lengths[s] != taken)
                die("the logits of sequence %d hold NaN or an infinity, within its first %" PRId64
                    " tokens; if the file is sound, try --activation float and --cache f32",
                    s, run->fed[s]);
        for (int64_t i = first; i < taken; i++) is_open = show_step(run, i);
        fflush(stdout);
    }
    return taken;
}

void generate(const engine *self, const request *asked) {
    generation run = {self, .asked = asked};
    const tks_device_info *info = &self->on->info;
    tks_graph *step = engine_record(self, WHOLE_STEP);
    const double start = seconds_now();
    const int64_t fed = feed_prompts(&run);
    must(tks_synchronize(&self->on->exec));
    const double middle = seconds_now();
    const int64_t steps = draw_tokens(&run, step);
    const double prompt_speed = fed ? (double)fed / (middle - start) : 0;
    const double speed =
        steps ? (double)(steps * asked->given.count) / (seconds_now() - middle) : 0;
    tks_graph_destroy(step);
    if (asked->json)
        printf("{\"device\":\"%s\",\"prompt_tokens\":%" PRId64 ",\"prompt_tokens_per_second\":%.1f,"
               "\"drawn_tokens\":%" PRId64 ",\"tokens_per_second\":%.2f}\n",
               info->name, fed, prompt_speed, run.shown, speed);
    else
        fprintf(stderr,
                "%s (%s): fed %" PRId64 " tokens at %.0f a second, and drew %" PRId64 " at %.1f\n",
                info->name, info->model, fed, prompt_speed, run.shown, speed);
}
