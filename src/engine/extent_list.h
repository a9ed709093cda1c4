/*
 * Takes any number of extents, in any files and memory, and moves them in bounded memory. Those in
 * a row that share a file and a context become one transfer of a call.
 */
#ifndef HR_ENGINE_EXTENT_LIST_H
#define HR_ENGINE_EXTENT_LIST_H

#include "call/call.h"

/* Zero at first, but for the call. */
struct hr_extent_list {
    struct hr_call *call;
    hr_file *file; /* after a failure, the one that it happened to */
    struct hr_context *context;
    bool has_several_buffers;
    size_t count;
    size_t capacity;
    int64_t *offsets;
    int64_t *sizes;
    int64_t *addresses;
};

/* Comes before each buffer's extents: `context` as from hr_call_follow. It may move earlier ones.
 */
int hr_extent_list_start_buffer(struct hr_extent_list *list, hr_file *file,
                                struct hr_context *context);

/* It may move earlier ones. */
int hr_extent_list_add(struct hr_extent_list *list, uint64_t offset, uint64_t size,
                       const char *address);

/* Moves the rest unless `rc` is an error, and frees the list. Returns the first error. */
int hr_extent_list_finish(struct hr_extent_list *list, int rc);

#endif
