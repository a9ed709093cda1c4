/* A transfer's own, checked copy of its ranges. */
#ifndef HR_PLAN_EXTENTS_H
#define HR_PLAN_EXTENTS_H

#include "base/pool.h"
#include "base/range.h"
#include "gpu/memory.h"
#include "headrace/ranges.h"

/* Zero at first, but for the buffer's size and the workers. */
struct hr_range_list {
    hr_ranges given; /* its size is 0 unless the transfer has ranges */
    size_t buffer_size;
    bool spans_allocations;     /* so no CUDA copy may cover two ranges, even where they abut */
    struct hr_job_group *group; /* whose workers help with a long list */
    unsigned threads;
    struct hr_memory arrays; /* those on the GPU, if any is */
    bool is_all_on_gpu;

    /* NULL while the arrays are on the GPU. */
    struct hr_range *items;
    uint64_t total;
    uint64_t longest;
    uint64_t start; /* of the first and the last byte that they name */
    uint64_t end;
};

/* Checks the ranges and copies them, unless they have to wait for their stream. */
int hr_range_list_accept(struct hr_range_list *list, const hr_ranges *given);

static inline bool hr_range_list_is_given(const struct hr_range_list *list)
{
    return list->given.size != 0;
}

static inline bool hr_range_list_is_unseen(const struct hr_range_list *list)
{
    return list->arrays.kind == HR_MEMORY_GPU && list->items == NULL;
}

/* Fetches such ranges and checks them. They must end by `limit`. */
int hr_range_list_download(struct hr_range_list *list, uint64_t limit);

/* Shortens the ranges to a file of that size. */
void hr_range_list_clip(struct hr_range_list *list, uint64_t file_size);

/* Orders the items by offset, after which their indices are no longer the caller's. */
void hr_range_list_sort(struct hr_range_list *list);

/* Takes `part` out of the range that holds it, which adds an item. The totals stay as they are. */
int hr_range_list_remove(struct hr_range_list *list, struct hr_range part);

/* Makes room for `count` items, for a caller that fills them in itself. */
int hr_range_list_allocate(struct hr_range_list *list, size_t count);

void hr_range_list_free(struct hr_range_list *list);

#endif
