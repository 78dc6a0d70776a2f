/* The expert layer for `check` and `bench`: its arrays, and how to call it. */
#include "check/experts.h"

#include <stdlib.h>
#include <string.h>

#include "check/activations.h"

static const experts_options *options_of(const problem *posed) {
    return &((const layer *)posed->own)->options;
}

static tks_type x_type_of(const experts_options *options) {
    return options->is_quantized_ahead ? TKS_Q8_0 : options->x_type;
}

/* The gated product or the last, for one slot. */
static tks_matvec_args product_for(const problem *posed, const binding *where, int stack) {
    const experts_options *options = options_of(posed);
    tks_matvec_args args;
    tks_matvec_init(&args, sizeof args);
    args.weights = where->weights[stack];
    args.activation = options->activation;
    if (stack == EXPERTS_DOWN) return args;
    args.gate = where->weights[EXPERTS_GATE];
    args.gate_function = options->gate_function;
    args.x_type = x_type_of(options);
    return args;
}

/* One slot's hidden values and all slots' outputs, which lie at the end of the workspace. */
static size_t between_bytes(const problem *posed, int64_t tokens) {
    const experts_options *options = options_of(posed);
    return (size_t)(options->expert_width + tokens * options->sum.k * options->sum.width) *
           sizeof(float);
}

static tks_status composition_workspace(const tks_device *device, const problem *posed,
                                        const binding *where, size_t *bytes) {
    const bool is_up_wider = posed->width > options_of(posed)->expert_width;
    const tks_matvec_args wider =
        product_for(posed, where, is_up_wider ? EXPERTS_UP : EXPERTS_DOWN);
    size_t own = 0;
    const tks_status status = tks_matvec_workspace(device, &wider, &own);
    *bytes =
        TKS_WORKSPACE_HEADER_BYTES + (own + 255) / 256 * 256 + between_bytes(posed, where->rows);
    return status;
}

static tks_status compose(const tks_exec *exec, const problem *posed, const binding *where) {
    const mixture *sum = &options_of(posed)->sum;
    tks_exec inner = *exec;
    inner.workspace_bytes -= between_bytes(posed, where->rows);
    float *hidden = (void *)((char *)exec->workspace + inner.workspace_bytes);
    float *outputs = hidden + options_of(posed)->expert_width;
    tks_matvec_args up = product_for(posed, where, EXPERTS_UP);
    tks_matvec_args down = product_for(posed, where, EXPERTS_DOWN);
    down.x = up.y = hidden;
    for (int64_t i = 0; i < where->rows * sum->k; i++) {
        const int64_t token = i / sum->k;
        down.expert = up.expert = mixture_expert(posed, sum, where->first_key + token, i % sum->k);
        if (up.expert < 0) continue;
        up.x = (const char *)where->addresses[EXPERTS_X] +
               (size_t)token * array_row_bytes(&posed->arrays[EXPERTS_X]);
        down.y = outputs + i * sum->width;
        tks_status status = tks_matvec(&inner, &up);
        if (status == TKS_OK) status = tks_matvec(&inner, &down);
        if (status != TKS_OK) return status;
    }
    tks_combine_args args = mixture_arguments(sum, where);
    args.outputs = outputs;
    return tks_combine(&inner, &args);
}

static const operation composition = {
    .name = "tks_matvec and tks_combine", .workspace = composition_workspace, .launch = compose};

static void make_output(row_array *array) {
    free(array->rows);
    array->rows = NULL;
    array->is_output = true;
}

problem experts_pose(experts_options options, int64_t tokens, int64_t draws, int kinds,
                     random_state *random) {
    const mixture *sum = &options.sum;
    problem posed = problem_create(&experts_operation, options.x_type, options.width, 0, tokens);
    layer *own = posed.own = must_allocate(1, sizeof *own);
    own->options = options;
    posed.draws = draws;
    posed.arrays[EXPERTS_X].name = "x";
    for (int i = 0; i < EXPERTS_STACKS; i++) {
        matrix *stack = &posed.matrices[i];
        *stack = (matrix){options.types[i], i == EXPERTS_DOWN ? sum->width : options.expert_width,
                          i == EXPERTS_DOWN ? options.expert_width : options.width, sum->experts,
                          .has_planes = options.has_planes[i]};
        matrix_draw(stack, random);
        posed.extra_row_cost += sum->k * stack->rows * (stack->width / 64 + 1);
    }
    if (options.types[EXPERTS_GATE] == options.types[EXPERTS_UP] &&
        options.has_planes[EXPERTS_GATE] == options.has_planes[EXPERTS_UP])
        posed.twin = &composition;
    activations_draw(&posed, kinds, random);
    mixture_supply(&posed, sum, random);
    if (options.is_routed) {
        make_output(&posed.arrays[MIXTURE_INDICES]);
        make_output(&posed.arrays[MIXTURE_WEIGHTS]);
    }
    return posed;
}

static tks_experts_args arguments_for(const problem *posed, const binding *where) {
    const experts_options *options = options_of(posed);
    const tks_combine_args sum = mixture_arguments(&options->sum, where);
    tks_experts_args args;
    tks_experts_init(&args, sizeof args);
    args.gate = where->weights[EXPERTS_GATE];
    args.up = where->weights[EXPERTS_UP];
    args.down = where->weights[EXPERTS_DOWN];
    args.activation = options->activation;
    args.gate_function = options->gate_function;
    args.x = where->addresses[EXPERTS_X];
    args.x_type = x_type_of(options);
    args.x_stride = where->strides[EXPERTS_X];
    args.tokens = sum.tokens, args.k = sum.k, args.first_expert = sum.first_expert;
    args.indices = sum.indices, args.indices_stride = sum.indices_stride;
    args.weights = sum.weights, args.weights_stride = sum.weights_stride;
    args.shared = sum.shared, args.shared_stride = sum.shared_stride;
    args.shared_gate = sum.shared_gate, args.shared_gate_stride = sum.shared_gate_stride;
    args.residual = sum.residual, args.residual_stride = sum.residual_stride;
    args.y = sum.y, args.y_stride = sum.y_stride;
    args.indices_type = sum.indices_type, args.y_type = sum.y_type;
    args.shared_type = sum.shared_type, args.shared_gate_type = sum.shared_gate_type;
    return args;
}

static tks_route_args routing_for(const problem *posed, const binding *where) {
    tks_route_args args;
    tks_route_init(&args, sizeof args);
    args.tokens = where->rows;
    args.experts = options_of(posed)->sum.experts;
    args.k = options_of(posed)->sum.k;
    args.logits = where->addresses[EXPERTS_X];
    args.logits_stride = posed->width;
    args.type = posed->type;
    args.indices = where->addresses[MIXTURE_INDICES];
    args.weights = where->addresses[MIXTURE_WEIGHTS];
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_experts_args args = arguments_for(posed, where);
    tks_status status = tks_experts_workspace(device, &args, bytes);
    if (status != TKS_OK || !options_of(posed)->is_routed) return status;
    const tks_route_args routing = routing_for(posed, where);
    size_t routing_bytes = 0;
    status = tks_route_workspace(device, &routing, &routing_bytes);
    if (routing_bytes > *bytes) *bytes = routing_bytes;
    return status;
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    if (options_of(posed)->is_routed) {
        const tks_route_args routing = routing_for(posed, where);
        const tks_status status = tks_route(exec, &routing);
        if (status != TKS_OK) return status;
    }
    const tks_experts_args args = arguments_for(posed, where);
    return tks_experts(exec, &args);
}

/* Adds the layer's outputs for y to x, in place. The two have one width and one type. */
static tks_status feed_back(const tks_exec *exec, const problem *posed, const binding *where) {
    tks_experts_args args = arguments_for(posed, where);
    args.x = where->addresses[MIXTURE_Y];
    args.residual = args.y = where->addresses[EXPERTS_X];
    return tks_experts(exec, &args);
}

static void describe(const problem *posed, char *text, size_t capacity) {
    const experts_options *options = options_of(posed);
    char stacks[EXPERTS_STACKS][96];
    for (int i = 0; i < EXPERTS_STACKS; i++)
        matrix_describe(&posed->matrices[i], stacks[i], sizeof stacks[i]);
    snprintf(text, capacity, "gate %s; up %s; down %s; %s path, %s%s, x %s", stacks[EXPERTS_GATE],
             stacks[EXPERTS_UP], stacks[EXPERTS_DOWN],
             options->activation == TKS_ACTIVATION_FLOAT ? "float" : "q8_0",
             options->gate_function == TKS_GATE_SILU ? "SiLU" : "GELU",
             options->is_routed ? ", after tks_route" : "", tks_type_name(x_type_of(options)));
    const size_t used = strlen(text);
    mixture_describe(posed, &options->sum, text + used, capacity - used);
}

const operation experts_operation = {.name = "experts",
                                     .plan = experts_plan,
                                     .pose = experts_pose_planned,
                                     .workspace = workspace,
                                     .launch = launch,
                                     .feed_back = feed_back,
                                     .judge = experts_judge,
                                     .solve = experts_solve,
                                     .describe = describe,
                                     .release = experts_release};
