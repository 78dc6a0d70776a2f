/* tokstep softmax: the softmax of each row of a file. It runs in f32 whatever the file holds, since
 * .npy has no bf16 and most of a vocabulary's probabilities are below f16's range. */
#include "files/job.h"
#include "files/long_row.h"
#include "files/mirror.h"
#include "files/print.h"

static const char usage[] = "Usage: tokstep softmax [FILE] [OPTIONS]\n\n"
                            "Prints the softmax of each row. A .npy output is f32, in the input's "
                            "shape.\n\n" FILE_JOB_SOFTMAX_USAGE FILE_JOB_USAGE;

static void softmax_in_place(file_job *job, const mirror *values, int64_t rows, int64_t width) {
    tks_softmax_args args;
    tks_softmax_init(&args, sizeof args);
    args.input = args.output = values->device;
    args.rows = rows;
    args.width = width;
    args.temperature = job->temperature;
    args.log = job->log;
    size_t bytes;
    must(tks_softmax_workspace(job->on.device, &args, &bytes));
    target_reserve_workspace(&job->on, bytes);
    mirror_upload(values, rows * width);
    must(tks_softmax(&job->on.exec, &args));
    mirror_download(values, rows * width);
}

static void run_batches(file_job *job) {
    const int64_t capacity = input_batch_rows(&job->input, &job->on), width = job->input.info.width;
    mirror values = mirror_create(&job->on, capacity * width, sizeof(float));
    const float *probs = values.host;
    for (int64_t rows; (rows = file_job_read_rows(job, values.host, TKS_F32, capacity)) > 0;) {
        softmax_in_place(job, &values, rows, width);
        if (job->output)
            npy_output_write(job->output, probs, (size_t)(rows * width) * sizeof *probs);
        for (int64_t row = 0; row < rows; row++, job->rows_done++)
            if (!job->output)
                print_result(job, &(row_result){.probs = probs + row * width, .count = width});
    }
    mirror_destroy(&values);
}

static void run_long_rows(file_job *job) {
    input_must(&job->input, tks_tensor_keep(job->input.tensor));
    mirror values = mirror_create(&job->on, INPUT_MAX_ELEMENTS, sizeof(float));
    for (; job->rows_done < job->input.info.rows; job->rows_done++) {
        long_row row;
        long_row_measure(job, &values, &row);
        row_result part = {.probs = values.host};
        for (int piece = 0; piece < row.pieces; piece++, part.first += part.count) {
            part.count = file_job_read(job, values.host, TKS_F32, row.lengths[piece]);
            part.continues = piece + 1 < row.pieces;
            softmax_in_place(job, &values, 1, part.count);
            long_row_scale(&row, piece, job->log, values.host);
            if (job->output)
                npy_output_write(job->output, part.probs, (size_t)part.count * sizeof(float));
            else
                print_result(job, &part);
        }
    }
    mirror_destroy(&values);
}

int command_softmax(int argc, char **argv) {
    file_job job = file_job_defaults();
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        if (!file_job_softmax_option(&job, &args)) file_job_argument(&job, &args);

    file_job_open(&job);
    input_check_width(&job.input, "softmax", TKS_SOFTMAX_MAX_WIDTH);
    const char dtype[] = {'\'', TKS_NPY_HOST_ORDER, 'f', '4', '\'', '\0'};
    file_job_start(&job, OPERATION_LIST("softmax", "topk"), dtype, false);
    if (job.input.info.width <= INPUT_MAX_ELEMENTS)
        run_batches(&job);
    else
        run_long_rows(&job);
    return file_job_finish(&job);
}
