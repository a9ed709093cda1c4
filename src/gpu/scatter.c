#include "gpu/scatter.h"

#include "base/error.h"

static int queue_copies(const void *argument, CUstream stream)
{
    const struct hr_scatter *scatter = argument;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < scatter->count; i++) {
        struct hr_range segment =
            hr_range_clip(scatter->segments[i], scatter->host_start, scatter->host_end);
        if (segment.length == 0) {
            continue;
        }
        char *host = scatter->host + (segment.offset - scatter->host_start);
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
    return hr_kernels_gather(scatter->kernels, &job, stream);
}

struct hr_stream_work hr_scatter_work(const struct hr_scatter *scatter)
{
    if (scatter->kernels != NULL) {
        return (struct hr_stream_work){HR_STREAM_KERNELS, queue_kernel, scatter};
    }
    return (struct hr_stream_work){scatter->to_host ? HR_STREAM_TO_HOST : HR_STREAM_TO_DEVICE,
                                   queue_copies, scatter};
}
