#include "files/load.h"

#include <inttypes.h>
#include <math.h>

/* Up to a line's worth of experts get a bar each. More get a character each, in strips. */
enum { STRIP_EXPERTS = 64, BAR_COLUMNS = 40, NAMED_BUSIEST = 5, NAMED_IDLE = 12 };

void load_add(expert_load *load, const row_result *token) {
    for (int64_t i = 0; i < token->count; i++) load->counts[token->indices[i]]++;
    load->choices += token->count;
    load->nan_rows += isnan(token->probs[0]) != 0;
}

typedef struct summary {
    int64_t experts, idle, most;
    int64_t busiest[NAMED_BUSIEST]; /* ties go to the lower index; -1 once all others are idle */
    double mean;
} summary;

static summary summarize(const expert_load *load, int64_t experts) {
    summary all = {.experts = experts, .mean = (double)load->choices / (double)experts};
    expert_load left = *load;
    for (int place = 0; place < NAMED_BUSIEST; place++) {
        int64_t best = 0;
        for (int64_t e = 1; e < experts; e++)
            if (left.counts[e] > left.counts[best]) best = e;
        if (place == 0) all.most = left.counts[best];
        all.busiest[place] = left.counts[best] ? best : -1;
        left.counts[best] = 0;
    }
    for (int64_t e = 0; e < experts; e++) all.idle += load->counts[e] == 0;
    return all;
}

static void print_json(const expert_load *load, const summary *all, const file_job *job) {
    printf("{\"rows\":%" PRId64 ",\"load\":[", job->rows_done);
    for (int64_t e = 0; e < all->experts; e++) printf("%s%" PRId64, e ? "," : "", load->counts[e]);
    fputs("],\"busiest\":", stdout);
    json_print_number(stdout, all->most ? (double)all->busiest[0] : NAN);
    printf(",\"idle\":%" PRId64 ",\"max_over_mean\":", all->idle);
    json_print_number(stdout, all->most ? (double)all->most / all->mean : NAN);
    printf(",\"nan_rows\":%" PRId64 ",\"device\":\"%s\"}\n", load->nan_rows, job->on.info.name);
}

static void print_bars(const expert_load *load, const summary *all) {
    printf("\n%7s  %9s\n", "expert", "tokens");
    for (int64_t e = 0; e < all->experts; e++) {
        printf("%7" PRId64 "  %9" PRId64, e, load->counts[e]);
        print_bar(BAR_COLUMNS * (double)load->counts[e] / (double)all->most);
        putchar('\n');
    }
}

/* Heights round up, so that only an idle expert is a dot. */
static void print_strips(const expert_load *load, const summary *all) {
    static const char *const eighths[] = {"·", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    printf("\n%7s  tokens, from %s for none to %s for %" PRId64, "expert", eighths[0], eighths[8],
           all->most);
    for (int64_t e = 0; e < all->experts; e++) {
        if (e % STRIP_EXPERTS == 0) printf("\n%7" PRId64 " ", e);
        if (e % 8 == 0) putchar(' ');
        fputs(eighths[(int)ceil(8 * (double)load->counts[e] / (double)all->most)], stdout);
    }
    putchar('\n');
}

static void print_summary(const expert_load *load, const summary *all) {
    printf("\n%-10s", "busiest");
    for (int place = 0; place < NAMED_BUSIEST && all->busiest[place] >= 0; place++)
        printf("%s%" PRId64 " (%" PRId64 ")", place ? ", " : "", all->busiest[place],
               load->counts[all->busiest[place]]);
    printf("\n%-10s%" PRId64 " of %" PRId64, "idle", all->idle, all->experts);
    for (int64_t e = 0, named = 0; e < all->experts && named < NAMED_IDLE; e++)
        if (load->counts[e] == 0) printf("%s%" PRId64, named++ ? ", " : ": ", e);
    if (all->idle > NAMED_IDLE) fputs(", ...", stdout);
    printf("\n%-10s%.2f (%" PRId64 " / %.6g)\n", "max/mean", (double)all->most / all->mean,
           all->most, all->mean);
    if (load->nan_rows)
        printf("%-10s%" PRId64 " row%s with NaN or +inf, counted above\n", "nan", load->nan_rows,
               plural(load->nan_rows));
}

void load_print(const expert_load *load, const file_job *job) {
    const summary all = summarize(load, job->vocab);
    if (job->options.json) {
        print_json(load, &all, job);
    } else if (all.most > 0) {
        (all.experts <= STRIP_EXPERTS ? print_bars : print_strips)(load, &all);
        print_summary(load, &all);
    }
}
