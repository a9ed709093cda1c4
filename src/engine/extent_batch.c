#include "engine/extent_batch.h"

/* A list of this many takes 12 MiB. */
#define MAX_EXTENTS (512 * HR_KIB)

/* A longer list gets all its room at once, since only the pages that it touches cost anything. */
#define MAX_DOUBLED_EXTENTS (64 * HR_KIB)

/* The list's buffer starts below every allocation, so that no position ever has to change. */
#define ORIGIN ((uintptr_t)4096)

static int compare_positions(const void *a, const void *b)
{
    uint64_t one = *(const uint64_t *)a;
    uint64_t other = *(const uint64_t *)b;
    return (one > other) - (one < other);
}

static int flush(struct hr_extent_batch *batch)
{
    struct hr_extents *extents = &batch->extents;
    int rc = 0;
    if (extents->count > 0) {
        hr_array_sort(&batch->seams, 0, sizeof(uint64_t), compare_positions);
        extents->seams = batch->seams.items;
        extents->seam_count = batch->seams.count;
        extents->is_scattered = extents->count > 1;
        rc = hr_step_move(batch->call, extents);
    }
    extents->count = extents->source_count = batch->seams.count = 0;
    return rc;
}

/* Gives the list the buffer's seam, and its file unless that is the last source already. */
static int enter_buffer(struct hr_extent_batch *batch)
{
    struct hr_extents *extents = &batch->extents;
    uint64_t *seam = hr_array_add(&batch->seams, sizeof *seam);
    if (seam == NULL) {
        return hr_fail_no_memory();
    }
    *seam = batch->seam;
    size_t count = extents->source_count;
    bool has_file = count > 0 && extents->sources[count - 1].file == batch->file;
    return has_file ? 0 : hr_extents_add_source(extents, batch->file);
}

int hr_extent_batch_start_buffer(struct hr_extent_batch *batch, hr_file *file,
                                 struct hr_context *context, const void *buffer, size_t size)
{
    struct hr_extents *extents = &batch->extents;
    int rc = context != extents->memory.context ? flush(batch) : 0;
    if (rc < 0 || size == 0) {
        return rc;
    }
    batch->file = file;
    batch->seam = (uintptr_t)buffer - ORIGIN;
    extents->buffer = (char *)ORIGIN;
    extents->buffer_size = hr_max(extents->buffer_size, batch->seam + size);
    extents->memory = hr_memory_of_context(context);
    return enter_buffer(batch);
}

/* Leaves room for at least one extent, and for all that are `wanted` if the list can hold them. */
static int make_room(struct hr_extent_batch *batch, uint64_t wanted)
{
    struct hr_extents *extents = &batch->extents;
    if (extents->count >= MAX_EXTENTS) {
        int rc = flush(batch);
        return rc < 0 ? rc : enter_buffer(batch);
    }
    uint64_t capacity = hr_max(extents->count + wanted, 2 * extents->capacity);
    return wanted <= extents->capacity - extents->count
               ? 0
               : hr_extents_reserve(extents,
                                    capacity > MAX_DOUBLED_EXTENTS ? MAX_EXTENTS : capacity);
}

int hr_extent_batch_add(struct hr_extent_batch *batch, struct hr_rows rows, const char *address)
{
    uint64_t position = (uintptr_t)address - ORIGIN;
    while (rows.count > 0 && rows.length > 0) {
        int rc = make_room(batch, rows.count);
        if (rc < 0) {
            return rc;
        }
        struct hr_rows some = rows;
        some.count = hr_min(rows.count, MAX_EXTENTS - batch->extents.count);
        hr_extents_add_rows(&batch->extents, some, position);
        position += some.count * rows.length;
        rows.offset += some.count * rows.stride;
        rows.count -= some.count;
    }
    return 0;
}

int hr_extent_batch_finish(struct hr_extent_batch *batch, int rc)
{
    rc = rc < 0 ? rc : flush(batch);
    hr_extents_free(&batch->extents);
    free(batch->seams.items);
    return rc;
}
