/* One token through a mixture-of-experts block like Qwen3.5-MoE's, on small random weights:
 *
 *     y = x + the k routed experts' weighted sum + sigmoid(shared gate * x) * shared expert(x)
 *
 * Nothing returns to the host between the calls, so one graph could capture them all.
 *
 *     cc experts.c $(pkg-config --cflags --libs tokstep) -o experts
 *     ./experts          or: ./experts cuda
 */
#include <stdio.h>
#include <stdlib.h>

#include <tokstep/tokstep.h>

enum { WIDTH = 64, EXPERT_WIDTH = 32, EXPERTS = 16, K = 4, SHOWN = 4 };

typedef struct block {
    tks_weights *router, *gate, *up, *down;
    tks_weights *shared_router, *shared_gate, *shared_up, *shared_down;
} block;

/* All that a token needs on the device. */
typedef struct token {
    float x[WIDTH], y[WIDTH];
    float logits[EXPERTS], weights[K];
    int32_t indices[K];
    float shared_logit, shared_hidden[EXPERT_WIDTH], shared[WIDTH];
} token;

static void must(tks_status status) {
    if (status == TKS_OK) return;
    fprintf(stderr, "%s: %s\n", tks_status_name(status), tks_last_error());
    exit(EXIT_FAILURE);
}

/* From -1 to 1, by Park and Miller's generator. */
static float random_value(void) {
    static int64_t state = 1;
    state = state * 48271 % INT32_MAX;
    return (float)(state % 255 - 127) / 128;
}

/* A model's would come from tks_gguf_find_tensor, quantized: see matvec.c. */
static tks_weights *random_weights(const tks_exec *exec, int experts, int rows, int width) {
    static float values[EXPERTS * EXPERT_WIDTH * WIDTH];
    for (int i = 0; i < experts * rows * width; i++) values[i] = random_value() / 2;
    tks_weights_args args;
    tks_weights_init(&args, sizeof args);
    args.blocks = values;
    args.experts = experts, args.rows = rows, args.width = width;
    tks_weights *weights;
    must(tks_weights_create(exec, &args, &weights));
    return weights;
}

/* A size can be asked before any weights exist. One workspace serves every operation. */
static size_t workspace_bytes(const tks_device *device) {
    tks_matvec_args product;
    tks_matvec_init(&product, sizeof product);
    product.width = WIDTH;
    tks_experts_args layer;
    tks_experts_init(&layer, sizeof layer);
    layer.width = WIDTH, layer.expert_width = EXPERT_WIDTH, layer.k = K;
    size_t for_products, for_layer;
    must(tks_matvec_workspace(device, &product, &for_products));
    must(tks_experts_workspace(device, &layer, &for_layer));
    return for_products > for_layer ? for_products : for_layer;
}

static void multiply(const tks_exec *exec, const tks_weights *weights, const tks_weights *gate,
                     const void *x, void *y) {
    tks_matvec_args args;
    tks_matvec_init(&args, sizeof args);
    args.weights = weights, args.gate = gate;
    args.x = x, args.y = y;
    must(tks_matvec(exec, &args));
}

static void run(const tks_exec *exec, const block *model, token *on_device) {
    multiply(exec, model->router, NULL, on_device->x, on_device->logits);
    tks_route_args route; /* by default a softmax, renormalized over the chosen */
    tks_route_init(&route, sizeof route);
    route.logits = on_device->logits, route.experts = EXPERTS, route.k = K;
    route.indices = on_device->indices, route.weights = on_device->weights;
    must(tks_route(exec, &route));

    multiply(exec, model->shared_router, NULL, on_device->x, &on_device->shared_logit);
    multiply(exec, model->shared_up, model->shared_gate, on_device->x, on_device->shared_hidden);
    multiply(exec, model->shared_down, NULL, on_device->shared_hidden, on_device->shared);

    tks_experts_args layer;
    tks_experts_init(&layer, sizeof layer);
    layer.gate = model->gate, layer.up = model->up, layer.down = model->down;
    layer.indices = route.indices, layer.weights = route.weights, layer.k = K;
    layer.shared = on_device->shared, layer.shared_gate = &on_device->shared_logit;
    layer.x = layer.residual = on_device->x;
    layer.y = on_device->y;
    must(tks_experts(exec, &layer));
}

int main(int argc, char **argv) {
    /* Once. */
    tks_device *device;
    must(tks_device_open(argc > 1 ? argv[1] : "cpu", NULL, &device));
    tks_exec exec;
    tks_exec_init(&exec, sizeof exec);
    exec.device = device;
    exec.workspace_bytes = workspace_bytes(device);
    tks_buffer *workspace, *memory;
    must(tks_buffer_create(device, exec.workspace_bytes, &workspace));
    must(tks_buffer_create(device, sizeof(token), &memory));
    exec.workspace = tks_buffer_address(workspace);

    block model;
    model.router = random_weights(&exec, 1, EXPERTS, WIDTH);
    model.gate = random_weights(&exec, EXPERTS, EXPERT_WIDTH, WIDTH);
    model.up = random_weights(&exec, EXPERTS, EXPERT_WIDTH, WIDTH);
    model.down = random_weights(&exec, EXPERTS, WIDTH, EXPERT_WIDTH);
    model.shared_router = random_weights(&exec, 1, 1, WIDTH);
    model.shared_gate = random_weights(&exec, 1, EXPERT_WIDTH, WIDTH);
    model.shared_up = random_weights(&exec, 1, EXPERT_WIDTH, WIDTH);
    model.shared_down = random_weights(&exec, 1, WIDTH, EXPERT_WIDTH);

    /* For every token. */
    token host = {0};
    for (int i = 0; i < WIDTH; i++) host.x[i] = random_value();
    must(tks_buffer_write(&exec, memory, 0, &host, sizeof host));
    run(&exec, &model, tks_buffer_address(memory));
    must(tks_buffer_read(&exec, memory, 0, &host, sizeof host));

    printf("experts:");
    for (int i = 0; i < K; i++) printf("  %d (%.3f)", host.indices[i], host.weights[i]);
    printf("\ny:");
    for (int i = 0; i < SHOWN; i++) printf(" %.3f", host.y[i]);
    printf(" ...\n");

    tks_weights *all[] = {model.router,    model.gate,          model.up,
                          model.down,      model.shared_router, model.shared_gate,
                          model.shared_up, model.shared_down};
    for (size_t i = 0; i < sizeof all / sizeof(tks_weights *); i++) tks_weights_destroy(all[i]);
    tks_buffer_destroy(memory);
    tks_buffer_destroy(workspace);
    tks_device_close(device);
    return EXIT_SUCCESS;
}
