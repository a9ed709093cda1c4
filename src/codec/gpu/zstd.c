#include "base/arith.h"
#include "codec/gpu/decoder.h"
#include "codec/gpu/kernels.h"

HR_EMBED_KERNELS(zstd_image);

enum {
    SURVEY,
    RESET,
    PLAN,
    STATES,
    LITERALS,
    MEASURE,
    PLACE,
    WRITE_CELLS,
    SETTLE_CELLS,
    WRITE,
    KERNEL_COUNT
};

static const struct hr_module module = {zstd_image,
                                        {[SURVEY] = "hr_survey_zstd",
                                         [RESET] = "hr_reset_zstd",
                                         [PLAN] = "hr_plan_zstd",
                                         [STATES] = "hr_follow_zstd_states",
                                         [LITERALS] = "hr_decode_zstd_literals",
                                         [MEASURE] = "hr_measure_zstd",
                                         [PLACE] = "hr_place_zstd",
                                         [WRITE_CELLS] = "hr_write_zstd_cells",
                                         [SETTLE_CELLS] = "hr_settle_zstd_cells",
                                         [WRITE] = "hr_write_zstd"}};

static uint32_t count_slices(uint32_t decoded_size)
{
    return decoded_size > HR_ZSTD_SLICE ? (uint32_t)hr_divide_up(decoded_size, HR_ZSTD_SLICE) : 0;
}

static uint64_t most_blocks_of(const struct hr_coded *stream)
{
    return stream->block_count > 0 ? stream->block_count
                                   : HR_ZSTD_BLOCK_LIMIT(stream->decoded_size);
}

/* The pool has a word for each sequence, which gives three bytes or more, and the literals. */
static uint64_t scratch_size(const struct hr_coded *stream)
{
    uint64_t blocks = most_blocks_of(stream);
    uint64_t pool_words = stream->block_count > 0 ? stream->pool_words
                                                  : hr_divide_up(stream->decoded_size, 3) + blocks;
    pool_words += count_slices(stream->decoded_size) > 0 ? HR_ZSTD_SLICE_CELLS : 0;
    return (blocks * sizeof(struct hr_zstd_block)) + ((1 + pool_words) * sizeof(uint32_t));
}

/* The kernels for Zstd blocks loop if there are more of those than was thought likely. */
static int launch_steps(const struct hr_kernels *kernels, const struct hr_zstd_job *job,
                        uint64_t likely_blocks, int first, int last, CUstream stream)
{
    uint64_t planners = hr_divide_up(job->count, HR_ZSTD_PLAN_THREADS);
    const struct {
        uint64_t blocks;
        unsigned threads;
    } shapes[KERNEL_COUNT] = {
        [SURVEY] = {planners, HR_ZSTD_PLAN_THREADS},
        [RESET] = {1, HR_ZSTD_PLAN_THREADS},
        [PLAN] = {planners, HR_ZSTD_PLAN_THREADS},
        [STATES] = {hr_divide_up(likely_blocks, HR_ZSTD_CHAINS), HR_ZSTD_CHAIN_THREADS},
        [LITERALS] = {likely_blocks, HR_ZSTD_LITERAL_THREADS},
        [MEASURE] = {likely_blocks, HR_DECODE_THREADS},
        [PLACE] = {planners, HR_ZSTD_PLAN_THREADS},
        [WRITE_CELLS] = {likely_blocks, HR_DECODE_THREADS},
        [SETTLE_CELLS] = {likely_blocks * HR_ZSTD_SETTLERS, HR_DECODE_THREADS},
        [WRITE] = {job->count, HR_DECODE_THREADS}};
    int rc = 0;
    for (int i = first; rc == 0 && i <= last; i++) {
        rc = hr_launch(kernels->functions[i], shapes[i].blocks, shapes[i].threads, job, stream);
    }
    return rc;
}

static int launch(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                  CUstream stream)
{
    uint64_t most_blocks = 0;
    uint64_t likely_blocks = 0;
    uint64_t slices = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        uint32_t decoded_size = batch->streams[i].decoded_size;
        uint32_t known_blocks = batch->streams[i].block_count;
        most_blocks += most_blocks_of(&batch->streams[i]);
        likely_blocks +=
            known_blocks > 0 ? known_blocks : 1 + (decoded_size / (HR_ZSTD_MAX_BLOCK / 2));
        slices = hr_max(slices, count_slices(decoded_size));
    }
    struct hr_zstd_job job = {.table = batch->table,
                              .totals = batch->scratch,
                              .first_blocks = batch->scratch + HR_BATCH_SCRATCH,
                              .count = batch->count};
    job.blocks = job.first_blocks + (batch->count * sizeof(uint32_t));
    job.pool = job.blocks + (most_blocks * sizeof(struct hr_zstd_block));
    int rc =
        launch_steps(kernels, &job, likely_blocks, RESET, slices > 0 ? PLACE : LITERALS, stream);
    for (; rc == 0 && job.slice < slices; job.slice++) {
        rc = launch_steps(kernels, &job, likely_blocks, WRITE_CELLS, SETTLE_CELLS, stream);
    }
    return rc < 0 ? rc : launch_steps(kernels, &job, likely_blocks, WRITE, WRITE, stream);
}

static int survey(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                  CUstream stream)
{
    struct hr_zstd_job job = {.table = batch->table, .count = batch->count};
    return launch_steps(kernels, &job, 0, SURVEY, SURVEY, stream);
}

const struct hr_gpu_decoder hr_gpu_zstd = {&module, scratch_size, launch, survey};
