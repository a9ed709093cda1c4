#include "base/arith.h"
#include "codec/gpu/decoder.h"
#include "codec/gpu/kernels.h"

/* Pieces cost half as much again, so a stream is cut only if one block would take too long. */
#define LONG_STREAM (2 * HR_MIB)
#define LONG_URGENT_STREAM (256 * HR_KIB)

HR_EMBED_KERNELS(snappy_image);

enum {
    DECODE,
    MAP,
    JOIN,
    MEASURE,
    PLACE,
    DECODE_PIECES,
    KERNEL_COUNT
};

static const struct hr_module module = {snappy_image,
                                        {[DECODE] = "hr_decode_snappy",
                                         [MAP] = "hr_map_snappy",
                                         [JOIN] = "hr_join_snappy",
                                         [MEASURE] = "hr_measure_snappy",
                                         [PLACE] = "hr_place_snappy",
                                         [DECODE_PIECES] = "hr_decode_snappy_pieces"}};

/* 0 for a stream that is decoded whole. */
static uint32_t count_windows(const struct hr_coded *stream)
{
    bool is_long = stream->decoded_size >= (stream->is_urgent ? LONG_URGENT_STREAM : LONG_STREAM);
    return is_long ? (uint32_t)hr_divide_up(stream->size, HR_TOKEN_WINDOW) : 0;
}

static uint64_t scratch_size(const struct hr_coded *stream)
{
    return count_windows(stream) * sizeof(struct hr_snappy_window);
}

static int launch_long(const struct hr_kernels *kernels, const struct hr_snappy_job *job,
                       CUstream stream)
{
    uint32_t windows = job->window_sums[job->count];
    const uint32_t blocks[KERNEL_COUNT] = {[MAP] = windows,
                                           [JOIN] = job->count,
                                           [MEASURE] = windows,
                                           [PLACE] = job->count,
                                           [DECODE_PIECES] = job->piece_sums[job->count]};
    int rc = 0;
    for (int kernel = MAP; rc == 0 && job->count > 0 && kernel < KERNEL_COUNT; kernel++) {
        rc = hr_launch(kernels->functions[kernel], blocks[kernel], HR_DECODE_THREADS, job, stream);
    }
    return rc;
}

static int launch(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                  CUstream stream)
{
    struct hr_snappy_job job = {.table = batch->table, .windows = batch->scratch};
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < batch->count; i++) {
        const struct hr_coded *coded = &batch->streams[i];
        uint32_t windows = count_windows(coded);
        if (windows > 0) {
            job.streams[job.count] = i;
            job.window_sums[job.count + 1] = job.window_sums[job.count] + windows;
            job.piece_sums[job.count + 1] =
                job.piece_sums[job.count] +
                (uint32_t)hr_divide_up(coded->decoded_size, HR_SNAPPY_PIECE);
            job.count++;
        }
        if (job.count == HR_SNAPPY_LONG_STREAMS || i + 1 == batch->count) {
            rc = launch_long(kernels, &job, stream);
            job.count = 0;
        }
    }
    return rc < 0 ? rc : hr_launch_for_each_stream(kernels, batch, stream);
}

const struct hr_gpu_decoder hr_gpu_snappy = {&module, scratch_size, .launch = launch};
