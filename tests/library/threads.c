/* Threads share one device, each with a stream and a workspace of its own. */
#include <pthread.h>

#include "testing.h"

enum { THREADS = 4, ROUNDS = 10, ROWS = 2, VOCAB = 150001, K = 40 };

typedef struct results {
    int32_t indices[ROWS * K];
    float probs[ROWS * K], softmax[ROWS * VOCAB];
} results;

typedef struct worker {
    int number;
    const float *logits;
    results alone, shared;
    bool passed;
} worker;

static void compute(const worker *self, int rounds, results *into) {
    target own = {.device = on.device, .exec = on.exec};
    own.exec.workspace_bytes = 0;
    must(tks_stream_create(on.device, &own.exec.stream));
    tks_buffer *buffer;
    must(tks_buffer_create(on.device, sizeof *into, &buffer));
    char *outputs = tks_buffer_address(buffer);
    const tks_softmax_args softmax =
        softmax_args(self->logits, outputs + offsetof(results, softmax), TKS_F32, ROWS, VOCAB);
    tks_topk_args topk = topk_args(softmax.output, TKS_F32, ROWS, VOCAB, K);
    topk.indices = (int32_t *)outputs;
    topk.probs = (float *)(outputs + offsetof(results, probs));
    size_t softmax_bytes, topk_bytes;
    must(tks_softmax_workspace(on.device, &softmax, &softmax_bytes));
    must(tks_topk_workspace(on.device, &topk, &topk_bytes));
    target_reserve_workspace(&own, softmax_bytes > topk_bytes ? softmax_bytes : topk_bytes);
    for (int round = 0; round < rounds; round++) {
        must(tks_softmax(&own.exec, &softmax));
        must(tks_topk(&own.exec, &topk));
    }
    must(tks_buffer_read(&own.exec, buffer, 0, into, sizeof *into));
    tks_buffer_destroy(buffer);
    tks_buffer_destroy(own.workspace);
    tks_stream_destroy(on.device, own.exec.stream);
}

/* A thread's error message outlasts the other threads' failures. */
static void *work(void *opaque) {
    worker *self = opaque;
    const tks_topk_args bad = topk_args(NULL, TKS_F32, -1 - self->number, VOCAB, K);
    const tks_status status = tks_topk(&on.exec, &bad);
    compute(self, ROUNDS, &self->shared);
    char message[32];
    snprintf(message, sizeof message, "rows is %d,", -1 - self->number);
    self->passed = status == TKS_INVALID_ARGUMENT && strstr(tks_last_error(), message);
    return NULL;
}

bool test_threads(void) {
    worker *workers = must_allocate(THREADS, sizeof *workers);
    for (int i = 0; i < THREADS; i++) {
        float *logits = random_logits(ROWS * VOCAB, (uint64_t)i);
        workers[i].number = i;
        workers[i].logits = device_values(logits, ROWS * VOCAB, TKS_F32);
        free(logits);
        compute(&workers[i], 1, &workers[i].alone);
    }
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, work, &workers[i])) die("could not start a thread");
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        const void *alone = &workers[i].alone, *shared = &workers[i].shared;
        EXPECT(workers[i].passed && workers[i].alone.probs[0] > 0);
        EXPECT(memcmp(alone, shared, sizeof(results)) == 0);
    }
    free(workers);
    return true;
}
