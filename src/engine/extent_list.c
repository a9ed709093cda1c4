#include "engine/extent_list.h"

#include <stdlib.h>

/* With the transfer's own copy they take 12 MiB. */
#define MAX_EXTENTS (256 * HR_KIB)
#define MIN_EXTENTS 16

static int flush(struct hr_extent_list *list)
{
    size_t count = list->count;
    if (count == 0) {
        return 0;
    }
    list->count = 0;
    /* Their buffer is all that lies between the lowest address and the highest. */
    uint64_t low = UINT64_MAX;
    uint64_t high = 0;
    uint64_t nbytes = 0;
    for (size_t i = 0; i < count; i++) {
        low = hr_min(low, list->addresses[i]);
        high = hr_max(high, list->addresses[i] + list->sizes[i]);
        nbytes += list->sizes[i];
    }
    for (size_t i = 0; i < count; i++) {
        list->addresses[i] -= (int64_t)low;
    }
    hr_ranges ranges = {sizeof ranges, count, list->offsets, list->sizes, 0, list->addresses, NULL};
    enum hr_direction direction = list->call->direction;
    const void *buffer = (const void *)(uintptr_t)low;
    struct hr_transfer_arguments arguments =
        count == 1 ? hr_arguments_at(direction, list->file, buffer, nbytes, list->offsets[0], NULL)
                   : hr_arguments_of(direction, list->file, buffer, high - low, &ranges, NULL);
    arguments.spans_allocations = list->has_several_buffers;
    return hr_call_move(list->call, arguments, list->context, nbytes);
}

int hr_extent_list_start_buffer(struct hr_extent_list *list, hr_file *file,
                                struct hr_context *context)
{
    int rc = file != list->file || context != list->context ? flush(list) : 0;
    if (rc == 0) {
        list->file = file;
        list->context = context;
        list->has_several_buffers = list->count > 0;
    }
    return rc;
}

static int grow(struct hr_extent_list *list)
{
    size_t capacity = hr_max(2 * list->capacity, MIN_EXTENTS);
    int64_t **arrays[] = {&list->offsets, &list->sizes, &list->addresses};
    for (size_t i = 0; i < HR_COUNT_OF(arrays); i++) {
        int64_t *grown = realloc(*arrays[i], capacity * sizeof *grown);
        if (grown == NULL) {
            return hr_fail_no_memory();
        }
        *arrays[i] = grown;
    }
    list->capacity = capacity;
    return 0;
}

int hr_extent_list_add(struct hr_extent_list *list, uint64_t offset, uint64_t size,
                       const char *address)
{
    if (size == 0) {
        return 0;
    }
    int rc = 0;
    if (list->count == list->capacity) {
        rc = list->count == MAX_EXTENTS ? flush(list) : grow(list);
    }
    if (rc == 0) {
        list->offsets[list->count] = (int64_t)offset;
        list->sizes[list->count] = (int64_t)size;
        list->addresses[list->count++] = (int64_t)(uintptr_t)address;
    }
    return rc;
}

int hr_extent_list_finish(struct hr_extent_list *list, int rc)
{
    rc = rc < 0 ? rc : flush(list);
    free(list->offsets);
    free(list->sizes);
    free(list->addresses);
    return rc;
}
