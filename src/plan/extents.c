#include "plan/extents.h"

#include <stdlib.h>
#include <string.h>

#include "base/pages.h"
#include "source/file.h"

int hr_extents_reserve(struct hr_extents *extents, size_t capacity)
{
    capacity = hr_max(capacity, 1);
    if (capacity <= extents->capacity) {
        return 0;
    }
    struct hr_range *items = capacity <= SIZE_MAX / 4 / sizeof *items
                                 ? hr_pages_allocate(capacity * sizeof *items)
                                 : NULL;
    if (items == NULL) {
        return hr_fail_no_memory();
    }
    if (extents->items != NULL) {
        memcpy(items, extents->items, extents->count * sizeof *items);
    }
    hr_pages_free(extents->items, extents->capacity * sizeof *items);
    extents->items = items;
    extents->capacity = capacity;
    return 0;
}

int hr_extents_add_source(struct hr_extents *extents, hr_file *file)
{
    struct hr_source *sources =
        reallocarray(extents->sources, extents->source_count + 1, sizeof *sources);
    if (sources == NULL) {
        return hr_fail_no_memory();
    }
    hr_file_claim_for_process(file);
    sources[extents->source_count++] = (struct hr_source){.file = file, .first = extents->count};
    extents->sources = sources;
    extents->path = extents->path != NULL ? extents->path : file->path;
    return 0;
}

void hr_extents_add_rows(struct hr_extents *extents, struct hr_rows rows, uint64_t position)
{
    struct hr_source *source = &extents->sources[extents->source_count - 1];
    struct hr_range *items = extents->items + extents->count;
    for (size_t i = 0; i < rows.count; i++) {
        items[i] = (struct hr_range){rows.offset + (i * rows.stride), rows.length,
                                     position + (i * rows.length)};
    }
    extents->count += rows.count;
    source->count += rows.count;
    uint64_t total = source->total + (rows.count * rows.length);
    hr_source_include(source, items[0]);
    hr_source_include(source, items[rows.count - 1]);
    source->total = total;
}

int hr_extents_add(struct hr_extents *extents, struct hr_range range)
{
    int rc =
        extents->count < extents->capacity ? 0 : hr_extents_reserve(extents, 2 * extents->count);
    if (rc == 0) {
        hr_extents_add_rows(extents, (struct hr_rows){range.offset, range.length, 1, 0},
                            range.position);
    }
    return rc;
}

int hr_extents_set_one(struct hr_extents *extents, hr_file *file, uint64_t offset)
{
    int rc = hr_extents_add_source(extents, file);
    return rc < 0 ? rc
                  : hr_extents_add(extents, (struct hr_range){offset, extents->buffer_size, 0});
}

uint64_t hr_extents_next_seam(const struct hr_extents *extents, uint64_t position)
{
    size_t first = 0;
    for (size_t end = extents->seam_count; first < end;) {
        size_t middle = first + ((end - first) / 2);
        if (extents->seams[middle] <= position) {
            first = middle + 1;
        } else {
            end = middle;
        }
    }
    return first < extents->seam_count ? extents->seams[first] : UINT64_MAX;
}

uint64_t hr_extents_total(const struct hr_extents *extents)
{
    uint64_t total = 0;
    for (size_t i = 0; i < extents->source_count; i++) {
        total += extents->sources[i].total;
    }
    return total;
}

void hr_extents_clip(struct hr_extents *extents, struct hr_source *source)
{
    uint64_t size = source->facts.size;
    if (source->end <= size) {
        return;
    }
    for (size_t i = source->first; i < source->first + source->count; i++) {
        struct hr_range *range = &extents->items[i];
        uint64_t length = hr_min(range->length, size - hr_min(size, range->offset));
        source->total -= range->length - length;
        range->length = length;
        if (extents->given.counts != NULL) {
            extents->given.counts[i] = (int64_t)length;
        }
    }
    source->is_cut_short = true;
    source->end = size;
    source->start = hr_min(source->start, size);
}

int hr_extents_remove(struct hr_extents *extents, struct hr_source *source, size_t index,
                      struct hr_range part)
{
    int rc = hr_extents_reserve(extents, extents->count + 1);
    if (rc < 0) {
        return rc;
    }
    struct hr_range *range = &extents->items[index];
    memmove(range + 1, range, (extents->count++ - index) * sizeof *range);
    range[0] = hr_range_clip(range[0], 0, part.offset);
    range[1] = hr_range_clip(range[1], part.offset + part.length, UINT64_MAX);
    source->count++;
    while (++source < extents->sources + extents->source_count) {
        source->first++;
    }
    return 0;
}

void hr_extents_free(struct hr_extents *extents)
{
    hr_pages_free(extents->items, extents->capacity * sizeof *extents->items);
    free(extents->sources);
    extents->items = NULL;
    extents->sources = NULL;
    extents->count = extents->capacity = extents->source_count = 0;
}
