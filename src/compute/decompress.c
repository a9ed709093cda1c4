/* Decompresses streams that lie in a queue's memory. */
#include "base/parallel.h"
#include "codec/gpu/decoder.h"
#include "codec/host/decoder.h"
#include "compute/device.h"

#define SCRATCH_ALIGNMENT 256

struct host_job {
    struct hr_decompression decompression;
    const struct hr_compute_device *device;
    struct hr_first_error error;
};

static int decode_from_gpu(hr_codec codec, struct hr_coded *stream)
{
    char *bytes = malloc((size_t)stream->size + stream->decoded_size + 1);
    if (bytes == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_coded local = *stream;
    local.source = (uintptr_t)bytes;
    local.destination = local.source + stream->size;
    int rc = hr_copy(bytes, (void *)stream->source, stream->size);
    rc = rc < 0 ? rc : hr_host_decode(codec, &local);
    if (rc == 0 && local.fault == HR_FAULT_NONE) {
        rc = hr_copy((void *)stream->destination, bytes + stream->size, local.decoded_size);
    }
    stream->fault = local.fault;
    stream->decoded_size = local.decoded_size;
    free(bytes);
    return rc;
}

static bool decode_streams(void *argument, size_t first, size_t end)
{
    struct host_job *job = argument;
    hr_codec codec = job->decompression.codec;
    int rc = hr_outcome_is_stopped(&job->device->call->outcome) ? hr_fail_cancelled() : 0;
    for (size_t i = first; rc == 0 && i < end; i++) {
        struct hr_coded *stream = &job->decompression.streams[i];
        if (stream->fault == HR_FAULT_DECLINED) {
            rc = job->device->context != NULL ? decode_from_gpu(codec, stream)
                                              : hr_host_decode(codec, stream);
        }
    }
    if (rc < 0) {
        hr_first_error_keep(&job->error);
    }
    return rc == 0;
}

int hr_decompress_declined(struct hr_queue *queue, struct hr_decompression decompression)
{
    struct hr_compute_device *device = queue->device;
    struct host_job job = {.decompression = decompression, .device = device};
    int rc = hr_host_decoder_load(decompression.codec);
    if (rc == 0) {
        hr_parallel_for(&(struct hr_loop){decode_streams, &job, decompression.count, 1},
                        &device->jobs, device->threads);
    }
    return rc < 0 ? rc : hr_first_error_status(&job.error);
}

static const struct hr_gpu_decoder *decoder_of(const struct hr_queue *queue, hr_codec codec)
{
    return hr_queue_is_on_gpu(queue) ? hr_gpu_decoder_of(codec) : NULL;
}

uint64_t hr_queue_decompress_size(const struct hr_queue *queue, hr_codec codec,
                                  const struct hr_coded *stream)
{
    const struct hr_gpu_decoder *decoder = decoder_of(queue, codec);
    bool has_scratch = decoder != NULL && decoder->scratch_size != NULL;
    struct hr_coded queued = *stream;
    queued.is_urgent = queue->is_urgent;
    return sizeof queued + (has_scratch ? decoder->scratch_size(&queued) : 0);
}

struct launch {
    int (*queue)(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                 CUstream stream);
    const struct hr_kernels *kernels;
    struct hr_coded_batch batch;
};

static int queue_launch(const void *argument, CUstream stream)
{
    const struct launch *launch = argument;
    return launch->queue(launch->kernels, &launch->batch, stream);
}

/* Uploads the streams' table, runs the kernels and downloads it again. */
static int run_on_table(struct hr_queue *queue, struct hr_decompression job, struct launch launch)
{
    size_t size = job.count * sizeof *job.streams;
    launch.batch.codec = job.codec;
    launch.batch.streams = job.streams;
    launch.batch.count = (uint32_t)job.count;
    int rc = hr_queue_load(queue, hr_gpu_decoder_of(job.codec)->module, &launch.kernels);
    rc = rc != 0 ? rc : hr_queue_upload(queue, job.streams, size, &launch.batch.table);
    rc = rc != 0 ? rc : hr_queue_on_stream(queue, queue_launch, &launch);
    return rc != 0 ? rc : hr_queue_download(queue, job.streams, launch.batch.table, size);
}

int hr_queue_survey(struct hr_queue *queue, hr_codec codec, struct hr_coded *streams, size_t count,
                    bool *is_queued)
{
    const struct hr_gpu_decoder *decoder = decoder_of(queue, codec);
    if (count == 0 || decoder == NULL || decoder->survey == NULL) {
        return 0;
    }
    *is_queued = true;
    return run_on_table(queue, (struct hr_decompression){codec, streams, count},
                        (struct launch){.queue = decoder->survey});
}

static int decompress_on_gpu(struct hr_queue *queue, struct hr_decompression job)
{
    struct launch launch = {.queue = hr_gpu_decoder_of(job.codec)->launch};
    uint64_t scratch_size = SCRATCH_ALIGNMENT + HR_BATCH_SCRATCH;
    for (size_t i = 0; i < job.count; i++) {
        scratch_size +=
            hr_queue_decompress_size(queue, job.codec, &job.streams[i]) - sizeof *job.streams;
    }
    struct hr_decompression *kept = hr_array_add(&queue->decompressions, sizeof *kept);
    if (kept == NULL) {
        return hr_fail_no_memory();
    }
    *kept = job;
    queue->device->call->tally.reasons |= HR_BECAUSE(DECODED_ON_GPU);
    int rc = hr_queue_alloc(queue, scratch_size, &launch.batch.scratch);
    launch.batch.scratch = hr_align_up(launch.batch.scratch, SCRATCH_ALIGNMENT);
    return rc != 0 ? rc : run_on_table(queue, job, launch);
}

static bool suits_kernels(const struct hr_coded *stream)
{
    return stream->size > 0 && hr_max(stream->size, stream->decoded_size) <= HR_MAX_CODED_SIZE;
}

/* The kernels count scratch memory in 32 bits, so one launch has a limit. */
static size_t count_alike(const struct hr_coded *streams, size_t count, bool has_kernels)
{
    uint64_t decoded_size = 0;
    size_t alike = 0;
    for (; alike < count && decoded_size < HR_MAX_CODED_SIZE; alike++) {
        if (has_kernels && suits_kernels(&streams[alike]) != suits_kernels(streams)) {
            break;
        }
        decoded_size += streams[alike].decoded_size;
    }
    return alike;
}

int hr_queue_decompress(struct hr_queue *queue, hr_codec codec, struct hr_coded *streams,
                        size_t count)
{
    struct hr_tally *tally = &queue->device->call->tally;
    bool has_kernels = decoder_of(queue, codec) != NULL;
    int rc = 0;
    for (size_t done = 0; rc == 0 && done < count;) {
        struct hr_decompression job = {codec, streams + done,
                                       count_alike(streams + done, count - done, has_kernels)};
        bool is_on_gpu = has_kernels && suits_kernels(job.streams);
        for (size_t i = 0; i < job.count; i++) {
            job.streams[i].fault = is_on_gpu ? HR_FAULT_NONE : HR_FAULT_DECLINED;
            job.streams[i].is_urgent = queue->is_urgent;
            tally->decoded_bytes += job.streams[i].decoded_size;
        }
        if (!is_on_gpu && hr_queue_is_on_gpu(queue) && job.streams->size > 0) {
            hr_tally_note(tally, HR_REASON_DECODED_ON_HOST,
                          has_kernels ? "a stream is over 1 GiB" : "the codec has no kernels");
        }
        rc = is_on_gpu ? decompress_on_gpu(queue, job) : hr_decompress_declined(queue, job);
        done += job.count;
    }
    return rc;
}
