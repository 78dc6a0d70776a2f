#include "check/poser.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A logit costs about 10 bytes while it waits. */
enum { MAX_PENDING = 24, PENDING_LOGITS_PER_CORE = 1 << 23 };

typedef struct job {
    const poser *owner;
    pthread_t thread;
    target reference;
    int64_t logits;
    posed_case result;
} job;

struct poser {
    const operation *op;
    const plan *cases;
    selection wanted;
    job ring[MAX_PENDING];
    int64_t ring_size, started, finished;
    int64_t next_number, pending_logits, max_pending_logits;
};

static int64_t distinct_rows(const planned_case *planned, bool quick) {
    if (planned->style == STYLE_ONE_ROW) return 1;
    if (planned->style == STYLE_KINDS) return LOGITS_KINDS + 1;
    const int64_t affordable = (quick ? 1 << 15 : 1 << 17) / planned->width;
    const int64_t least = quick && planned->style == STYLE_SAMPLE ? 2 : 3;
    return affordable < least ? least : affordable > LOGITS_KINDS ? LOGITS_KINDS + 1 : affordable;
}

static problem pose_logits(const poser *owner, const planned_case *planned, random_state *random) {
    problem posed = problem_create(owner->op, planned->type, planned->width, planned->k,
                                   distinct_rows(planned, owner->wanted.quick));
    problem_draw_logits(&posed, planned->style == STYLE_CHAIN, random);
    owner->op->vary(&posed, planned->style, random);
    return posed;
}

static void *pose(void *opaque) {
    job *work = opaque;
    const poser *owner = work->owner;
    posed_case *result = &work->result;
    const planned_case *planned = &owner->cases->cases[result->number];
    result->style = planned->style;
    result->random = random_stream((uint64_t)owner->wanted.seed, (uint64_t)result->number);
    result->posed = owner->op->pose ? owner->op->pose(planned, owner->wanted.quick, &result->random)
                                    : pose_logits(owner, planned, &result->random);
    problem_solve(&result->posed, &work->reference);
    return NULL;
}

static void start_jobs(poser *ahead) {
    for (; ahead->next_number < ahead->cases->count; ahead->next_number++) {
        if (!ahead->wanted.is_wanted[ahead->next_number]) continue;
        if (ahead->started - ahead->finished == ahead->ring_size ||
            ahead->pending_logits > ahead->max_pending_logits)
            return;
        const planned_case *planned = &ahead->cases->cases[ahead->next_number];
        job *work = &ahead->ring[ahead->started++ % ahead->ring_size];
        work->logits = planned->width * distinct_rows(planned, ahead->wanted.quick);
        ahead->pending_logits += work->logits;
        if (!work->owner) work->reference = target_open("cpu:reference", 1);
        work->owner = ahead;
        work->result.number = ahead->next_number;
        const int error = pthread_create(&work->thread, NULL, pose, work);
        if (error) die("could not start a thread: %s", strerror(error));
    }
}

static posed_case finish_job(poser *ahead) {
    job *work = &ahead->ring[ahead->finished++ % ahead->ring_size];
    pthread_join(work->thread, NULL);
    ahead->pending_logits -= work->logits;
    return work->result;
}

poser *poser_start(const operation *op, const plan *cases, selection wanted) {
    const long online = sysconf(_SC_NPROCESSORS_ONLN);
    const int64_t cores = online < 1 ? 1 : online > MAX_PENDING ? MAX_PENDING : online;
    poser *ahead = must_allocate(1, sizeof *ahead);
    ahead->op = op;
    ahead->cases = cases;
    ahead->wanted = wanted;
    ahead->ring_size = cores;
    ahead->max_pending_logits = cores * PENDING_LOGITS_PER_CORE;
    start_jobs(ahead);
    return ahead;
}

bool poser_next(poser *ahead, posed_case *next) {
    if (ahead->finished == ahead->started) return false;
    *next = finish_job(ahead);
    start_jobs(ahead);
    return true;
}

void poser_stop(poser *ahead) {
    while (ahead->finished < ahead->started) {
        posed_case unwanted = finish_job(ahead);
        problem_destroy(&unwanted.posed);
    }
    for (int i = 0; i < MAX_PENDING; i++)
        if (ahead->ring[i].owner) target_close(&ahead->ring[i].reference);
    free(ahead);
}
