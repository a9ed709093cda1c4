/*
 * A chunk's page index, which is read when it is first needed. It only spares work, so a damaged
 * one counts as absent.
 */
#ifndef HR_PARQUET_INDEX_H
#define HR_PARQUET_INDEX_H

#include "formats/parquet/chunk.h"

/* A data page that has values. */
struct hr_mapped_page {
    uint64_t offset;
    uint64_t end;
    uint64_t first_row; /* the rows that start before it */
    bool starts_within_row;
    struct hr_page_header header; /* zeros if the page is known from an index */
};

/* Adds the chunk's struct hr_mapped_page to an empty array, or none. It must have been checked. */
int hr_offset_index_read(const struct hr_chunk *chunk, struct hr_call *call,
                         struct hr_array *pages);

/* Each of its lists, at the next page's item. One that is absent has no bytes left. */
struct hr_column_index {
    struct hr_thrift null_pages;
    struct hr_thrift mins;
    struct hr_thrift maxes;
    struct hr_thrift null_counts;
    struct hr_thrift nan_counts;
};

/* Returns 1 if it has one for so many pages, and else 0. It lasts until the file's next. */
int hr_column_index_read(const struct hr_chunk *chunk, struct hr_call *call, size_t page_count,
                         struct hr_column_index *index);

/* Gives the next page's, and says whether it claims to have only nulls. */
struct hr_statistics hr_column_index_next(struct hr_column_index *index, bool *is_null_page);

#endif
