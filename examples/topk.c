/* The three likeliest tokens in each of two rows of logits, on any device.
 *
 *     cc topk.c $(pkg-config --cflags --libs tokstep) -o topk
 *     ./topk          or: ./topk cuda
 */
#include <stdio.h>
#include <stdlib.h>

#include <tokstep/tokstep.h>

enum { ROWS = 2, VOCAB = 6, K = 3 };

static void must(tks_status status) {
    if (status == TKS_OK) return;
    fprintf(stderr, "%s: %s\n", tks_status_name(status), tks_last_error());
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    const float host_logits[ROWS][VOCAB] = {{1, 4, 2, 0, 3, -1}, {5, 5, 0, 0, 0, 6}};
    int32_t host_indices[ROWS][K];
    float host_probs[ROWS][K];

    /* Once. An engine would bring its own device pointers and stream instead of these buffers. */
    tks_device *device;
    must(tks_device_open(argc > 1 ? argv[1] : "cpu", NULL, &device));
    tks_buffer *logits, *indices, *probs, *workspace;
    must(tks_buffer_create(device, sizeof host_logits, &logits));
    must(tks_buffer_create(device, sizeof host_indices, &indices));
    must(tks_buffer_create(device, sizeof host_probs, &probs));

    tks_topk_args args;
    tks_topk_init(&args, sizeof args);
    args.rows = ROWS;
    args.vocab = VOCAB;
    args.k = K;
    args.logits = tks_buffer_address(logits);
    args.indices = tks_buffer_address(indices);
    args.probs = tks_buffer_address(probs);

    tks_exec exec;
    tks_exec_init(&exec, sizeof exec);
    exec.device = device;
    must(tks_topk_workspace(device, &args, &exec.workspace_bytes));
    must(tks_buffer_create(device, exec.workspace_bytes, &workspace)); /* zeroed, as it must be */
    exec.workspace = tks_buffer_address(workspace);

    /* For every token. */
    must(tks_buffer_write(&exec, logits, 0, host_logits, sizeof host_logits));
    must(tks_topk(&exec, &args));
    must(tks_buffer_read(&exec, indices, 0, host_indices, sizeof host_indices));
    must(tks_buffer_read(&exec, probs, 0, host_probs, sizeof host_probs));

    for (int row = 0; row < ROWS; row++) {
        printf("row %d:", row);
        for (int i = 0; i < K; i++) printf("  %d (%.3f)", host_indices[row][i], host_probs[row][i]);
        printf("\n");
    }

    tks_buffer_destroy(workspace);
    tks_buffer_destroy(probs);
    tks_buffer_destroy(indices);
    tks_buffer_destroy(logits);
    tks_device_close(device);
    return EXIT_SUCCESS;
}
