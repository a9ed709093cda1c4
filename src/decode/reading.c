#include "decode/reading.h"

#include "base/resources.h"
#include "decode/tuning.h"
#include "remote/http/client.h"
#include "remote/http/object.h"
#include "source/mirrors.h"

int hr_window_add(struct hr_extents *extents, hr_file *file, struct hr_range *range, uint64_t *size)
{
    struct hr_source *source =
        extents->count > 0 ? &extents->sources[extents->source_count - 1] : NULL;
    bool has_source = source != NULL && source->file == file;
    struct hr_range *last = has_source ? &extents->items[extents->count - 1] : NULL;
    uint64_t gap = last != NULL ? range->offset - (last->offset + last->length) : UINT64_MAX;
    if (last != NULL && gap <= hr_longest_gap(range->length)) {
        range->position = *size + gap;
        *size = range->position + range->length;
        extents->filler += gap;
        last->length += gap + range->length;
        hr_source_include(source, (struct hr_range){range->offset - gap, gap + range->length, 0});
        source->longest = hr_max(source->longest, last->length);
        return 0;
    }
    range->position = extents->count > 0 ? *size : range->offset % HR_WINDOW_BLOCK;
    *size = range->position + range->length;
    int rc = has_source ? 0 : hr_extents_add_source(extents, file);
    return rc < 0 ? rc : hr_extents_add(extents, *range);
}

void hr_window_locate(struct hr_extents *extents, char *memory, uint64_t size,
                      struct hr_context *context)
{
    extents->buffer = memory;
    extents->buffer_size = size;
    extents->memory = hr_memory_of_context(context);
    extents->is_scattered = extents->count > 1;
    extents->has_tensors = true;
    extents->is_decoded = true;
}

void hr_follow_stretch(struct hr_stretch *stretch, struct hr_extents *extents)
{
    struct hr_range *range = &stretch->range;
    bool continues = extents->sources->file == stretch->file &&
                     extents->items->offset == range->offset + range->length;
    extents->lead = continues ? range->length : 0;
    uint64_t before = extents->count == 1 ? extents->lead : 0;
    struct hr_range last = extents->items[extents->count - 1];
    *range = (struct hr_range){.offset = last.offset - before, .length = last.length + before};
    stretch->file = extents->sources[extents->source_count - 1].file;
}

bool hr_restarts_each_read(const hr_file *file)
{
    const struct hr_mirrors *mirrors = file != NULL ? file->mirrors : NULL;
    return mirrors != NULL && !mirrors->are_replicas && mirrors->items[0].object != NULL &&
           mirrors->items[0].object->ignores_ranges;
}

unsigned hr_reads_in_flight(const struct hr_call *call, hr_file *file)
{
    if (file->mirrors != NULL) {
        unsigned connections = hr_connection_limit(&call->settings);
        return hr_restarts_each_read(file)
                   ? 1
                   : (unsigned)hr_min(HR_MIRROR_READS_IN_FLIGHT, connections);
    }
    bool is_streamed =
        hr_local_mount(&file->local) == HR_MOUNT_FUSE && hr_local_is_streamed_object(&file->local);
    return is_streamed ? 1 : HR_READS_IN_FLIGHT;
}

unsigned hr_short_reads_in_flight(const struct hr_call *call, hr_file *file, uint64_t size)
{
    unsigned usual = hr_reads_in_flight(call, file);
    if (file->mirrors == NULL || hr_restarts_each_read(file)) {
        return usual;
    }
    uint64_t most = hr_min(hr_connection_limit(&call->settings) / 2, HR_MAX_READS_IN_FLIGHT);
    return (unsigned)hr_max(usual, hr_min(usual * HR_GPU_BATCH_SIZE / hr_max(size, 1), most));
}

/* With a worker on every core, the caller would wake milliseconds late and let the link run dry. */
static uint64_t threads_beside_caller(const struct hr_settings *settings)
{
    unsigned threads = hr_settings_threads(settings);
    return settings->threads != HR_AUTO || threads <= HR_THREADS_FOR_LINK
               ? threads
               : hr_clamp(hr_usable_cores() - HR_SPARED_CORES, HR_THREADS_FOR_LINK, threads);
}

void hr_window_begin_read(struct hr_call *step, struct hr_call *call,
                          const struct hr_extents *extents, unsigned sharers)
{
    struct hr_settings *settings = &step->settings;
    hr_call_begin_step(step, call, false);
    if (sharers > 1) {
        uint64_t connections =
            hr_connection_limit(settings) / hr_min(sharers, HR_MIRROR_READS_IN_FLIGHT);
        settings->threads = hr_divide_up(hr_settings_threads(settings), sharers);
        settings->remote_connections = hr_max(connections, 1);
    } else if (extents->memory.kind == HR_MEMORY_GPU && extents->sources->file->mirrors == NULL) {
        settings->threads = threads_beside_caller(settings);
    }
}
