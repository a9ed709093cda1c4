#include "formats/parquet/footer.h"

#include <inttypes.h>
#include <string.h>

#include "formats/parquet/schema.h"

#define MAX_ELEMENTS 1000000
#define MAX_ROWS ((uint64_t)1 << 56)
#define BIT(id) (1U << (id))

struct parser {
    struct hr_thrift thrift;
    struct hr_data_file *file;
    struct hr_array elements;
    struct hr_array chunks;
    struct hr_array rows;
    size_t chunks_per_group;
    struct hr_thrift orders; /* at their list, if there is one */
    struct hr_thrift_binary arrow_schema;
};

/* Notes where a struct lies, for the few callers that will want its contents. */
static uint32_t defer(struct parser *parser, const struct hr_thrift_field *field)
{
    uint32_t place = (uint32_t)(parser->thrift.at - hr_footer_of(parser->file)->bytes);
    hr_thrift_skip(&parser->thrift, field);
    return place;
}

static uint32_t parse_encodings(struct hr_thrift *thrift)
{
    uint32_t encodings = 0;
    for (size_t count = hr_thrift_list(thrift, HR_THRIFT_INT); count > 0; count--) {
        encodings |= BIT(hr_min((uint64_t)hr_thrift_int(thrift), 31));
    }
    return encodings;
}

static uint32_t parse_page_count(struct hr_thrift *thrift)
{
    uint32_t pages = 0;
    for (size_t count = hr_thrift_list(thrift, HR_THRIFT_STRUCT); count > 0; count--) {
        for (struct hr_thrift_field field = {0}; hr_thrift_next(thrift, &field);) {
            if (field.key == HR_THRIFT_KEY(3, INT)) {
                pages += (uint32_t)hr_thrift_int(thrift);
            } else {
                hr_thrift_skip(thrift, &field);
            }
        }
    }
    return pages;
}

static void parse_chunk_metadata(struct parser *parser, struct hr_parquet_chunk *chunk)
{
    struct hr_thrift *thrift = &parser->thrift;
    uint32_t missing = BIT(1) | BIT(4) | BIT(5) | BIT(6) | BIT(7) | BIT(9);
    for (struct hr_thrift_field field = {0}; hr_thrift_next(thrift, &field);) {
        switch (field.key) {
        case HR_THRIFT_KEY(1, INT):
            chunk->type = hr_thrift_int32(thrift);
            break;
        case HR_THRIFT_KEY(2, LIST):
            chunk->encodings = parse_encodings(thrift);
            break;
        case HR_THRIFT_KEY(4, INT):
            chunk->codec = hr_thrift_int32(thrift);
            break;
        case HR_THRIFT_KEY(5, INT):
            chunk->value_count = hr_thrift_int(thrift);
            break;
        case HR_THRIFT_KEY(6, INT):
            chunk->decoded_size = hr_thrift_int(thrift);
            break;
        case HR_THRIFT_KEY(7, INT):
            chunk->size = hr_thrift_int(thrift);
            break;
        case HR_THRIFT_KEY(9, INT):
            chunk->data_offset = hr_thrift_int(thrift);
            break;
        case HR_THRIFT_KEY(11, INT):
            chunk->dictionary_offset = hr_thrift_int(thrift);
            break;
        case HR_THRIFT_KEY(12, STRUCT):
            chunk->statistics = defer(parser, &field);
            break;
        case HR_THRIFT_KEY(13, LIST):
            chunk->page_count = parse_page_count(thrift);
            break;
        case HR_THRIFT_KEY(16, STRUCT):
            chunk->size_statistics = defer(parser, &field);
            break;
        default:
            hr_thrift_skip(thrift, &field);
            continue;
        }
        missing &= ~BIT(field.id);
    }
    hr_thrift_require(thrift, missing == 0);
}

static void parse_chunk(struct parser *parser, struct hr_parquet_chunk *chunk)
{
    struct hr_thrift *thrift = &parser->thrift;
    *chunk = (struct hr_parquet_chunk){0};
    bool has_metadata = false;
    for (struct hr_thrift_field field = {0}; hr_thrift_next(thrift, &field);) {
        switch (field.key) {
        case HR_THRIFT_KEY(1, BINARY):
            chunk->is_elsewhere = hr_thrift_binary(thrift).size > 0;
            break;
        case HR_THRIFT_KEY(3, STRUCT):
            parse_chunk_metadata(parser, chunk);
            has_metadata = true;
            break;
        case HR_THRIFT_KEY(4, INT):
            chunk->index_offsets[HR_OFFSET_INDEX] = hr_thrift_int(thrift);
            break;
        case HR_THRIFT_KEY(5, INT):
            chunk->index_sizes[HR_OFFSET_INDEX] = hr_thrift_int32(thrift);
            break;
        case HR_THRIFT_KEY(6, INT):
            chunk->index_offsets[HR_COLUMN_INDEX] = hr_thrift_int(thrift);
            break;
        case HR_THRIFT_KEY(7, INT):
            chunk->index_sizes[HR_COLUMN_INDEX] = hr_thrift_int32(thrift);
            break;
        case HR_THRIFT_KEY(8, STRUCT):
        case HR_THRIFT_KEY(9, BINARY):
            chunk->is_encrypted = true;
            hr_thrift_skip(thrift, &field);
            break;
        default:
            hr_thrift_skip(thrift, &field);
        }
    }
    hr_thrift_require(thrift, has_metadata || chunk->is_encrypted);
}

static int parse_chunks(struct parser *parser)
{
    size_t count = hr_thrift_list(&parser->thrift, HR_THRIFT_STRUCT);
    for (; count > 0 && !parser->thrift.is_damaged; count--) {
        struct hr_parquet_chunk *chunk = hr_array_add(&parser->chunks, sizeof *chunk);
        if (chunk == NULL) {
            return hr_fail_no_memory();
        }
        parse_chunk(parser, chunk);
    }
    return 0;
}

static int parse_group(struct parser *parser)
{
    struct hr_thrift *thrift = &parser->thrift;
    size_t first = parser->chunks.count;
    int64_t rows = -1;
    int rc = 0;
    for (struct hr_thrift_field field = {0}; rc == 0 && hr_thrift_next(thrift, &field);) {
        if (field.key == HR_THRIFT_KEY(1, LIST)) {
            rc = parse_chunks(parser);
        } else if (field.key == HR_THRIFT_KEY(3, INT)) {
            rows = hr_thrift_int(thrift);
        } else {
            hr_thrift_skip(thrift, &field);
        }
    }
    if (parser->rows.count == 0) {
        parser->chunks_per_group = parser->chunks.count;
    }
    hr_thrift_require(thrift,
                      rows >= 0 && parser->chunks.count - first == parser->chunks_per_group);
    uint64_t *entry = rc == 0 ? hr_array_add(&parser->rows, sizeof *entry) : NULL;
    if (entry == NULL) {
        return hr_fail_no_memory();
    }
    *entry = (uint64_t)rows;
    return 0;
}

static int parse_element(struct parser *parser)
{
    if (parser->elements.count == MAX_ELEMENTS) {
        return hr_fail_format("its schema has more than %d fields", MAX_ELEMENTS);
    }
    struct hr_parquet_element *element = hr_array_add(&parser->elements, sizeof *element);
    if (element == NULL) {
        return hr_fail_no_memory();
    }
    hr_parquet_element_parse(&parser->thrift, element);
    return 0;
}

static int parse_key_value(struct parser *parser)
{
    static const char arrow_key[] = "ARROW:schema";
    struct hr_thrift *thrift = &parser->thrift;
    struct hr_thrift_binary key = {0};
    struct hr_thrift_binary value = {thrift->at, 0};
    for (struct hr_thrift_field field = {0}; hr_thrift_next(thrift, &field);) {
        if (field.key == HR_THRIFT_KEY(1, BINARY)) {
            key = hr_thrift_binary(thrift);
        } else if (field.key == HR_THRIFT_KEY(2, BINARY)) {
            value = hr_thrift_binary(thrift);
        } else {
            hr_thrift_skip(thrift, &field);
        }
    }
    if (key.bytes == NULL) {
        hr_thrift_require(thrift, false);
        return 0;
    }
    if (key.size == strlen(arrow_key) && memcmp(key.bytes, arrow_key, key.size) == 0) {
        parser->arrow_schema = value;
        return 0;
    }
    return hr_metadata_add(&parser->file->schema.metadata, (const char *)key.bytes, key.size,
                           (const char *)value.bytes, value.size);
}

static int parse_each(struct parser *parser, int (*parse)(struct parser *parser))
{
    int rc = 0;
    size_t count = hr_thrift_list(&parser->thrift, HR_THRIFT_STRUCT);
    for (; rc == 0 && count > 0 && !parser->thrift.is_damaged; count--) {
        rc = parse(parser);
    }
    return rc;
}

/* It passes over the file's own count of rows, which some writers leave at 0. */
static int parse_file(struct parser *parser)
{
    struct hr_thrift *thrift = &parser->thrift;
    bool has_groups = false;
    int rc = 0;
    for (struct hr_thrift_field field = {0}; rc == 0 && hr_thrift_next(thrift, &field);) {
        switch (field.key) {
        case HR_THRIFT_KEY(2, LIST):
            rc = parse_each(parser, parse_element);
            break;
        case HR_THRIFT_KEY(4, LIST):
            rc = parse_each(parser, parse_group);
            has_groups = true;
            break;
        case HR_THRIFT_KEY(5, LIST):
            rc = parse_each(parser, parse_key_value);
            break;
        case HR_THRIFT_KEY(6, BINARY):
            hr_footer_of(parser->file)->faults = hr_parquet_writer_faults(hr_thrift_binary(thrift));
            break;
        case HR_THRIFT_KEY(7, LIST):
            parser->orders = *thrift;
            hr_thrift_skip(thrift, &field);
            break;
        default:
            hr_thrift_skip(thrift, &field);
        }
    }
    hr_thrift_require(thrift, has_groups && parser->elements.count > 0);
    return rc == 0 && thrift->is_damaged ? hr_fail_format("its footer is damaged") : rc;
}

static void set_orders(struct hr_parquet_footer *footer, struct hr_thrift *thrift)
{
    size_t count = hr_thrift_list(thrift, HR_THRIFT_STRUCT);
    for (uint32_t i = 0; count > 0 && i < footer->column_count; i++) {
        unsigned order = count == footer->column_count ? hr_thrift_choice(thrift) : 0;
        footer->columns[i].order =
            order > 0 && order < HR_ORDER_UNKNOWN ? (enum hr_column_order)order : HR_ORDER_UNKNOWN;
    }
}

/* Callers size memory by the rows before they read any column, so some column must vouch. */
static bool are_rows_plausible(const struct hr_parquet_footer *footer, size_t group, uint64_t rows)
{
    for (uint32_t i = 0; i < footer->column_count; i++) {
        const struct hr_parquet_chunk *chunk = &footer->chunks[(group * footer->column_count) + i];
        int64_t values = chunk->value_count;
        if (chunk->is_encrypted || (rows == 0 ? values == 0 : values >= (int64_t)rows)) {
            return true;
        }
    }
    return footer->column_count == 0;
}

static int check_groups(const struct hr_data_file *file, size_t chunks_per_group)
{
    const struct hr_parquet_footer *footer = hr_footer_of(file);
    if (file->group_count > 0 && chunks_per_group != footer->column_count) {
        return hr_fail_format("its footer is damaged: the schema has %" PRIu32
                              " columns, and the row groups %zu",
                              footer->column_count, chunks_per_group);
    }
    uint64_t total = 0;
    for (size_t group = 0; group < file->group_count; group++) {
        uint64_t rows = file->group_rows[group];
        total += rows;
        if (total > MAX_ROWS || !are_rows_plausible(footer, group, rows)) {
            return hr_fail_format("its footer is damaged: row group %zu claims %" PRIu64
                                  " rows, which its columns do not have",
                                  group, rows);
        }
    }
    return 0;
}

int hr_parquet_footer_parse(struct hr_data_file *file, unsigned timestamp_scale)
{
    struct hr_parquet_footer *footer = hr_footer_of(file);
    struct parser parser = {.thrift = hr_thrift_over(footer->bytes, footer->size), .file = file};
    int rc = parse_file(&parser);
    footer->chunks = parser.chunks.items;
    file->group_rows = parser.rows.items;
    file->group_count = parser.rows.count;
    if (rc == 0) {
        rc = hr_parquet_schema_build(file, parser.elements.items, (uint32_t)parser.elements.count,
                                     parser.arrow_schema, timestamp_scale);
    }
    free(parser.elements.items);
    if (rc == 0 && parser.orders.at != NULL) {
        set_orders(footer, &parser.orders);
    }
    return rc < 0 ? rc : check_groups(file, parser.chunks_per_group);
}
