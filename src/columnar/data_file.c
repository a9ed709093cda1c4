#include "columnar/data_file.h"

#include <inttypes.h>
#include <string.h>

#include "engine/step.h"

int hr_data_file_handle(struct hr_data_file *file, struct hr_call *call, hr_file **handle)
{
    struct hr_origin *origin = file->origin;
    int rc = hr_origin_open(origin, call);
    *handle = rc == 0 && origin->file != NULL ? hr_file_retain(origin->file) : NULL;
    if (rc == 0 && file->rests) {
        hr_origin_rest(origin);
    }
    return rc;
}

static int check_range(const struct hr_data_file *file, struct hr_range range)
{
    if (range.offset > file->size || range.length > file->size - range.offset) {
        return hr_fail_format("it is truncated or damaged: it has %" PRIu64
                              " bytes, but names %" PRIu64 " at offset %" PRIu64,
                              file->size, range.length, range.offset);
    }
    return 0;
}

static int copy_ranges(const struct hr_origin *origin, struct hr_call *call,
                       const struct hr_range *ranges, size_t count, char *buffer)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        struct hr_range range = ranges[i];
        if (range.length > 0 && origin->is_on_gpu) {
            rc = hr_copy(buffer + range.position, origin->data + range.offset, range.length);
        } else if (range.length > 0) {
            memcpy(buffer + range.position, origin->data + range.offset, range.length);
        }
        hr_tally_count(&call->tally, HR_ROUTE_MEMORY, range.length);
    }
    return rc;
}

static int list_ranges(struct hr_extents *extents, hr_file *handle, const struct hr_range *ranges,
                       size_t count)
{
    int rc = hr_extents_add_source(extents, handle);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (ranges[i].length > 0) {
            rc = hr_extents_add(extents, ranges[i]);
            extents->buffer_size =
                hr_max(extents->buffer_size, ranges[i].position + ranges[i].length);
        }
    }
    extents->is_scattered = extents->count > 1;
    return rc;
}

static int move_ranges(hr_file *handle, struct hr_call *call, const struct hr_range *ranges,
                       size_t count, char *buffer)
{
    struct hr_extents extents = {.buffer = buffer, .memory = HR_HOST_MEMORY};
    int rc = list_ranges(&extents, handle, ranges, count);
    if (rc == 0 && extents.count > 0) {
        /* Only the host needs metadata, and GPUDirect Storage does not reach the host. */
        bool requires_gds = call->settings.require_gds;
        call->settings.require_gds = false;
        rc = hr_step_move(call, &extents);
        call->settings.require_gds = requires_gds;
    }
    hr_extents_free(&extents);
    return rc;
}

int hr_data_file_read_ranges(struct hr_data_file *file, struct hr_call *call,
                             const struct hr_range *ranges, size_t count, void *buffer)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = check_range(file, ranges[i]);
    }
    hr_file *handle = NULL;
    rc = rc < 0 ? rc : hr_data_file_handle(file, call, &handle);
    if (rc == 0) {
        rc = handle != NULL ? move_ranges(handle, call, ranges, count, buffer)
                            : copy_ranges(file->origin, call, ranges, count, buffer);
    }
    hr_close(handle);
    return rc;
}

int hr_data_file_read(struct hr_data_file *file, struct hr_call *call, uint64_t offset, size_t size,
                      void *buffer)
{
    return hr_data_file_read_ranges(file, call, &(struct hr_range){offset, size, 0}, 1, buffer);
}
