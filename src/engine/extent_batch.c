#include "engine/extent_batch.h"

/* Makes the list's buffer all that lies between its lowest address and its highest. */
static void place_buffer(struct hr_extents *extents)
{
    uint64_t low = UINT64_MAX;
    uint64_t high = 0;
    for (size_t i = 0; i < extents->count; i++) {
        low = hr_min(low, extents->items[i].position);
        high = hr_max(high, extents->items[i].position + extents->items[i].length);
    }
    for (size_t i = 0; i < extents->count; i++) {
        extents->items[i].position -= low;
    }
    extents->buffer = (char *)(uintptr_t)low;
    extents->buffer_size = high - low;
}

static int flush(struct hr_extent_batch *batch)
{
    struct hr_extents *extents = &batch->extents;
    int rc = 0;
    if (extents->count > 0) {
        place_buffer(extents);
        extents->is_scattered = extents->count > 1;
        rc = hr_step_move(batch->call, extents);
    }
    extents->count = extents->source_count = 0;
    extents->spans_allocations = false;
    return rc;
}

int hr_extent_batch_start_buffer(struct hr_extent_batch *batch, hr_file *file,
                                 struct hr_context *context)
{
    struct hr_extents *extents = &batch->extents;
    int rc = context != extents->memory.context ? flush(batch) : 0;
    extents->memory = context != NULL
                          ? (struct hr_memory){HR_MEMORY_GPU, context, hr_context_device(context)}
                          : HR_HOST_MEMORY;
    extents->spans_allocations = extents->count > 0;
    if (rc == 0 && (extents->source_count == 0 || file != batch->file)) {
        rc = hr_extents_add_source(extents, file);
    }
    batch->file = file;
    return rc;
}

int hr_extent_batch_overflow(struct hr_extent_batch *batch)
{
    int rc = flush(batch);
    return rc < 0 ? rc : hr_extents_add_source(&batch->extents, batch->file);
}

int hr_extent_batch_finish(struct hr_extent_batch *batch, int rc)
{
    rc = rc < 0 ? rc : flush(batch);
    hr_extents_free(&batch->extents);
    return rc;
}
