/* Queues a batch's tables, its kernels and the return of its faults. */
#include <string.h>

#include "decode/batch.h"
#include "gpu/scatter.h"

_Static_assert(HR_DECODING_STREAMS <= HR_MAX_DECODER_STREAMS, "a context has too few streams");

HR_EMBED_KERNELS(copies_image);

enum {
    COPY_TABLE,
    PLACE_PARTS
};

static const struct hr_module copy_module = {
    copies_image, {[COPY_TABLE] = "hr_copy_table", [PLACE_PARTS] = "hr_place_parts"}};

const struct hr_kernels *hr_copy_kernels_for(const struct hr_context *context,
                                             const char **obstacle)
{
    return hr_module_load(&copy_module, context, obstacle);
}

/* Where things lie on the GPU. */
struct addresses {
    uint64_t streams;
    uint64_t parts;
    uint64_t decoded;
    uint64_t scratch;
};

static struct addresses addresses_of(const struct hr_batch *batch)
{
    const struct hr_batch_sections *sections = &batch->sections;
    uint64_t tables = (uintptr_t)batch->workspace->memory + hr_section_size(sections->window);
    uint64_t decoded = tables + hr_section_size(sections->tables);
    return (struct addresses){tables, tables + (batch->streams.count * sizeof(struct hr_coded)),
                              decoded, decoded + hr_section_size(sections->decoded)};
}

static void write_tables(const struct hr_batch *batch)
{
    struct hr_batch_tables *tables = batch->workspace->tables;
    const struct hr_stream_origin *origins = batch->origins.items;
    const struct hr_part *parts = batch->parts.items;
    uint64_t decoded = addresses_of(batch).decoded;
    memcpy(tables->streams, batch->streams.items, batch->streams.count * sizeof(struct hr_coded));
    for (size_t i = 0; batch->parts.count > 0 && i < batch->streams.count; i++) {
        const struct hr_stream_origin *origin = &origins[i];
        tables->streams[i].destination += origin->part_count > 0 ? decoded : 0;
        for (size_t k = origin->first_part; k < origin->first_part + origin->part_count; k++) {
            tables->parts[k] = parts[k];
            tables->parts[k].source += tables->streams[i].destination;
        }
    }
}

int hr_queue_table_copy(const struct hr_kernels *kernels, void *host, uint64_t device, size_t size,
                        bool to_host, CUstream stream)
{
    if (kernels == NULL) {
        return to_host ? HR_CUDA(cuMemcpyDtoHAsync, host, device, size, stream)
                       : HR_CUDA(cuMemcpyHtoDAsync, device, host, size, stream);
    }
    uint64_t mapped;
    int rc = hr_mapped_address(host, &mapped);
    struct hr_table_copy copy = {to_host ? mapped : device, to_host ? device : mapped, size};
    return rc < 0 ? rc
                  : hr_launch(kernels->functions[COPY_TABLE],
                              hr_divide_up(size, HR_COPY_THREADS * sizeof(uint64_t)),
                              HR_COPY_THREADS, &copy, stream);
}

static int copy_table(const struct hr_batch *batch, void *host, uint64_t device, size_t size,
                      bool to_host, CUstream stream)
{
    return hr_queue_table_copy(batch->workspace->is_pinned ? batch->common->copy_kernels : NULL,
                               host, device, size, to_host, stream);
}

static int queue(const void *argument, CUstream stream)
{
    const struct hr_batch *batch = argument;
    const struct hr_batch_common *common = batch->common;
    struct hr_batch_tables *tables = batch->workspace->tables;
    struct addresses at = addresses_of(batch);
    size_t table_size = batch->streams.count * sizeof(struct hr_coded);
    size_t part_count = batch->parts.count;
    struct hr_coded_batch coded = {common->job.codec, tables->streams,
                                   (uint32_t)batch->streams.count, at.streams, at.scratch};
    int rc = copy_table(batch, tables->streams, at.streams, table_size, false, stream);
    if (rc == 0 && part_count > 0) {
        rc = copy_table(batch, tables->parts, at.parts, part_count * sizeof(struct hr_part), false,
                        stream);
    }
    rc = rc < 0 ? rc : common->decoder->launch(common->kernels, &coded, stream);
    if (rc == 0 && part_count > 0) {
        rc = hr_launch(common->copy_kernels->functions[PLACE_PARTS], part_count, HR_COPY_THREADS,
                       &at.parts, stream);
    }
    return rc < 0 ? rc : copy_table(batch, tables->streams, at.streams, table_size, true, stream);
}

int hr_batch_queue_on_gpu(struct hr_batch *batch)
{
    /* Across all calls, so that many small ones at once also spread over the streams. */
    static atomic_uint launches;
    enum hr_stream_role role = HR_STREAM_DECODERS + (launches++ % HR_DECODING_STREAMS);
    write_tables(batch);
    return hr_fence_after_work(&batch->fence, batch->workspace->context,
                               (struct hr_stream_work){role, queue, batch});
}
