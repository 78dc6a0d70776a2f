/* One layer's attention for two sequences that grow in a paged cache. The second joins late.
 *
 * All that changes from token to token is in device memory, so one graph is replayed.
 *
 *     cc attention.c $(pkg-config --cflags --libs tokstep) -o attention
 *     ./attention          or: ./attention cuda
 */
#include <stdio.h>
#include <stdlib.h>

#include <tokstep/tokstep.h>

enum { BATCH = 2, HEADS = 4, KV_HEADS = 2, DIM = 32, PAGE_SLOTS = 16, MAX_PAGES = 4 };
enum { POOL_PAGES = BATCH * MAX_PAGES, STEPS = 40, LATE = 15, SHOWN = 4 };

/* All that a step needs on the device. A model's products would write the first three. */
typedef struct step {
    float q[BATCH][HEADS][DIM], keys[BATCH][KV_HEADS][DIM], values[BATCH][KV_HEADS][DIM];
    int32_t slots[BATCH], lengths[BATCH], page_table[BATCH][MAX_PAGES];
    float out[BATCH][HEADS][DIM];
} step;

typedef struct layer {
    tks_kv_cache cache;
    tks_kv_append_args append;
    tks_attention_args attention;
} layer;

static void must(tks_status status) {
    if (status == TKS_OK) return;
    fprintf(stderr, "%s: %s\n", tks_status_name(status), tks_last_error());
    exit(EXIT_FAILURE);
}

/* From -1 to 1, by Park and Miller's generator. */
static void randomize(float *head) {
    static int64_t state = 1;
    for (int i = 0; i < DIM; i++) {
        state = state * 48271 % INT32_MAX;
        head[i] = (float)(state % 255 - 127) / 128;
    }
}

static void describe(layer *calls, void *keys, void *values, step *on_device) {
    tks_kv_cache *cache = &calls->cache;
    tks_kv_cache_init(cache, sizeof *cache); /* f16 by default */
    cache->keys = keys, cache->values = values;
    cache->pages = POOL_PAGES, cache->page_slots = PAGE_SLOTS, cache->kv_heads = KV_HEADS;
    cache->key_dim = cache->value_dim = DIM;

    tks_kv_append_args *append = &calls->append;
    tks_kv_append_init(append, sizeof *append);
    append->cache = cache, append->tokens = BATCH, append->slots = on_device->slots;
    append->keys = on_device->keys, append->values = on_device->values;

    tks_attention_args *attention = &calls->attention;
    tks_attention_init(attention, sizeof *attention);
    attention->cache = cache, attention->batch = BATCH, attention->heads = HEADS;
    attention->q = on_device->q, attention->out = on_device->out;
    attention->lengths = on_device->lengths;
    attention->page_table = on_device->page_table[0], attention->page_table_width = MAX_PAGES;
}

static tks_graph *capture(const tks_exec *exec, const layer *calls) {
    must(tks_graph_begin(exec));
    must(tks_kv_append(exec, &calls->append));
    must(tks_attention(exec, &calls->attention));
    tks_graph *graph;
    must(tks_graph_end(exec, &graph));
    return graph;
}

/* Pages are dealt out as sequences need them. */
static void add_token(step *host, int sequence) {
    static int32_t pages_in_use;
    const int32_t position = host->lengths[sequence]++;
    int32_t *page = &host->page_table[sequence][position / PAGE_SLOTS];
    if (position % PAGE_SLOTS == 0) *page = pages_in_use++;
    host->slots[sequence] = *page * PAGE_SLOTS + position % PAGE_SLOTS;
    for (int head = 0; head < HEADS; head++) randomize(host->q[sequence][head]);
    for (int head = 0; head < KV_HEADS; head++) randomize(host->keys[sequence][head]);
    for (int head = 0; head < KV_HEADS; head++) randomize(host->values[sequence][head]);
}

int main(int argc, char **argv) {
    /* Once. */
    tks_device *device;
    must(tks_device_open(argc > 1 ? argv[1] : "cpu", NULL, &device));
    tks_exec exec;
    tks_exec_init(&exec, sizeof exec);
    exec.device = device;
    must(tks_stream_create(device, &exec.stream));
    tks_buffer *keys, *values, *memory, *workspace;
    const size_t pool_bytes = sizeof(uint16_t[POOL_PAGES][PAGE_SLOTS][KV_HEADS][DIM]);
    must(tks_buffer_create(device, pool_bytes, &keys));
    must(tks_buffer_create(device, pool_bytes, &values));
    must(tks_buffer_create(device, sizeof(step), &memory));

    layer calls;
    describe(&calls, tks_buffer_address(keys), tks_buffer_address(values),
             tks_buffer_address(memory));
    size_t to_append, to_attend;
    must(tks_kv_append_workspace(device, &calls.append, &to_append));
    must(tks_attention_workspace(device, &calls.attention, &to_attend));
    exec.workspace_bytes = to_append > to_attend ? to_append : to_attend;
    must(tks_buffer_create(device, exec.workspace_bytes, &workspace));
    exec.workspace = tks_buffer_address(workspace);
    tks_graph *graph = capture(&exec, &calls);

    /* For every token. An idle sequence has a length of 0, and a slot of -1. */
    step host = {.slots = {-1, -1}};
    for (int i = 0; i < STEPS; i++) {
        add_token(&host, 0);
        if (i >= LATE) add_token(&host, 1);
        must(tks_buffer_write(&exec, memory, 0, &host, sizeof host));
        must(tks_graph_launch(&exec, graph));
    }
    must(tks_buffer_read(&exec, memory, 0, &host, sizeof host));

    for (int sequence = 0; sequence < BATCH; sequence++) {
        printf("after %d tokens, the last head:", host.lengths[sequence]);
        for (int i = 0; i < SHOWN; i++) printf(" %.4f", host.out[sequence][HEADS - 1][i]);
        printf(" ...\n");
    }

    tks_graph_destroy(graph);
    tks_buffer *all[] = {keys, values, memory, workspace};
    for (size_t i = 0; i < sizeof all / sizeof(tks_buffer *); i++) tks_buffer_destroy(all[i]);
    tks_stream_destroy(device, exec.stream);
    tks_device_close(device);
    return EXIT_SUCCESS;
}
