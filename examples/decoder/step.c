#include "step.h"

#include <math.h>

/* A walk over the model, which queues its operations or only asks what workspace they need. */
typedef struct walk {
    const engine *engine;
    const config *shape;
    state *at; /* on the device: only its fields' addresses can be used here */
    pass input;
    size_t *workspace_bytes; /* the most so far; null to queue */
} walk;

#define QUEUE(w, which, function, args)                                                            \
    do {                                                                                           \
        const tks_exec *exec = &(w)->engine->on->exec;                                             \
        size_t bytes = 0;                                                                          \
        if ((w)->workspace_bytes) {                                                                \
            must(function##_workspace(exec->device, &(args), &bytes));                             \
            if (bytes > *(w)->workspace_bytes) *(w)->workspace_bytes = bytes;                      \
        } else if ((w)->input.operations >> (which)&1) {                                           \
            must(function(exec, &(args)));                                                         \
        }                                                                                          \
    } while (0)

static const int32_t *query_offsets(const walk *w) {
    return w->input.is_ragged ? w->at->query_offsets : NULL;
}

/* A ring must hold the window of a pass's first token, and all the others. */
static int64_t slots_of(const config *shape, const settings *with, bool is_local) {
    return is_local ? shape->window + MAX_ROWS - 1 : with->context;
}

/* The rings' call comes first, since the other moves the lengths on. */
static void advance(const walk *w, bool is_local) {
    tks_advance_args args;
    tks_advance_init(&args, sizeof args);
    args.batch = w->engine->with.sequences, args.tokens = w->input.most_tokens;
    args.rows = w->input.rows, args.query_offsets = query_offsets(w);
    args.lengths = w->at->lengths, args.slots = w->at->slots[is_local];
    args.page_slots = slots_of(w->shape, &w->engine->with, is_local), args.ring = is_local;
    if (!is_local) args.new_lengths = w->at->lengths, args.positions = w->at->positions;
    QUEUE(w, ADVANCE, tks_advance, args);
}

static void embed(const walk *w) {
    tks_embed_args args;
    tks_embed_init(&args, sizeof args);
    args.weights = w->engine->net->embeddings.weights, args.tokens = w->input.rows;
    args.ids = w->at->tokens, args.output = w->engine->hidden;
    if (w->shape->family == GEMMA3) args.scale = sqrtf((float)w->shape->width);
    QUEUE(w, EMBED, tks_embed, args);
}

/* The norm quantizes once for all the products that follow, if they all take Q8_0. */
static tks_type input_type(const walk *w, const matrix *const *users, int count) {
    for (int i = 0; i < count; i++)
        if (users[i]->rows && tks_block_width(users[i]->type) == 1) return TKS_F32;
    return w->engine->with.activation == TKS_ACTIVATION_Q8_0 ? TKS_Q8_0 : TKS_F32;
}

/* Makes the next block's input. If the last block has a norm of its own, its output still waits in
 * `branch`, and the same call adds it to the stream. */
static void normalize(const walk *w, const float *post_norm, const float *norm, tks_type type) {
    const engine *e = w->engine;
    tks_rms_norm_args args;
    tks_rms_norm_init(&args, sizeof args);
    args.rows = w->input.rows, args.width = w->shape->width,
    args.epsilon = (float)w->shape->epsilon;
    args.x = e->hidden, args.weight = norm;
    args.y = e->normed, args.y_type = type;
    if (post_norm) {
        args.x = e->branch, args.weight = post_norm, args.next_weight = norm;
        args.residual = args.sum = e->hidden, args.residual_after = 1;
    }
    QUEUE(w, NORM, tks_rms_norm, args);
}

static tks_matvec_args product(const walk *w, const matrix *by, const void *x, tks_type x_type,
                               float *y) {
    tks_matvec_args args;
    tks_matvec_init(&args, sizeof args);
    args.weights = by->weights, args.bias = by->bias, args.activation = w->engine->with.activation;
    args.tokens = w->input.rows, args.x = x, args.x_type = x_type, args.y = y;
    return args;
}

/* A block's last product adds its result to the stream, unless a norm comes between. */
static void end_block(const walk *w, operation which, const matrix *by, const float *x,
                      const float *post_norm) {
    const engine *e = w->engine;
    tks_matvec_args args = product(w, by, x, TKS_F32, post_norm ? e->branch : e->hidden);
    args.residual = post_norm ? NULL : e->hidden;
    QUEUE(w, which, tks_matvec, args);
}

static int64_t qkv_width(const config *shape) {
    return (shape->heads + 2 * shape->kv_heads) * shape->head_dim;
}

static void project(const walk *w, const layer *own, const float *post_norm) {
    const matrix *const users[] = {own->qkv, own->qkv + 1, own->qkv + 2};
    const tks_type type = input_type(w, users, COUNT_OF(users));
    normalize(w, post_norm, own->attention_norm, type);
    float *y = w->engine->qkv;
    for (int i = 0; i < COUNT_OF(users) && users[i]->rows; y += users[i++]->rows) {
        tks_matvec_args args = product(w, users[i], w->engine->normed, type, y);
        args.y_stride = qkv_width(w->shape);
        QUEUE(w, QKV, tks_matvec, args);
    }
}

/* The queries turn in place. The keys turn on their way into the cache. */
static void rotate(const walk *w, int index) {
    const engine *e = w->engine;
    const config *shape = w->shape;
    const bool is_local = shape->is_local[index];
    tks_rope_args args;
    tks_rope_init(&args, sizeof args);
    args.tokens = w->input.rows, args.heads = shape->heads, args.kv_heads = shape->kv_heads;
    args.dim = shape->head_dim, args.rotary_dim = shape->rotary_dim;
    args.interleaved = shape->family == LLAMA;
    args.positions = w->at->positions, args.frequencies = e->net->frequencies[is_local];
    args.scale = is_local ? 1 : (float)shape->rope_scale;
    args.q = args.q_out = e->qkv;
    args.keys = e->qkv + shape->heads * shape->head_dim;
    args.values = e->qkv + (shape->heads + shape->kv_heads) * shape->head_dim;
    args.q_stride = args.q_out_stride = args.keys_stride = args.values_stride = qkv_width(shape);
    args.q_weight = e->net->layers[index].q_norm, args.keys_weight = e->net->layers[index].k_norm;
    args.epsilon = (float)shape->epsilon;
    args.cache = &e->caches[index], args.slots = w->at->slots[is_local];
    QUEUE(w, ROPE, tks_rope, args);
}

static void attend(const walk *w, int index) {
    const engine *e = w->engine;
    const config *shape = w->shape;
    tks_attention_args args;
    tks_attention_init(&args, sizeof args);
    args.cache = &e->caches[index], args.heads = shape->heads, args.lengths = w->at->lengths;
    args.batch = e->with.sequences, args.tokens = w->input.most_tokens;
    args.rows = w->input.rows, args.query_offsets = query_offsets(w);
    args.q = e->qkv, args.q_stride = qkv_width(shape), args.out = e->attended;
    if (shape->is_local[index]) args.window = shape->window, args.ring = 1;
    /* Gemma 3 27B alone has another scale. GGUF does not say so: its 62 layers give it away. */
    if (shape->family == GEMMA3 && shape->layers == 62)
        args.scale = sqrtf((float)shape->heads / (float)shape->width);
    QUEUE(w, ATTENTION, tks_attention, args);
}

static tks_gate_function gate_function(const config *shape) {
    return shape->family == GEMMA3 ? TKS_GATE_GELU_TANH : TKS_GATE_SILU;
}

static void mix_experts(const walk *w, const layer *own, tks_type type) {
    const engine *e = w->engine;
    const tks_matvec_args scores = product(w, &own->router, e->normed, type, e->router_logits);
    QUEUE(w, ROUTE, tks_matvec, scores);
    tks_route_args route;
    tks_route_init(&route, sizeof route);
    route.logits = e->router_logits, route.tokens = w->input.rows;
    route.experts = w->shape->experts, route.k = w->shape->experts_used;
    route.indices = w->at->expert_ids, route.weights = w->at->expert_weights;
    QUEUE(w, ROUTE, tks_route, route);

    tks_experts_args args;
    tks_experts_init(&args, sizeof args);
    args.gate = own->gate.weights, args.up = own->up.weights, args.down = own->down.weights;
    args.activation = e->with.activation, args.gate_function = gate_function(w->shape);
    args.tokens = route.tokens, args.k = route.k;
    args.indices = route.indices, args.weights = route.weights;
    args.x = e->normed, args.x_type = type;
    args.y = own->post_ffn_norm ? e->branch : e->hidden;
    args.residual = own->post_ffn_norm ? NULL : e->hidden;
    QUEUE(w, EXPERTS, tks_experts, args);
}

static void feed_forward(const walk *w, const layer *own) {
    const engine *e = w->engine;
    const matrix *const users[] = {&own->router, &own->gate, &own->up};
    const tks_type type = input_type(w, users, COUNT_OF(users));
    normalize(w, own->post_attention_norm, own->ffn_norm, type);
    if (own->router.rows) {
        mix_experts(w, own, type);
        return;
    }
    tks_matvec_args args = product(w, &own->up, e->normed, type, e->gated);
    args.gate = own->gate.weights, args.gate_bias = own->gate.bias;
    args.gate_function = gate_function(w->shape);
    QUEUE(w, GATE_UP, tks_matvec, args);
    end_block(w, DOWN, &own->down, e->gated, own->post_ffn_norm);
}

/* The tokens go where the next step's embedding reads them, and into a history for the host. */
static void sample(const walk *w) {
    const settings *with = &w->engine->with;
    tks_sample_args args;
    tks_sample_init(&args, sizeof args);
    args.logits = tks_buffer_address(w->engine->logits);
    args.rows = with->sequences, args.vocab = w->shape->vocab, args.tokens = w->at->tokens;
    args.temperature = with->temperature, args.top_k = with->top_k;
    args.top_p = with->top_p, args.min_p = with->min_p;
    args.seeds = w->at->seeds, args.offsets = w->at->draws, args.advance_offsets = 1;
    args.history = w->at->history, args.history_capacity = HISTORY;
    args.history_lengths = w->at->history_lengths, args.append_history = 1;
    QUEUE(w, SAMPLE, tks_sample, args);
}

static void forward(const engine *e, pass input, size_t *workspace_bytes) {
    const model *net = e->net;
    const walk w = {e, &net->shape, tks_buffer_address(e->state), input, workspace_bytes};
    if (net->shape.window) advance(&w, true);
    advance(&w, false);
    embed(&w);
    const float *post_norm = NULL; /* of the block before */
    for (int i = 0; i < net->shape.layers; i++) {
        const layer *own = &net->layers[i];
        project(&w, own, post_norm);
        rotate(&w, i);
        attend(&w, i);
        end_block(&w, OUTPUT, &own->output, e->attended, own->post_attention_norm);
        feed_forward(&w, own);
        post_norm = own->post_ffn_norm;
    }
    const tks_type type = input_type(&w, (const matrix *const[]){&net->logits}, 1);
    normalize(&w, post_norm, net->final_norm, type);
    const tks_matvec_args args =
        product(&w, &net->logits, e->normed, type, tks_buffer_address(e->logits));
    QUEUE(&w, LOGITS, tks_matvec, args);
    sample(&w);
}

void engine_run(const engine *self, pass input) { forward(self, input, NULL); }

tks_graph *engine_record(const engine *self, unsigned operations) {
    tks_graph *graph;
    must(tks_graph_begin(&self->on->exec));
    engine_run(self, (pass){self->with.sequences, 1, false, operations});
    must(tks_graph_end(&self->on->exec, &graph));
    return graph;
}

size_t cache_slot_bytes(const config *shape, const settings *with) {
    size_t bytes;
    if (tks_row_bytes(with->cache_type, shape->head_dim, &bytes))
        die("the cache's heads: %s", tks_last_error());
    return bytes * (size_t)shape->kv_heads;
}

size_t cache_side_bytes(const config *shape, const settings *with, int index) {
    return (size_t)(with->sequences * slots_of(shape, with, shape->is_local[index])) *
           cache_slot_bytes(shape, with);
}

double cache_bytes(const config *shape, const settings *with) {
    double bytes = 0;
    for (int i = 0; i < shape->layers; i++) bytes += 2 * (double)cache_side_bytes(shape, with, i);
    return bytes;
}

/* Each sequence has one page. */
static void create_cache(engine *self, int index) {
    const config *shape = &self->net->shape;
    const size_t side_bytes = cache_side_bytes(shape, &self->with, index);
    tks_kv_cache *cache = &self->caches[index];
    self->cache_memory[index] = machine_buffer(self->on, 2 * side_bytes, "the cache");
    tks_kv_cache_init(cache, sizeof *cache);
    cache->keys = tks_buffer_address(self->cache_memory[index]);
    cache->values = (char *)cache->keys + side_bytes;
    cache->type = self->with.cache_type, cache->pages = self->with.sequences;
    cache->page_slots = slots_of(shape, &self->with, shape->is_local[index]);
    cache->kv_heads = shape->kv_heads, cache->key_dim = cache->value_dim = shape->head_dim;
}

static tks_buffer *create_rows(machine *on, int64_t width) {
    return machine_buffer(on, MAX_ROWS * (size_t)width * sizeof(float), "the activations");
}

engine *engine_create(machine *on, const model *net, settings with) {
    const config *shape = &net->shape;
    engine *self = host_memory(1, sizeof *self);
    self->on = on, self->net = net, self->with = with;
    for (int i = 0; i < shape->layers; i++) create_cache(self, i);
    self->logits = create_rows(on, shape->vocab);
    self->hidden = tks_buffer_address(create_rows(on, shape->width));
    self->normed = tks_buffer_address(create_rows(on, shape->width));
    self->branch = tks_buffer_address(create_rows(on, shape->width));
    self->qkv = tks_buffer_address(create_rows(on, qkv_width(shape)));
    self->attended = tks_buffer_address(create_rows(on, shape->heads * shape->head_dim));
    self->gated = tks_buffer_address(create_rows(on, shape->ff_width));
    self->router_logits = tks_buffer_address(create_rows(on, shape->experts));

    state start = {0};
    for (int i = 0; i < MAX_SEQUENCES; i++) start.seeds[i] = with.seed + (uint64_t)i;
    self->state = machine_buffer(on, sizeof start, "the state");
    must(tks_buffer_write(&on->exec, self->state, 0, &start, sizeof start));

    /* The workspace for the largest pass covers every smaller one. */
    size_t bytes = 0;
    forward(self, (pass){MAX_ROWS, MAX_ROWS, true, WHOLE_STEP}, &bytes);
    on->exec.workspace = tks_buffer_address(machine_buffer(on, bytes, "the workspace"));
    on->exec.workspace_bytes = bytes;
    return self;
}
