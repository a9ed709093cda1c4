#include "formats/parquet/page_plan.h"

#include "base/arith.h"

#define TYPE(name) (1U << HR_PARQUET_##name)

static const struct {
    const char *name;
    unsigned types; /* that may have it */
} encodings[] = {
    [HR_PLAIN] = {"PLAIN", ~0U},
    [HR_PLAIN_DICTIONARY] = {"PLAIN_DICTIONARY", ~0U},
    [HR_RLE] = {"RLE", TYPE(BOOLEAN)},
    [HR_BIT_PACKED] = {"BIT_PACKED", 0},
    [HR_DELTA_BINARY_PACKED] = {"DELTA_BINARY_PACKED", TYPE(INT32) | TYPE(INT64)},
    [HR_DELTA_LENGTH_BYTE_ARRAY] = {"DELTA_LENGTH_BYTE_ARRAY", TYPE(BYTE_ARRAY)},
    [HR_DELTA_BYTE_ARRAY] = {"DELTA_BYTE_ARRAY", TYPE(BYTE_ARRAY) | TYPE(FIXED_LEN_BYTE_ARRAY)},
    [HR_RLE_DICTIONARY] = {"RLE_DICTIONARY", ~0U},
    [HR_BYTE_STREAM_SPLIT] = {"BYTE_STREAM_SPLIT", TYPE(INT32) | TYPE(INT64) | TYPE(FLOAT) |
                                                       TYPE(DOUBLE) | TYPE(FIXED_LEN_BYTE_ARRAY)},
    [HR_ALP] = {"ALP", 0},
};

/* What follows the levels of version 2, or else all of the page. */
struct data {
    uint32_t start;
    uint32_t size;
    uint32_t decoded_size;
    bool is_compressed;
};

static struct data data_of(const struct hr_parquet_unit *unit, const struct hr_page_header *header)
{
    bool is_v2 = header->type == HR_DATA_PAGE_V2;
    uint32_t start = is_v2 ? header->repetition_size + header->definition_size : 0;
    struct data data = {start, header->size - start, header->decoded_size - start,
                        unit->codec != HR_CODEC_NONE &&
                            (!is_v2 || header->is_compressed || unit->ignores_compressed_flag)};
    data.decoded_size = data.is_compressed ? data.decoded_size : data.size;
    data.is_compressed &= data.decoded_size > 0;
    return data;
}

/* The scratch memory for the values of a data page or a dictionary. */
static uint64_t values_size(const struct hr_parquet_leaf *leaf, const struct hr_page_header *header,
                            uint32_t decoded_size, uint32_t dictionary_count)
{
    uint64_t count = header->value_count;
    switch (hr_page_has_data(header) ? header->encoding : HR_PLAIN) {
    case HR_PLAIN: /* where each string has a length of 4 bytes */
        return leaf->type == HR_PARQUET_BYTE_ARRAY
                   ? (hr_min(count, decoded_size / sizeof(uint32_t)) + 1) * sizeof(uint32_t)
                   : 0;
    case HR_DELTA_LENGTH_BYTE_ARRAY:
        return (count + 1) * sizeof(uint32_t);
    case HR_RLE:
        return count;
    case HR_DELTA_BINARY_PACKED:
        return count * leaf->width;
    case HR_BYTE_STREAM_SPLIT:
        return hr_min(count * leaf->width, decoded_size);
    case HR_DELTA_BYTE_ARRAY:
        return HR_PREFIX_ARRAYS * (count + 1) * sizeof(uint32_t);
    default:
        return count * hr_index_width(dictionary_count);
    }
}

static int check_encoding(const struct hr_parquet_leaf *leaf, unsigned encoding)
{
    if (encoding >= HR_COUNT_OF(encodings) || encodings[encoding].name == NULL) {
        return hr_fail_format("a page has the unknown encoding %u", encoding);
    }
    bool is_empty_split = encoding == HR_BYTE_STREAM_SPLIT && leaf->width == 0;
    if ((encodings[encoding].types >> leaf->type & 1) == 0 || is_empty_split) {
        return hr_fail_format("a page has the encoding %s, which is not supported for its type",
                              encodings[encoding].name);
    }
    return 0;
}

static bool suits_levels(unsigned max_level, unsigned encoding)
{
    return max_level == 0 || encoding == HR_RLE || encoding == HR_BIT_PACKED;
}

static int check_data_page(const struct hr_parquet_leaf *leaf, const struct hr_page_header *header,
                           bool has_dictionary)
{
    if (header->type == HR_DATA_PAGE_V2
            ? header->repetition_size + header->definition_size >
                  hr_min(header->size, header->decoded_size)
            : !suits_levels(leaf->max_repetition, header->repetition_encoding) ||
                  !suits_levels(leaf->max_definition, header->definition_encoding)) {
        return hr_fail_format("a page's levels have an invalid size or encoding");
    }
    /* A page of nulls needs none, and without one any index is found to be out of range. */
    if (hr_page_has_indexes(header) && !has_dictionary && leaf->max_definition == 0) {
        return hr_fail_format("a page needs a dictionary, and there is none");
    }
    return check_encoding(leaf, header->encoding);
}

static int check_dictionary(const struct hr_parquet_unit *unit, const struct hr_page_header *header,
                            bool is_first)
{
    const struct hr_parquet_leaf *leaf = unit->leaf;
    uint64_t bits = leaf->type == HR_PARQUET_BOOLEAN      ? 1
                    : leaf->type == HR_PARQUET_BYTE_ARRAY ? 32
                                                          : 8 * (uint64_t)leaf->width;
    if (!is_first) {
        return hr_fail_format("a dictionary follows another page");
    }
    if (header->encoding != HR_PLAIN && header->encoding != HR_PLAIN_DICTIONARY) {
        return hr_fail_format("its dictionary has an encoding other than PLAIN");
    }
    return bits == 0 ||
                   header->value_count <= 8 * (uint64_t)data_of(unit, header).decoded_size / bits
               ? 0
               : hr_fail_format("its dictionary is too short for its values");
}

/* Returns room for the task, or NULL if there is no memory. */
static void *add_task(struct hr_page_list *list, const struct hr_parquet_unit *unit, size_t size)
{
    return hr_array_add_pointer(&list->units, (void *)unit) ? hr_array_add(&list->tasks, size)
                                                            : NULL;
}

/* No sound stream decodes to more than so many times its size. */
static uint64_t greatest_ratio(hr_codec codec)
{
    return codec == HR_CODEC_BROTLI ? 1U << 24 : codec == HR_CODEC_ZSTD ? 1U << 19 : 1032;
}

static int measure_page(struct hr_page_plan *plan, const struct hr_parquet_unit *unit,
                        const struct hr_found_page *found, uint32_t dictionary_count)
{
    const struct hr_parquet_leaf *leaf = unit->leaf;
    const struct hr_page_header *header = &found->header;
    struct data data = data_of(unit, header);
    uint64_t levels = (leaf->max_repetition > 0) + (leaf->max_definition > 0);
    plan->scratch_size +=
        sizeof(struct hr_page) + sizeof(struct hr_page_checksum) +
        hr_scratch_size(values_size(leaf, header, data.decoded_size, dictionary_count)) +
        (levels * hr_scratch_size(header->value_count)) +
        (unit->node_count * hr_segment_scratch_size(header->value_count));
    if (!data.is_compressed) {
        return 0;
    }
    if (data.decoded_size > data.size * greatest_ratio(unit->codec)) {
        return hr_fail_format("a page claims that its %u bytes decode to %u", data.size,
                              data.decoded_size);
    }
    struct hr_coded *stream = add_task(&plan->streams[unit->codec], unit, sizeof *stream);
    if (stream == NULL) {
        return hr_fail_no_memory();
    }
    *stream = (struct hr_coded){
        .source = found->body + data.start, .size = data.size, .decoded_size = data.decoded_size};
    plan->scratch_size += hr_scratch_size(data.decoded_size);
    return 0;
}

int hr_page_plan_measure(struct hr_page_plan *plan, const struct hr_parquet_unit *unit,
                         const struct hr_found_page *pages, size_t count)
{
    const struct hr_page_header *dictionary = NULL;
    bool is_first = true;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        const struct hr_page_header *header = &pages[i].header;
        if (header->type == HR_DICTIONARY_PAGE) {
            rc = check_dictionary(unit, header, is_first);
            dictionary = header;
        } else if (hr_page_has_values(&pages[i].header)) {
            rc = check_data_page(unit->leaf, header, dictionary != NULL);
        } else {
            continue;
        }
        if (rc == 0) {
            rc = measure_page(plan, unit, &pages[i],
                              dictionary != NULL ? dictionary->value_count : 0);
        }
        is_first = false;
    }
    return rc;
}

/* The state of one unit's planning. */
struct planner {
    struct hr_page_plan *plan;
    struct hr_unit_batch *batch;
    const struct hr_parquet_unit *unit;
    struct hr_page dictionary;
};

static int add_checksum(const struct planner *planner, const struct hr_found_page *found)
{
    struct hr_page_checksum *task =
        add_task(&planner->plan->checksums, planner->unit, sizeof *task);
    if (task == NULL) {
        return hr_fail_no_memory();
    }
    *task = (struct hr_page_checksum){found->body, found->header.size, found->header.checksum};
    return 0;
}

/* A page that is not compressed is decoded where it has landed. */
static int locate_data(const struct planner *planner, const struct hr_found_page *found,
                       struct hr_page *page)
{
    struct data data = data_of(planner->unit, &found->header);
    page->data = found->body + data.start;
    page->size = data.decoded_size;
    if (!data.is_compressed) {
        return 0;
    }
    hr_codec codec = planner->unit->codec;
    struct hr_coded *stream = (struct hr_coded *)planner->plan->streams[codec].tasks.items +
                              planner->plan->placed_streams[codec]++;
    int rc = hr_queue_alloc(planner->batch->queue, page->size, &stream->destination);
    page->data = stream->destination;
    return rc;
}

static int allocate(const struct planner *planner, const struct hr_page_header *header,
                    struct hr_page *page)
{
    struct hr_queue *queue = planner->batch->queue;
    uint64_t size = values_size(planner->unit->leaf, header, page->size, page->dictionary_count);
    int rc = hr_queue_alloc(queue, size, &page->scratch);
    if (rc == 0 && page->max_repetition > 0) {
        rc = hr_queue_alloc(queue, page->count, &page->repetitions);
    }
    if (rc == 0 && page->max_definition > 0) {
        rc = hr_queue_alloc(queue, page->count, &page->definitions);
    }
    return rc;
}

/* Values that stay in the page are located by the kernel, which finds where the levels end. */
static void describe_values(const struct planner *planner, const struct hr_page *page,
                            struct hr_segment *segment)
{
    bool has_bounds = page->type == HR_PARQUET_BYTE_ARRAY;
    segment->form = planner->unit->leaf->form;
    segment->width = page->width;
    if (page->encoding == HR_RLE_DICTIONARY) {
        segment->indexes = page->scratch;
        segment->index_width = page->index_width;
        page = &planner->dictionary;
        segment->values = page->data;
    } else if (page->encoding == HR_RLE) {
        segment->form = segment->form == HR_FORM_BITS ? HR_FORM_UNSIGNED : segment->form;
        segment->width = 1;
        segment->values = page->scratch;
    } else if (page->encoding == HR_DELTA_BINARY_PACKED || page->encoding == HR_BYTE_STREAM_SPLIT) {
        segment->values = page->scratch;
    }
    segment->bounds = has_bounds ? page->scratch : 0;
    segment->gap = has_bounds && page->encoding == HR_PLAIN ? sizeof(uint32_t) : 0;
}

static int add_segments(const struct planner *planner, struct hr_page *page)
{
    const struct hr_parquet_unit *unit = planner->unit;
    struct hr_segments *segments = &planner->batch->segments;
    page->segments = segments->items.count * sizeof(struct hr_segment);
    page->segment_count = (uint32_t)unit->node_count;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < unit->node_count; i++) {
        const struct hr_parquet_node *node = &unit->nodes[i];
        struct hr_segment segment = {.repetitions =
                                         node->depth < page->max_repetition ? page->repetitions : 0,
                                     .end = page->count,
                                     .form = node->is_list ? HR_FORM_ITEMS : HR_FORM_NONE,
                                     .definition = page->max_definition,
                                     .entry_level = node->entry_level,
                                     .value_level = node->value_level,
                                     .depth = node->depth};
        if (i + 1 == unit->node_count) {
            describe_values(planner, page, &segment);
        }
        struct hr_target target = {unit->builder, node->target, unit->leaf->scale, unit};
        rc = hr_segments_add(segments, target, &segment);
    }
    return rc;
}

static struct hr_page describe_page(const struct planner *planner,
                                    const struct hr_found_page *found)
{
    const struct hr_parquet_leaf *leaf = planner->unit->leaf;
    const struct hr_page_header *header = &found->header;
    struct hr_page page = {.count = header->value_count,
                           .width = leaf->width,
                           .skipped_rows = HR_ALL_ROWS,
                           .last_rows = HR_ALL_ROWS,
                           .page_type = header->type,
                           .type = leaf->type,
                           .encoding = HR_PLAIN};
    if (hr_page_has_data(header)) {
        bool is_v2 = header->type == HR_DATA_PAGE_V2;
        page.levels = found->body;
        page.repetition_size = header->repetition_size;
        page.definition_size = header->definition_size;
        page.dictionary_count = planner->dictionary.count;
        page.index_width = hr_page_has_indexes(header) ? hr_index_width(page.dictionary_count) : 1;
        page.encoding = hr_page_has_indexes(header) ? HR_RLE_DICTIONARY : header->encoding;
        page.repetition_encoding = is_v2 ? HR_RLE : header->repetition_encoding;
        page.definition_encoding = is_v2 ? HR_RLE : header->definition_encoding;
        page.max_repetition = leaf->max_repetition;
        page.max_definition = leaf->max_definition;
    }
    return page;
}

static int add_page(struct planner *planner, const struct hr_found_page *found, bool is_first,
                    bool is_last)
{
    const struct hr_parquet_unit *unit = planner->unit;
    struct hr_page page = describe_page(planner, found);
    page.skipped_rows = is_first && unit->is_trimmed ? unit->skipped_rows : HR_ALL_ROWS;
    page.last_rows = is_last && unit->is_trimmed ? unit->last_rows : HR_ALL_ROWS;
    int rc = found->header.has_checksum ? add_checksum(planner, found) : 0;
    rc = rc != 0 ? rc : locate_data(planner, found, &page);
    rc = rc != 0 ? rc : allocate(planner, &found->header, &page);
    if (page.page_type == HR_DICTIONARY_PAGE) {
        planner->dictionary = page;
        if (page.type != HR_PARQUET_BYTE_ARRAY) {
            return rc;
        }
    } else if (rc == 0) {
        rc = add_segments(planner, &page);
    }
    struct hr_page *task =
        rc == 0 ? add_task(&planner->plan->pages, planner->unit, sizeof *task) : NULL;
    if (task == NULL) {
        return rc != 0 ? rc : hr_fail_no_memory();
    }
    *task = page;
    planner->plan->has_prefixes |= page.encoding == HR_DELTA_BYTE_ARRAY;
    return 0;
}

int hr_page_plan_add(struct hr_page_plan *plan, struct hr_unit_batch *batch,
                     const struct hr_parquet_unit *unit, const struct hr_found_page *pages,
                     size_t count)
{
    struct planner planner = {.plan = plan, .batch = batch, .unit = unit};
    size_t end = count;
    while (end > 0 && !hr_page_has_values(&pages[end - 1].header)) {
        end--;
    }
    bool is_first = true;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (hr_page_has_values(&pages[i].header)) {
            rc = add_page(&planner, &pages[i], is_first, i + 1 == end);
            is_first = false;
        } else if (pages[i].header.type == HR_DICTIONARY_PAGE) {
            rc = add_page(&planner, &pages[i], false, false);
        }
    }
    return rc;
}

static void free_list(struct hr_page_list *list)
{
    free(list->tasks.items);
    free(list->units.items);
}

void hr_page_plan_free(struct hr_page_plan *plan)
{
    free_list(&plan->checksums);
    free_list(&plan->pages);
    for (size_t i = 0; i < HR_CODEC_COUNT; i++) {
        free_list(&plan->streams[i]);
    }
}
