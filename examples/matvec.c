/* Packs one matrix of a GGUF model, and multiplies it by a token's activations, on any device.
 *
 *     cc matvec.c $(pkg-config --cflags --libs tokstep) -o matvec
 *     ./matvec model.gguf blk.0.ffn_up.weight          or, after these two: cuda
 */
#include <stdio.h>
#include <stdlib.h>

#include <tokstep/tokstep.h>

enum { SHOWN = 4 };

static void must(tks_status status) {
    if (status == TKS_OK) return;
    fprintf(stderr, "%s: %s\n", tks_status_name(status), tks_last_error());
    exit(EXIT_FAILURE);
}

/* Packed weights need nothing more of the file. */
static tks_weights *load(const tks_exec *exec, const char *path, const char *name) {
    tks_gguf *model;
    tks_gguf_tensor tensor;
    must(tks_gguf_open(path, &model));
    must(tks_gguf_find_tensor(model, name, &tensor, sizeof tensor));

    tks_weights_args args;
    tks_weights_init(&args, sizeof args);
    args.blocks = tensor.data;
    args.type = tensor.type;
    args.width = tensor.shape[0];
    args.rows = tensor.shape[1];
    args.experts = tensor.shape[2];
    tks_weights *weights;
    must(tks_weights_create(exec, &args, &weights));
    tks_gguf_close(model);
    return weights;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "Usage: %s MODEL.gguf TENSOR [DEVICE]\n", argv[0]);
        return EXIT_FAILURE;
    }

    /* Once. */
    tks_device *device;
    must(tks_device_open(argc > 3 ? argv[3] : "cpu", NULL, &device));
    tks_exec exec;
    tks_exec_init(&exec, sizeof exec);
    exec.device = device;
    tks_weights *weights = load(&exec, argv[1], argv[2]);
    tks_weights_info info;
    must(tks_weights_get_info(weights, &info, sizeof info));

    const size_t x_bytes = (size_t)info.width * sizeof(float);
    tks_buffer *x, *y, *workspace;
    must(tks_buffer_create(device, x_bytes, &x));
    must(tks_buffer_create(device, (size_t)info.rows * sizeof(float), &y));
    tks_matvec_args args;
    tks_matvec_init(&args, sizeof args);
    args.weights = weights;
    args.x = tks_buffer_address(x);
    args.y = tks_buffer_address(y);
    must(tks_matvec_workspace(device, &args, &exec.workspace_bytes));
    must(tks_buffer_create(device, exec.workspace_bytes, &workspace));
    exec.workspace = tks_buffer_address(workspace);

    /* For every token. With activations of 1, each output is its row's sum. */
    float *ones = malloc(x_bytes), first[SHOWN];
    if (!ones) return EXIT_FAILURE;
    for (int64_t i = 0; i < info.width; i++) ones[i] = 1;
    const size_t shown = info.rows < SHOWN ? (size_t)info.rows : SHOWN;
    must(tks_buffer_write(&exec, x, 0, ones, x_bytes));
    must(tks_matvec(&exec, &args));
    must(tks_buffer_read(&exec, y, 0, first, shown * sizeof *first));

    printf("%lld x %lld %s:", (long long)info.rows, (long long)info.width,
           tks_type_name(info.type));
    for (size_t i = 0; i < shown; i++) printf(" %.3g", first[i]);
    printf("\n");

    free(ones);
    tks_buffer_destroy(workspace);
    tks_buffer_destroy(y);
    tks_buffer_destroy(x);
    tks_weights_destroy(weights);
    tks_device_close(device);
    return EXIT_SUCCESS;
}
