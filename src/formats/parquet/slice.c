#include "formats/parquet/slice.h"

#include "formats/parquet/chunk_map.h"

/* The units of one chunk. */
struct cutter {
    const struct hr_slice *slice;
    struct hr_pipeline *pipeline;
    const struct hr_chunk *chunk;
    const struct hr_chunk_map *map;
    uint32_t first_field; /* earlier chunks fill those before it */
};

static bool is_filled(const struct cutter *cutter, uint32_t field)
{
    return field != HR_NO_FIELD && field >= cutter->first_field;
}

/* It has no pages yet. NULL without memory. */
static struct hr_parquet_unit *new_unit(const struct cutter *cutter)
{
    const struct hr_chunk *chunk = cutter->chunk;
    const struct hr_parquet_footer *footer = hr_footer_of(chunk->file);
    const struct hr_field *fields = chunk->file->schema.fields;
    const uint32_t *targets = cutter->slice->targets;
    size_t count = 0;
    for (uint32_t i = chunk->column->field; is_filled(cutter, i); i = fields[i].parent) {
        count += targets[i] != HR_NO_FIELD;
    }
    struct hr_parquet_unit *unit = malloc(sizeof *unit + (count * sizeof *unit->nodes));
    if (unit == NULL) {
        return NULL;
    }
    *unit = (struct hr_parquet_unit){
        .unit = {.kind = &hr_parquet_pages, .file = chunk->file, .ranges = unit->ranges},
        .leaf = &chunk->column->leaf,
        .group = chunk->group,
        .codec = chunk->codec,
        .ignores_compressed_flag = footer->faults.clears_compressed_flag,
        .most_values = (uint64_t)chunk->claims->value_count,
        .rows = HR_UNKNOWN_ROWS,
        .builder = cutter->slice->builder,
        .node_count = count,
    };
    for (uint32_t i = chunk->column->field; count > 0; i = fields[i].parent) {
        const struct hr_parquet_place *place = &footer->places[i];
        bool is_list = hr_kind_has_items(fields[i].type.kind);
        if (targets[i] != HR_NO_FIELD) {
            unit->nodes[--count] = (struct hr_parquet_node){targets[i], is_list, place->entry_level,
                                                            place->value_level, place->depth};
        }
    }
    return unit;
}

static void add_range(struct hr_parquet_unit *unit, uint64_t start, uint64_t end)
{
    if (unit->unit.range_count == 1 && unit->ranges[0].offset + unit->ranges[0].length == start) {
        unit->ranges[0].length += end - start;
    } else if (end > start) {
        unit->ranges[unit->unit.range_count++] = (struct hr_range){start, end - start, 0};
    }
}

static int add_whole(const struct cutter *cutter)
{
    const struct hr_chunk *chunk = cutter->chunk;
    struct hr_parquet_unit *unit = new_unit(cutter);
    if (unit == NULL) {
        return hr_fail_no_memory();
    }
    add_range(unit, chunk->start, chunk->end);
    unit->unit.scratch_size = hr_chunk_whole_scratch(chunk);
    unit->value_count = (uint64_t)chunk->claims->value_count;
    /* No page is smaller, so damage cannot make this a reason for much memory. */
    unit->page_count = (uint32_t)hr_min(chunk->claims->page_count, (chunk->end - chunk->start) / 8);
    unit->rows = chunk->rows;
    return hr_pipeline_add(cutter->pipeline, &unit->unit);
}

/* Their share of the chunk's scratch memory, for bytes whose headers are not known. */
static uint64_t share_of_scratch(const struct hr_chunk *chunk, uint64_t size)
{
    return (uint64_t)((unsigned __int128)hr_chunk_whole_scratch(chunk) * size /
                      (chunk->end - chunk->start));
}

static uint64_t page_scratch(const struct cutter *cutter, size_t index)
{
    const struct hr_mapped_page *page = hr_mapped_page(cutter->map, index);
    return cutter->map->has_headers ? hr_chunk_scratch(cutter->chunk, page->header.decoded_size,
                                                       page->header.value_count)
                                    : share_of_scratch(cutter->chunk, page->end - page->offset);
}

/* A unit of the pages from `first` up to `end`, with the dictionary if they may use it. */
static struct hr_parquet_unit *new_part(const struct cutter *cutter, size_t first, size_t end)
{
    const struct hr_chunk_map *map = cutter->map;
    struct hr_parquet_unit *unit = new_unit(cutter);
    if (unit == NULL) {
        return NULL;
    }
    bool uses_dictionary = !map->has_headers;
    for (size_t i = first; i < end; i++) {
        const struct hr_page_header *header = &hr_mapped_page(map, i)->header;
        uses_dictionary |= hr_page_has_indexes(header);
        unit->value_count += header->value_count;
        unit->unit.scratch_size += page_scratch(cutter, i);
    }
    if (uses_dictionary) {
        add_range(unit, cutter->chunk->start, map->dictionary_end);
        unit->unit.scratch_size +=
            share_of_scratch(cutter->chunk, map->dictionary_end - cutter->chunk->start);
    }
    unit->page_count = (uint32_t)hr_min(end - first + unit->unit.range_count, UINT32_MAX);
    add_range(unit, hr_mapped_page(map, first)->offset, hr_mapped_page(map, end - 1)->end);
    return unit;
}

/* Where a unit that starts with the page `first` should end, if not before `end`. */
static size_t find_cut(const struct cutter *cutter, size_t first, size_t end)
{
    uint64_t scratch = page_scratch(cutter, first);
    size_t cut = first + 1;
    while (cut < end && (scratch += page_scratch(cutter, cut)) <= HR_PARQUET_UNIT_SIZE) {
        cut++;
    }
    return cut;
}

/* Adds a whole chunk whose rows are not known, so its units may part within a row. */
static int add_pages(const struct cutter *cutter)
{
    int rc = 0;
    for (size_t first = 0; rc == 0 && first < cutter->map->pages.count;) {
        size_t end = find_cut(cutter, first, cutter->map->pages.count);
        struct hr_parquet_unit *unit = new_part(cutter, first, end);
        rc = unit != NULL ? hr_pipeline_add(cutter->pipeline, &unit->unit) : hr_fail_no_memory();
        first = end;
    }
    return rc;
}

/* The rows that start before a page, which may be the one after the last. */
static uint64_t rows_before(const struct cutter *cutter, size_t page)
{
    return page < cutter->map->pages.count ? hr_mapped_page(cutter->map, page)->first_row
                                           : cutter->chunk->rows;
}

/* The page in which a row starts. For the row after the last, the page after the last. */
static size_t page_of_row(const struct cutter *cutter, uint64_t row)
{
    size_t low = 0;
    size_t high = cutter->map->pages.count;
    while (low < high) {
        size_t middle = high - ((high - low) / 2);
        if (rows_before(cutter, middle) <= row) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return low;
}

static bool is_page_start(const struct cutter *cutter, size_t page, uint64_t row)
{
    return rows_before(cutter, page) == row &&
           (page == cutter->map->pages.count ||
            !hr_mapped_page(cutter->map, page)->starts_within_row);
}

static int add_row_unit(const struct cutter *cutter, uint64_t first_row, uint64_t end_row)
{
    size_t first = page_of_row(cutter, first_row);
    size_t end = page_of_row(cutter, end_row);
    bool ends_within_page = !is_page_start(cutter, end, end_row);
    end += ends_within_page;
    struct hr_parquet_unit *unit = new_part(cutter, first, end);
    if (unit == NULL) {
        return hr_fail_no_memory();
    }
    if (cutter->chunk->column->leaf.max_repetition == 0) {
        unit->value_count = rows_before(cutter, end) - rows_before(cutter, first);
    }
    unit->rows = end_row - first_row;
    unit->is_trimmed = ends_within_page || !is_page_start(cutter, first, first_row);
    unit->skipped_rows = (uint32_t)(first_row - rows_before(cutter, first));
    unit->last_rows = (uint32_t)(end_row - rows_before(cutter, end - 1));
    return hr_pipeline_add(cutter->pipeline, &unit->unit);
}

/* Each unit ends before the first row that starts in some page. */
static int add_rows(const struct cutter *cutter)
{
    uint64_t row = cutter->slice->rows.first;
    uint64_t end_row = row + cutter->slice->rows.count;
    size_t end = page_of_row(cutter, end_row - 1) + 1;
    int rc = 0;
    while (rc == 0 && row < end_row) {
        size_t cut = find_cut(cutter, page_of_row(cutter, row), end);
        uint64_t next = hr_min(rows_before(cutter, cut), end_row);
        rc = add_row_unit(cutter, row, next);
        row = next;
    }
    return rc;
}

static bool needs_map(const struct hr_slice *slice, const struct hr_chunk *chunk)
{
    return slice->rows.count < chunk->rows || hr_chunk_whole_scratch(chunk) > HR_PARQUET_UNIT_LIMIT;
}

static int add_chunk(struct cutter *cutter, struct hr_call *call)
{
    const struct hr_chunk *chunk = cutter->chunk;
    struct hr_row_range rows = cutter->slice->rows;
    if (!needs_map(cutter->slice, chunk)) {
        return add_whole(cutter);
    }
    struct hr_chunk_map *map = hr_chunk_map_of(chunk);
    cutter->map = map;
    int rc = rows.count < chunk->rows ? hr_chunk_count_rows(chunk, call) : 0;
    if (rc == 0) {
        rc = map->has_rows ? add_rows(cutter) : add_pages(cutter);
    }
    if (rows.first + rows.count == chunk->rows) {
        hr_chunk_map_clear(map);
    }
    return rc;
}

/* Lists the wanted chunks, and maps those that must be cut. */
static int prepare(const struct hr_slice *slice, struct hr_call *call, struct hr_array *wanted)
{
    const struct hr_parquet_footer *footer = hr_footer_of(slice->file);
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < footer->column_count; i++) {
        if (slice->targets[footer->columns[i].field] == HR_NO_FIELD) {
            continue;
        }
        struct hr_chunk *chunk = hr_array_add(wanted, sizeof *chunk);
        if (chunk == NULL) {
            return hr_fail_no_memory();
        }
        *chunk = hr_chunk_of(slice->file, slice->group, footer->columns[i].field);
        rc = hr_chunk_check(chunk);
    }
    struct hr_array to_map = {0};
    for (size_t i = 0; rc == 0 && i < wanted->count; i++) {
        struct hr_chunk *chunk = (struct hr_chunk *)wanted->items + i;
        if (needs_map(slice, chunk) && !hr_array_add_pointer(&to_map, chunk)) {
            rc = hr_fail_no_memory();
        }
    }
    rc = rc < 0 ? rc : hr_chunks_map(to_map.items, to_map.count, call);
    free(to_map.items);
    return rc;
}

int hr_parquet_add_slice(const struct hr_slice *slice, struct hr_call *call,
                         struct hr_pipeline *pipeline)
{
    struct hr_array wanted = {0};
    struct cutter cutter = {.slice = slice, .pipeline = pipeline};
    int rc = prepare(slice, call, &wanted);
    for (size_t i = 0; rc == 0 && i < wanted.count; i++) {
        cutter.chunk = (const struct hr_chunk *)wanted.items + i;
        rc = add_chunk(&cutter, call);
        cutter.first_field = cutter.chunk->column->field + 1;
    }
    free(wanted.items);
    return rc;
}
