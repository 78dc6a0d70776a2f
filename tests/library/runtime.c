/* The helpers for memory, streams and graphs. */
#include "testing.h"

static void buffers(void) {
    tks_buffer *buffer, *empty;
    must(tks_buffer_create(on.device, 8, &buffer));
    must(tks_buffer_create(on.device, 0, &empty));
    EXPECT((uintptr_t)tks_buffer_address(buffer) % 256 == 0 && tks_buffer_address(NULL) == NULL);
    char text[8] = "unread.";
    EXPECT(tks_buffer_write(&on.exec, buffer, 1, "abc", 3) == TKS_OK);
    EXPECT(tks_buffer_copy(&on.exec, buffer, 5, buffer, 2, 2) == TKS_OK);
    EXPECT(tks_buffer_read(&on.exec, buffer, 0, text, 8) == TKS_OK);
    EXPECT(memcmp(text, "\0abc\0bc", 8) == 0);
    EXPECT(tks_buffer_read(&on.exec, empty, 0, NULL, 0) == TKS_OK);

    const tks_status invalid = TKS_INVALID_ARGUMENT;
    EXPECT_ERROR(tks_buffer_write(&on.exec, buffer, 6, "abc", 3), invalid, "3 bytes at offset 6");
    EXPECT_ERROR(tks_buffer_read(&on.exec, buffer, SIZE_MAX, text, 2), invalid, "pass the end");
    EXPECT_ERROR(tks_buffer_read(&on.exec, buffer, 2, text, SIZE_MAX), invalid, "pass the end");
    EXPECT_ERROR(tks_buffer_read(&on.exec, buffer, 0, NULL, 1), invalid, "host is null");
    EXPECT_ERROR(tks_buffer_read(&on.exec, NULL, 0, text, 1), invalid, "buffer is null");
    EXPECT_ERROR(tks_buffer_copy(&on.exec, buffer, 1, buffer, 0, 2), invalid, "overlap");
    EXPECT_ERROR(tks_buffer_copy(&on.exec, empty, 0, buffer, 0, 1), invalid, "the end of to");
    EXPECT_ERROR(tks_buffer_create(NULL, 1, &empty), invalid, "device is null");
    target other = target_open("cpu", 1);
    EXPECT_ERROR(tks_buffer_read(&other.exec, buffer, 0, text, 1), invalid, "on another device");
    target_close(&other);

    tks_buffer *too_large = NULL;
    EXPECT_ERROR(tks_buffer_create(on.device, (size_t)1 << 50, &too_large), TKS_DEVICE_FAILURE,
                 "memory");
    /* None of those failures wrote anything, or left the device unusable. */
    EXPECT(!too_large && tks_buffer_read(&on.exec, buffer, 0, text, 8) == TKS_OK);
    EXPECT(memcmp(text, "\0abc\0bc", 8) == 0);
    tks_buffer_destroy(buffer);
    tks_buffer_destroy(empty);
    tks_buffer_destroy(NULL);
}

static void floor_copies(int64_t vectors) {
    const size_t bytes = (size_t)vectors * 16;
    float *values = random_logits(4 * vectors, 5), *copied = must_allocate(bytes + 16, 1);
    tks_floor_args args;
    tks_floor_init(&args, sizeof args);
    args.input = device_copy(values, bytes);
    args.bytes = (int64_t)bytes;
    EXPECT(tks_floor(&on.exec, &args) == TKS_OK);
    args.output = device_zeros(bytes + 16);
    EXPECT(tks_floor(&on.exec, &args) == TKS_OK);
    device_read(copied, args.output, bytes + 16);
    EXPECT(memcmp((const void *)copied, (const void *)values, bytes) == 0);
    EXPECT(copied[4 * vectors] == 0);
    free(values);
    free(copied);
    release_memory();
}

static void graphs(void) {
    tks_graph *graph = NULL;
    tks_exec on_default_stream = on.exec;
    on_default_stream.stream = NULL;
    EXPECT_ERROR(tks_graph_begin(&on_default_stream), TKS_INVALID_ARGUMENT, "exec.stream is null");

    float *row = device_zeros(2 * sizeof *row);
    const tks_softmax_args args = softmax_args(row, row, TKS_F32, 1, 2);
    RUN(softmax, &args);
    device_write(row, (const float[]){0, 1}, 2 * sizeof *row);
    must(tks_graph_begin(&on.exec));
    must(tks_softmax(&on.exec, &args));
    must(tks_graph_end(&on.exec, &graph));
    EXPECT(device_value(row, 1, TKS_F32) == 1); /* recorded, not run */
    EXPECT(tks_graph_launch(&on.exec, graph) == TKS_OK);
    EXPECT_NEAR(device_value(row, 1, TKS_F32), 0.731059);
    double seconds = -1;
    EXPECT(tks_graph_time(&on.exec, graph, &seconds) == TKS_OK && seconds >= 0);
    EXPECT_NEAR(device_value(row, 1, TKS_F32), 0.613516);
    tks_graph_destroy(graph);
}

/* A graph keeps its calls' order and arguments, and outlasts the stream that recorded it. */
static void graphs_of_copies(void) {
    tks_buffer *buffer;
    tks_graph *graph;
    tks_exec recorder = on.exec;
    must(tks_buffer_create(on.device, 4, &buffer));
    must(tks_stream_create(on.device, &recorder.stream));
    must(tks_graph_begin(&recorder));
    for (size_t i = 0; i < 3; i++) must(tks_buffer_copy(&recorder, buffer, i, buffer, i + 1, 1));
    must(tks_graph_end(&recorder, &graph));
    tks_stream_destroy(on.device, recorder.stream);
    char text[4];
    must(tks_buffer_write(&on.exec, buffer, 0, "abcd", 4));
    for (int i = 0; i < 2; i++) must(tks_graph_launch(&on.exec, graph));
    must(tks_buffer_read(&on.exec, buffer, 0, text, 4));
    EXPECT(memcmp(text, "cddd", 4) == 0);
    tks_graph_destroy(graph);
    tks_buffer_destroy(buffer);
}

/* CUDA's driver refuses the same calls, in its own words. */
static void what_cannot_be_recorded(void) {
    const tks_status invalid = TKS_INVALID_ARGUMENT;
    tks_buffer *buffer;
    tks_graph *graph = NULL;
    tks_weights *weights;
    tks_weights_args source;
    tks_weights_init(&source, sizeof source);
    source.blocks = &(float){1}, source.rows = source.width = 1;
    must(tks_buffer_create(on.device, 1, &buffer));
    EXPECT_ERROR(tks_graph_end(&on.exec, &graph), invalid, "is not recording");
    must(tks_graph_begin(&on.exec));
    EXPECT_ERROR(tks_graph_begin(&on.exec), invalid, "is recording");
    EXPECT_ERROR(tks_synchronize(&on.exec), invalid, "is recording");
    EXPECT_ERROR(tks_buffer_write(&on.exec, buffer, 0, "a", 1), invalid, "is recording");
    EXPECT_ERROR(tks_weights_create(&on.exec, &source, &weights), invalid, "is recording");
    must(tks_graph_end(&on.exec, &graph));
    must(tks_graph_launch(&on.exec, graph));
    char byte = 'b';
    must(tks_buffer_read(&on.exec, buffer, 0, &byte, 1));
    EXPECT(byte == 0);
    tks_graph_destroy(graph);
    tks_buffer_destroy(buffer);
}

bool test_runtime(void) {
    buffers();
    for (int64_t vectors = 1; vectors < 1 << 21; vectors = 5 * vectors + 2) floor_copies(vectors);
    graphs();
    graphs_of_copies();
    if (on.info.backend != TKS_BACKEND_CUDA) what_cannot_be_recorded();
    EXPECT_ERROR(tks_graph_launch(&on.exec, NULL), TKS_INVALID_ARGUMENT, "graph is null");
    tks_graph_destroy(NULL);
    return true;
}
