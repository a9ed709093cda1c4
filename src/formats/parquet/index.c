#include "formats/parquet/index.h"

#define MAX_INDEX_SIZE (256 * HR_MIB)
#define REMOTE_WINDOW (256 * HR_KIB)

static bool has_index(const struct hr_parquet_footer *footer, const struct hr_parquet_chunk *claims,
                      enum hr_index_kind kind)
{
    int64_t offset = claims->index_offsets[kind];
    int32_t size = claims->index_sizes[kind];
    return offset >= HR_PARQUET_MAGIC_SIZE && size > 0 && (uint64_t)size <= MAX_INDEX_SIZE &&
           (uint64_t)offset + (uint64_t)size <= footer->offset;
}

/* Indexes of one kind lie together, so one request can bring those of the columns that follow. */
static struct hr_range choose_window(const struct hr_chunk *chunk, enum hr_index_kind kind)
{
    const struct hr_parquet_footer *footer = hr_footer_of(chunk->file);
    uint64_t start = (uint64_t)chunk->claims->index_offsets[kind];
    uint64_t end = start + (uint64_t)chunk->claims->index_sizes[kind];
    if (hr_is_remote(chunk->file)) {
        const struct hr_parquet_chunk *first = &footer->chunks[chunk->group * footer->column_count];
        if (has_index(footer, first, kind) &&
            start - (uint64_t)first->index_offsets[kind] < REMOTE_WINDOW) {
            start = (uint64_t)first->index_offsets[kind];
        }
        end = hr_min(end + REMOTE_WINDOW, footer->offset);
    }
    return (struct hr_range){.offset = start, .length = end - start};
}

/* An index that is absent gets no bytes. */
static int fetch(const struct hr_chunk *chunk, struct hr_call *call, enum hr_index_kind kind,
                 struct hr_thrift *thrift)
{
    struct hr_parquet_footer *footer = hr_footer_of(chunk->file);
    *thrift = hr_thrift_over(footer->bytes, 0);
    if (!has_index(footer, chunk->claims, kind)) {
        return 0;
    }
    struct hr_index_window *window = &footer->windows[kind];
    uint64_t offset = (uint64_t)chunk->claims->index_offsets[kind];
    uint64_t size = (uint64_t)chunk->claims->index_sizes[kind];
    if (offset < window->offset || offset + size > window->offset + window->size) {
        struct hr_range range = choose_window(chunk, kind);
        free(window->bytes);
        *window = (struct hr_index_window){.bytes = malloc(range.length), .offset = range.offset};
        int rc = window->bytes == NULL ? hr_fail_no_memory()
                                       : hr_data_file_read(chunk->file, call, range.offset,
                                                           range.length, window->bytes);
        if (rc < 0) {
            return rc;
        }
        window->size = range.length;
    }
    *thrift = hr_thrift_over(window->bytes + (offset - window->offset), size);
    return 0;
}

static struct hr_mapped_page parse_location(struct hr_thrift *thrift)
{
    struct hr_mapped_page page = {.first_row = UINT64_MAX};
    uint64_t size = 0;
    for (struct hr_thrift_field field = {0}; hr_thrift_next(thrift, &field);) {
        if (field.key == HR_THRIFT_KEY(1, INT)) {
            page.offset = (uint64_t)hr_thrift_int(thrift);
        } else if (field.key == HR_THRIFT_KEY(2, INT)) {
            size = (uint64_t)hr_thrift_int32(thrift);
        } else if (field.key == HR_THRIFT_KEY(3, INT)) {
            page.first_row = (uint64_t)hr_thrift_int(thrift);
        } else {
            hr_thrift_skip(thrift, &field);
        }
    }
    page.end = page.offset + size;
    return page;
}

/* They must follow each other to the end of the chunk, or else some rows would have no page. */
static int parse_locations(const struct hr_chunk *chunk, struct hr_thrift *thrift,
                           struct hr_array *pages)
{
    struct hr_mapped_page last = {0};
    size_t count = hr_thrift_list(thrift, HR_THRIFT_STRUCT);
    for (size_t i = 0; i < count && !thrift->is_damaged; i++) {
        struct hr_mapped_page *page = hr_array_add(pages, sizeof *page);
        if (page == NULL) {
            return hr_fail_no_memory();
        }
        *page = parse_location(thrift);
        bool follows = i == 0 ? page->offset >= chunk->start && page->first_row == 0
                              : page->offset == last.end && page->first_row > last.first_row;
        hr_thrift_require(thrift, follows && page->end > page->offset &&
                                      page->first_row < chunk->rows &&
                                      page->first_row - last.first_row <= INT32_MAX);
        last = *page;
    }
    hr_thrift_require(thrift, last.end == chunk->end && chunk->rows - last.first_row <= INT32_MAX);
    return 0;
}

int hr_offset_index_read(const struct hr_chunk *chunk, struct hr_call *call, struct hr_array *pages)
{
    struct hr_thrift thrift;
    int rc = fetch(chunk, call, HR_OFFSET_INDEX, &thrift);
    for (struct hr_thrift_field field = {0}; rc == 0 && hr_thrift_next(&thrift, &field);) {
        if (field.key == HR_THRIFT_KEY(1, LIST) && pages->count == 0) {
            rc = parse_locations(chunk, &thrift, pages);
        } else {
            hr_thrift_skip(&thrift, &field);
        }
    }
    if (rc < 0 || thrift.is_damaged) {
        pages->count = 0;
    }
    return rc;
}

int hr_column_index_read(const struct hr_chunk *chunk, struct hr_call *call, size_t page_count,
                         struct hr_column_index *index)
{
    *index = (struct hr_column_index){0};
    const struct {
        uint32_t key;
        enum hr_thrift_type type;
        struct hr_thrift *items;
    } lists[] = {
        {HR_THRIFT_KEY(1, LIST), HR_THRIFT_BOOL, &index->null_pages},
        {HR_THRIFT_KEY(2, LIST), HR_THRIFT_BINARY, &index->mins},
        {HR_THRIFT_KEY(3, LIST), HR_THRIFT_BINARY, &index->maxes},
        {HR_THRIFT_KEY(5, LIST), HR_THRIFT_INT, &index->null_counts},
        {HR_THRIFT_KEY(8, LIST), HR_THRIFT_INT, &index->nan_counts},
    };
    struct hr_thrift thrift;
    int rc = fetch(chunk, call, HR_COLUMN_INDEX, &thrift);
    if (rc < 0) {
        return rc;
    }
    for (struct hr_thrift_field field = {0}; hr_thrift_next(&thrift, &field);) {
        for (size_t i = 0; i < HR_COUNT_OF(lists); i++) {
            if (field.key == lists[i].key) {
                *lists[i].items = thrift;
                size_t count = hr_thrift_list(lists[i].items, lists[i].type);
                hr_thrift_require(&thrift, count == page_count);
            }
        }
        hr_thrift_skip(&thrift, &field);
    }
    return !thrift.is_damaged && index->null_pages.at != NULL && index->mins.at != NULL &&
           index->maxes.at != NULL;
}

static int64_t next_count(struct hr_thrift *counts)
{
    return counts->at != NULL ? hr_thrift_int(counts) : -1;
}

struct hr_statistics hr_column_index_next(struct hr_column_index *index, bool *is_null_page)
{
    *is_null_page = hr_thrift_bool(&index->null_pages);
    return (struct hr_statistics){.min = hr_thrift_binary(&index->mins),
                                  .max = hr_thrift_binary(&index->maxes),
                                  .null_count = next_count(&index->null_counts),
                                  .nan_count = next_count(&index->nan_counts),
                                  .distinct_count = -1};
}
