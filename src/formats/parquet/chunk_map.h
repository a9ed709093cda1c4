/* Where a chunk's pages lie, for reading a part of it. */
#ifndef HR_PARQUET_CHUNK_MAP_H
#define HR_PARQUET_CHUNK_MAP_H

#include "formats/parquet/index.h"

/* Zeroed, it is of no chunk. */
struct hr_chunk_map {
    size_t group;
    struct hr_array pages;   /* of struct hr_mapped_page */
    uint64_t dictionary_end; /* the chunk's start if it has none */
    bool has_headers;        /* or else it is from the offset index */
    bool has_rows;           /* each page's `first_row` and `starts_within_row` are known */
};

static inline struct hr_mapped_page *hr_mapped_page(const struct hr_chunk_map *map, size_t index)
{
    return (struct hr_mapped_page *)map->pages.items + index;
}

/* The one that its file keeps for its column. */
struct hr_chunk_map *hr_chunk_map_of(const struct hr_chunk *chunk);

/* Makes those maps be of these chunks, which are of one file and have been checked. */
int hr_chunks_map(const struct hr_chunk *const *chunks, size_t count, struct hr_call *call);

/* Gives a mapped chunk its rows, from the levels of each page. */
int hr_chunk_count_rows(const struct hr_chunk *chunk, struct hr_call *call);

void hr_chunk_map_clear(struct hr_chunk_map *map);

#endif
