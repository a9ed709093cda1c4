#include "plan/extents.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "base/sized.h"
#include "gpu/scatter.h"

#define ARRAY_COUNT 3

/* The kernel reads a range in under 100 ns, so copying a list on one thread would show beside it.
 */
#define MIN_BLOCK_RANGES 32768
#define MAX_BLOCKS 64

/* From here, huge pages spare a page fault for every few hundred ranges. */
#define MIN_MAPPED_SIZE (2 * HR_MIB)

static void *allocate(size_t size)
{
    return size < MIN_MAPPED_SIZE ? malloc(size + 1) : hr_pages_map(size, HR_ANY_NODE);
}

static void release(void *memory, size_t size)
{
    if (size < MIN_MAPPED_SIZE) {
        free(memory);
    } else if (memory != NULL) {
        hr_pages_unmap(memory, size);
    }
}

int hr_range_list_allocate(struct hr_range_list *list, size_t count)
{
    list->given.count = count;
    list->items =
        count <= SIZE_MAX / 4 / sizeof *list->items ? allocate(count * sizeof *list->items) : NULL;
    return list->items != NULL ? 0 : hr_fail_no_memory();
}

void hr_range_list_free(struct hr_range_list *list)
{
    release(list->items, list->given.count * sizeof *list->items);
    list->items = NULL;
}

static int reject(const struct hr_range_list *list, size_t index, uint64_t limit)
{
    const struct hr_range *range = &list->items[index];
    int64_t offset = (int64_t)range->offset;
    int64_t length = (int64_t)range->length;
    if (offset < 0 || length < 0 || (int64_t)range->position < 0) {
        return hr_fail_argument("range %zu has a negative offset or size: %" PRId64
                                " bytes at %" PRId64 ", for %" PRId64 " in the buffer",
                                index, length, offset, (int64_t)range->position);
    }
    if (range->offset + range->length > limit) {
        return hr_fail_argument(
            "range %zu, of %" PRId64 " bytes at %" PRId64 ", ends past %s", index, length, offset,
            limit == INT64_MAX ? "the largest file offset, 2^63-1" : "the file");
    }
    return hr_fail_argument("the buffer is too small: range %zu ends at %" PRIu64
                            " of its %zu bytes",
                            index, range->position + range->length, list->buffer_size);
}

/* What one thread finds in its part of the list. */
struct block {
    uint64_t position; /* of its first range, if they are packed */
    uint64_t total;
    uint64_t longest;
    uint64_t start;
    uint64_t end;
    const struct hr_range *bad;
};

struct copying {
    struct hr_range_list *list;
    const hr_ranges *from;
    uint64_t limit;
    size_t block_ranges;
    struct block blocks[MAX_BLOCKS];
};

/* A sum that wraps round does no harm: the range that causes it is found to be bad. */
static bool sum_block(void *argument, size_t first, size_t end)
{
    struct copying *copying = argument;
    const int64_t *sizes = copying->from->sizes;
    uint64_t total = sizes != NULL ? 0 : (end - first) * (uint64_t)copying->from->uniform_size;
    for (size_t i = first; sizes != NULL && i < end; i++) {
        total += (uint64_t)sizes[i];
    }
    copying->blocks[first / copying->block_ranges].total = total;
    return true;
}

static bool copy_block(void *argument, size_t first, size_t end)
{
    struct copying *copying = argument;
    const hr_ranges given = *copying->from;
    const uint64_t limit = copying->limit;
    const uint64_t buffer_size = copying->list->buffer_size;
    struct hr_range *items = copying->list->items;
    struct block *result = &copying->blocks[first / copying->block_ranges];
    struct block block = {.position = result->position, .start = UINT64_MAX};
    for (size_t i = first; i < end && block.bad == NULL; i++) {
        struct hr_range range = {
            (uint64_t)given.offsets[i],
            (uint64_t)(given.sizes != NULL ? given.sizes[i] : given.uniform_size),
            given.buffer_offsets != NULL ? (uint64_t)given.buffer_offsets[i]
                                         : block.position + block.total};
        items[i] = range;
        if ((range.offset | range.length | range.position) > INT64_MAX ||
            range.offset + range.length > limit || range.position + range.length > buffer_size) {
            block.bad = &items[i];
        }
        if (given.counts != NULL) {
            given.counts[i] = (int64_t)range.length;
        }
        if (range.length > 0) {
            block.total += range.length;
            block.longest = hr_max(block.longest, range.length);
            block.start = hr_min(block.start, range.offset);
            block.end = hr_max(block.end, range.offset + range.length);
        }
    }
    *result = block;
    return true;
}

static int copy_and_check(struct hr_range_list *list, const hr_ranges *from, uint64_t limit)
{
    int rc = hr_range_list_allocate(list, from->count);
    if (rc < 0) {
        return rc;
    }
    struct copying copying = {
        list, from, limit, hr_max(hr_divide_up(from->count, MAX_BLOCKS), MIN_BLOCK_RANGES), {{0}}};
    size_t block_count = hr_divide_up(from->count, copying.block_ranges);
    struct hr_loop loop = {sum_block, &copying, from->count, copying.block_ranges};
    if (from->buffer_offsets == NULL && block_count > 1) {
        hr_parallel_for(&loop, list->group, from->sizes != NULL ? list->threads : 1);
    }
    for (size_t i = 1; i < block_count; i++) {
        copying.blocks[i].position = copying.blocks[i - 1].position + copying.blocks[i - 1].total;
    }
    loop.body = copy_block;
    hr_parallel_for(&loop, list->group, list->threads);
    list->start = UINT64_MAX;
    for (const struct block *block = copying.blocks; block < copying.blocks + block_count;
         block++) {
        if (block->bad != NULL) {
            return reject(list, (size_t)(block->bad - list->items), limit);
        }
        list->total += block->total;
        list->longest = hr_max(list->longest, block->longest);
        list->start = hr_min(list->start, block->start);
        list->end = hr_max(list->end, block->end);
    }
    list->start = hr_min(list->start, list->end);
    return 0;
}

static int find_arrays(struct hr_range_list *list)
{
    const hr_ranges *given = &list->given;
    const int64_t *arrays[ARRAY_COUNT] = {given->offsets, given->sizes, given->buffer_offsets};
    list->is_all_on_gpu = true;
    for (size_t i = 0; i < ARRAY_COUNT; i++) {
        if (arrays[i] == NULL || given->count == 0) {
            continue;
        }
        if ((uintptr_t)arrays[i] % sizeof(int64_t) != 0) {
            return hr_fail_argument("an array of offsets or sizes is not aligned to 8 bytes");
        }
        struct hr_memory memory;
        int rc = hr_memory_identify(arrays[i], given->count * sizeof(int64_t), &memory);
        if (rc < 0) {
            return rc;
        }
        if (memory.kind == HR_MEMORY_GPU && list->arrays.kind != HR_MEMORY_GPU) {
            list->arrays = memory;
        }
        list->is_all_on_gpu &=
            memory.kind == HR_MEMORY_GPU && memory.context == list->arrays.context;
    }
    return 0;
}

int hr_range_list_accept(struct hr_range_list *list, const hr_ranges *given)
{
    hr_ranges ranges;
    int rc = hr_sized_read(&hr_sized_ranges, given, &ranges);
    if (rc < 0) {
        return rc;
    }
    if ((ranges.offsets == NULL && ranges.count > 0) || ranges.count > SIZE_MAX / 128) {
        return hr_fail_argument("the ranges have no offsets, or an impossible count");
    }
    list->given = ranges;
    rc = find_arrays(list);
    if (rc < 0 || list->arrays.kind == HR_MEMORY_GPU) {
        return rc;
    }
    return copy_and_check(list, &ranges, INT64_MAX);
}

/* Points `*array` at a copy in `room`, if it is on the GPU. */
static int download_array(const int64_t **array, size_t size, char *room)
{
    struct hr_memory memory;
    int rc = *array != NULL ? hr_memory_identify(*array, size, &memory) : 0;
    if (rc < 0 || *array == NULL || memory.kind != HR_MEMORY_GPU) {
        return rc;
    }
    struct hr_range whole = {.length = size};
    struct hr_scatter copy = {.to_host = true,
                              .host = room,
                              .host_end = size,
                              .buffer = (char *)*array,
                              .segments = &whole,
                              .count = 1};
    struct hr_fence fence = {0};
    rc = hr_fence_after_work(&fence, memory.context, hr_scatter_work(&copy));
    *array = (const int64_t *)(void *)room;
    return rc < 0 ? rc : hr_fence_wait(&fence, HR_MILLISECOND, HR_NEVER);
}

int hr_range_list_download(struct hr_range_list *list, uint64_t limit)
{
    hr_ranges fetched = list->given;
    const int64_t **arrays[ARRAY_COUNT] = {&fetched.offsets, &fetched.sizes,
                                           &fetched.buffer_offsets};
    size_t size = fetched.count * sizeof(int64_t);
    char *room = allocate(ARRAY_COUNT * size);
    int rc = room != NULL ? 0 : hr_fail_no_memory();
    for (size_t i = 0; rc == 0 && i < ARRAY_COUNT; i++) {
        rc = download_array(arrays[i], size, room + (i * size));
    }
    if (rc == 0) {
        rc = copy_and_check(list, &fetched, limit);
    }
    release(room, ARRAY_COUNT * size);
    return rc;
}

static bool holds(const struct hr_range *range, const struct hr_range *part)
{
    uint64_t skip = part->offset - range->offset;
    return skip < range->length && part->length <= range->length - skip &&
           part->position == range->position + skip;
}

int hr_range_list_remove(struct hr_range_list *list, struct hr_range part)
{
    size_t count = list->given.count;
    struct hr_range *items = allocate((count + 1) * sizeof *items);
    if (items == NULL) {
        return hr_fail_no_memory();
    }
    size_t index = 0;
    while (!holds(&list->items[index], &part)) {
        index++;
    }
    memcpy(items, list->items, (index + 1) * sizeof *items);
    memcpy(items + index + 1, list->items + index, (count - index) * sizeof *items);
    items[index].length = part.offset - items[index].offset;
    items[index + 1].length -= items[index].length + part.length;
    items[index + 1].offset = part.offset + part.length;
    items[index + 1].position = part.position + part.length;
    hr_range_list_free(list);
    list->items = items;
    list->given.count = count + 1;
    return 0;
}

void hr_range_list_sort(struct hr_range_list *list)
{
    if (list->given.count > 1) {
        qsort(list->items, list->given.count, sizeof *list->items, hr_range_compare_offsets);
    }
}

void hr_range_list_clip(struct hr_range_list *list, uint64_t file_size)
{
    if (list->end <= file_size) {
        return;
    }
    for (size_t i = 0; i < list->given.count; i++) {
        struct hr_range *range = &list->items[i];
        uint64_t length = hr_min(range->length, file_size - hr_min(file_size, range->offset));
        list->total -= range->length - length;
        range->length = length;
        if (list->given.counts != NULL) {
            list->given.counts[i] = (int64_t)length;
        }
    }
    list->end = file_size;
    list->start = hr_min(list->start, file_size);
}
