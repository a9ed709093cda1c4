#include "gpu/scatter.h"

/* What one block copies of a stretch. */
#define STRETCH_SHARE (64 * HR_KIB)

HR_EMBED_KERNELS(gather_image);

static const struct hr_module module = {gather_image,
                                        {[HR_SURVEY_RANGES] = "hr_survey_ranges",
                                         [HR_GATHER_RANGES] = "hr_gather_ranges",
                                         [HR_COPY_STRETCH] = "hr_copy_stretch"}};

const struct hr_kernels *hr_kernels_for(const struct hr_context *context, const char **obstacle)
{
    return hr_module_load(&module, context, obstacle);
}

int hr_kernels_launch(const struct hr_kernels *kernels, enum hr_gather_kernel kernel,
                      const struct hr_gather *job, CUstream stream)
{
    uint64_t ranges_per_block = kernel == HR_SURVEY_RANGES ? HR_GATHER_THREADS : HR_TILE_RANGES;
    return hr_launch(kernels->functions[kernel], hr_divide_up(job->count, ranges_per_block),
                     HR_GATHER_THREADS, job, stream);
}

int hr_mapped_address(const void *pinned, uint64_t *address)
{
    CUdeviceptr mapped = 0;
    int rc = HR_CUDA(cuMemHostGetDevicePointer, &mapped, (void *)pinned, 0);
    *address = mapped;
    return rc;
}

static int queue_copies(const void *argument, CUstream stream)
{
    const struct hr_scatter *scatter = argument;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < scatter->count; i++) {
        struct hr_range segment = hr_scatter_segment(scatter, i);
        if (segment.length == 0) {
            continue;
        }
        char *host = scatter->host + segment.offset;
        CUdeviceptr device = hr_device_pointer(scatter->buffer + segment.position);
        /* Unlike cuMemcpyAsync, these need not look both pointers up. */
        rc = scatter->to_host ? HR_CUDA(cuMemcpyDtoHAsync, host, device, segment.length, stream)
                              : HR_CUDA(cuMemcpyHtoDAsync, device, host, segment.length, stream);
    }
    return rc;
}

static int queue_kernel(const void *argument, CUstream stream)
{
    const struct hr_scatter *scatter = argument;
    uint64_t host;
    uint64_t table;
    int rc = hr_mapped_address(scatter->host, &host);
    if (rc == 0) {
        rc = hr_mapped_address(scatter->segments, &table);
    }
    if (rc != 0) {
        return rc;
    }
    uint64_t offsets = table + offsetof(struct hr_range, offset);
    uint64_t positions = table + offsetof(struct hr_range, position);
    uint64_t buffer = hr_device_pointer(scatter->buffer);
    struct hr_gather job = {.lengths = table + offsetof(struct hr_range, length),
                            .stride = sizeof(struct hr_range),
                            .count = scatter->count};
    if (scatter->to_host) {
        job.source = buffer;
        job.source_end = scatter->buffer_size;
        job.destination = host - scatter->host_start;
        job.destination_size = scatter->host_end;
    } else {
        job.source = host;
        job.source_start = scatter->host_start;
        job.source_end = scatter->host_end;
        job.destination = buffer;
        job.destination_size = scatter->buffer_size;
    }
    job.offsets = scatter->to_host ? positions : offsets;
    job.positions = scatter->to_host ? offsets : positions;
    return hr_kernels_launch(scatter->kernels, HR_GATHER_RANGES, &job, stream);
}

struct hr_stream_work hr_scatter_work(const struct hr_scatter *scatter)
{
    if (scatter->kernels != NULL) {
        return (struct hr_stream_work){HR_STREAM_KERNELS, queue_kernel, scatter};
    }
    return (struct hr_stream_work){scatter->to_host ? HR_STREAM_TO_HOST : HR_STREAM_TO_DEVICE,
                                   queue_copies, scatter};
}

static int queue_stretches(const void *argument, CUstream stream)
{
    const struct hr_scatter *scatter = argument;
    uint64_t host;
    int rc = hr_mapped_address(scatter->host, &host);
    for (size_t i = 0; rc == 0 && i < scatter->count; i++) {
        struct hr_range segment = hr_scatter_segment(scatter, i);
        struct hr_gather job = {.source = host + segment.offset,
                                .source_end = segment.length,
                                .destination =
                                    hr_device_pointer(scatter->buffer + segment.position)};
        if (segment.length > 0) {
            rc = hr_launch(scatter->kernels->functions[HR_COPY_STRETCH],
                           hr_divide_up(segment.length, STRETCH_SHARE), HR_GATHER_THREADS, &job,
                           stream);
        }
    }
    return rc;
}

struct hr_stream_work hr_scatter_stretches(const struct hr_scatter *scatter)
{
    return (struct hr_stream_work){HR_STREAM_URGENT, queue_stretches, scatter};
}
