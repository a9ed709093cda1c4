#include "decode/batch.h"

#include "codec/host/decoder.h"
#include "decode/reading.h"

uint64_t hr_batch_memory(const struct hr_batch *batch, bool on_gpu)
{
    const struct hr_batch_sections *sections = &batch->sections;
    return on_gpu ? hr_section_size(sections->window) + hr_section_size(sections->tables) +
                        hr_section_size(sections->decoded) + sections->scratch + HR_BATCH_SCRATCH
                  : sections->window;
}

static uint64_t scratch_for(const struct hr_batch_common *common,
                            const struct hr_coded_extent *extent)
{
    const struct hr_gpu_decoder *decoder = common->decoder;
    return decoder != NULL && decoder->scratch_size != NULL
               ? decoder->scratch_size(
                     &(struct hr_coded){.size = extent->size, .decoded_size = extent->decoded_size})
               : 0;
}

uint64_t hr_batch_memory_for(const struct hr_batch_common *common,
                             const struct hr_coded_extent *extent, bool has_parts)
{
    uint64_t size = extent->file != NULL ? extent->size + hr_longest_gap(extent->size) : 0;
    if (common->decoder != NULL) {
        size += scratch_for(common, extent) + (has_parts ? extent->decoded_size : 0) +
                ((uint64_t)4 * HR_SECTION_ALIGNMENT);
    }
    return size;
}

int hr_batch_add(struct hr_batch *batch, const struct hr_coded_extent *extent,
                 const char *destination)
{
    struct hr_coded *stream = hr_array_add(&batch->streams, sizeof *stream);
    struct hr_stream_origin *origin = hr_array_add(&batch->origins, sizeof *origin);
    if (stream == NULL || origin == NULL) {
        return hr_fail_no_memory();
    }
    *origin =
        (struct hr_stream_origin){extent->file, extent->label, (uint32_t)batch->parts.count, 0};
    *stream = (struct hr_coded){.source = (uintptr_t)batch->common->job.memory + extent->offset,
                                .destination = (uintptr_t)destination,
                                .size = extent->size,
                                .decoded_size = extent->decoded_size,
                                .checksum = extent->checksum};
    batch->size += extent->size;
    batch->decoded_size += extent->decoded_size;
    batch->sections.tables += sizeof *stream;
    batch->sections.scratch += scratch_for(batch->common, extent);
    if (destination == NULL) {
        stream->destination = batch->sections.decoded;
        batch->sections.decoded += hr_section_size(extent->decoded_size);
    }
    if (extent->file == NULL) {
        return 0;
    }
    struct hr_range range = {.offset = extent->offset, .length = extent->size};
    int rc = hr_window_add(&batch->extents, extent->file, &range, &batch->sections.window);
    stream->source = range.position;
    return rc;
}

int hr_batch_add_part(struct hr_batch *batch, struct hr_rows rows, const char *destination)
{
    struct hr_part *part = hr_array_add(&batch->parts, sizeof *part);
    if (part == NULL) {
        return hr_fail_no_memory();
    }
    *part = (struct hr_part){rows.offset, (uintptr_t)destination, (uint32_t)rows.length,
                             (uint32_t)rows.count, rows.count > 1 ? (int64_t)rows.stride : 0};
    ((struct hr_stream_origin *)batch->origins.items)[batch->origins.count - 1].part_count++;
    batch->sections.tables += sizeof *part;
    return 0;
}

/* Once its bytes are there. The worker that ends the read calls it, so that no thread need wake. */
static void decode(void *argument)
{
    struct hr_batch *batch = argument;
    if (batch->is_on_gpu) {
        if (hr_batch_queue_on_gpu(batch) < 0) {
            hr_first_error_keep(&batch->error);
        }
    } else if (batch->has_workers) {
        hr_batch_post_on_host(batch);
    } else {
        hr_batch_decode_on_host(batch);
    }
}

static void describe_read(struct hr_batch *batch)
{
    const struct hr_decoding_job *job = &batch->common->job;
    struct hr_extents *extents = &batch->extents;
    hr_window_locate(extents, batch->workspace->memory, batch->sections.window,
                     batch->workspace->context);
    extents->is_model = job->is_model;
    extents->working_set = job->working_set;
    extents->whole_size = batch->has_workers ? job->size : 0;
    extents->path = job->path != NULL ? job->path : extents->path;
}

void hr_batch_start(struct hr_batch *batch, struct hr_workspace *workspace, bool has_workers,
                    unsigned sharers)
{
    bool is_read = workspace != NULL && batch->extents.count > 0;
    batch->workspace = workspace;
    batch->is_on_gpu = workspace != NULL && workspace->context != NULL;
    batch->has_workers = has_workers;
    uint64_t window = is_read ? (uintptr_t)workspace->memory : 0;
    struct hr_coded *streams = batch->streams.items;
    for (size_t i = 0; i < batch->streams.count; i++) {
        streams[i].source += window;
        streams[i].fault = batch->is_on_gpu ? HR_FAULT_NONE : HR_FAULT_DECLINED;
    }
    if (!is_read) {
        decode(batch);
        return;
    }
    describe_read(batch);
    if (has_workers) {
        hr_window_begin_read(&batch->read.call, batch->common->call, &batch->extents, sharers);
        batch->is_reading = true;
        hr_step_start(&batch->read, &batch->extents, decode, batch);
    } else if (hr_step_move(batch->common->call, &batch->extents) == 0) {
        decode(batch);
    } else {
        hr_first_error_keep(&batch->error);
    }
}

bool hr_batch_wait_for_read(struct hr_batch *batch, uint64_t deadline)
{
    return !batch->is_reading || hr_latch_wait(&batch->read.has_ended, 0, deadline);
}

bool hr_batch_wait(struct hr_batch *batch, uint64_t spin, uint64_t deadline)
{
    if (!hr_batch_wait_for_read(batch, deadline)) {
        return false;
    }
    if (batch->is_posted) {
        return hr_latch_wait(&batch->on_host.is_done, 0, deadline);
    }
    int rc = hr_fence_wait(&batch->fence, spin, deadline);
    if (rc < 0) {
        hr_first_error_keep(&batch->error);
    }
    return rc != HR_FENCE_PENDING;
}

static void take_faults_from_gpu(struct hr_batch *batch)
{
    struct hr_tally *tally = &batch->common->call->tally;
    struct hr_coded *streams = batch->streams.items;
    size_t declined = 0;
    for (size_t i = 0; i < batch->streams.count; i++) {
        streams[i].fault = batch->workspace->tables->streams[i].fault;
        declined += streams[i].fault == HR_FAULT_DECLINED;
    }
    tally->reasons |= declined < batch->streams.count ? HR_BECAUSE(DECODED_ON_GPU) : 0;
    if (declined > 0) {
        hr_tally_note(tally, HR_REASON_DECODED_ON_HOST, "the kernels do not take every stream");
        hr_batch_decode_on_host(batch);
    }
}

static int find_damage(const struct hr_batch *batch, struct hr_decoding_blame *blame)
{
    const struct hr_coded *streams = batch->streams.items;
    const struct hr_stream_origin *origins = batch->origins.items;
    for (size_t i = 0; i < batch->streams.count; i++) {
        if (streams[i].fault != HR_FAULT_NONE) {
            *blame = (struct hr_decoding_blame){origins[i].file, true, origins[i].label};
            return hr_fail_format("%s", hr_fault_clause(streams[i].fault));
        }
    }
    return 0;
}

int hr_batch_conclude(struct hr_batch *batch, struct hr_decoding_blame *blame)
{
    struct hr_call *call = batch->common->call;
    int rc = batch->is_reading ? hr_step_collect(&batch->read) : 0;
    if (rc == 0 && batch->is_on_gpu && !batch->error.is_set) {
        take_faults_from_gpu(batch);
    }
    if (rc < 0 || batch->error.is_set) {
        blame->file = batch->extents.failed;
        return rc < 0 ? rc : hr_first_error_status(&batch->error);
    }
    if (batch->extents.count == 0) {
        hr_tally_count(&call->tally, HR_ROUTE_MEMORY, batch->size);
    }
    call->tally.decoded_bytes += batch->decoded_size;
    return find_damage(batch, blame);
}

void hr_batch_clear(struct hr_batch *batch)
{
    hr_workspace_return(batch->workspace);
    hr_extents_free(&batch->extents);
    *batch = (struct hr_batch){.common = batch->common,
                               .streams = {batch->streams.items, 0, batch->streams.capacity},
                               .origins = {batch->origins.items, 0, batch->origins.capacity},
                               .parts = {batch->parts.items, 0, batch->parts.capacity}};
}

void hr_batch_free(struct hr_batch *batch)
{
    hr_batch_clear(batch);
    free(batch->streams.items);
    free(batch->origins.items);
    free(batch->parts.items);
    free(batch);
}
