#include "formats/parquet/zones.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "formats/parquet/index.h"

/* Whether its values sort as signed numbers, as all did before there were column orders. */
static bool has_old_order(const struct hr_parquet_column *column)
{
    enum hr_form form = column->leaf.form;
    return column->has_order && column->order != HR_ORDER_UNKNOWN &&
           (form == HR_FORM_SIGNED || form == HR_FORM_FLOAT || form == HR_FORM_BITS);
}

static bool has_new_order(const struct hr_chunk *chunk, struct hr_type type)
{
    const struct hr_parquet_column *column = chunk->column;
    struct hr_writer_faults faults = hr_footer_of(chunk->file)->faults;
    if (!column->has_order) {
        return false;
    }
    if (column->leaf.form == HR_FORM_INT96 || column->order == HR_ORDER_INT96) {
        return column->leaf.form == HR_FORM_INT96 && column->order == HR_ORDER_INT96;
    }
    if (column->order == HR_ORDER_IEEE_754) {
        return type.kind == HR_COLUMN_FLOAT;
    }
    bool is_misordered = column->leaf.form == HR_FORM_BIG_ENDIAN ? faults.misorders_byte_decimals
                                                                 : faults.misorders_unsigned;
    return has_old_order(column) || (column->order == HR_ORDER_OF_TYPE && !is_misordered);
}

static uint64_t little_endian(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

static bool parse_integer(struct hr_thrift_binary bound, bool is_signed, struct hr_type type,
                          __int128 *integer)
{
    uint64_t bits = little_endian(bound.bytes, bound.size);
    *integer = !is_signed ? (__int128)bits : bound.size == 4 ? (int32_t)bits : (int64_t)bits;
    if (type.width >= bound.size) {
        return true;
    }
    /* A bound that the narrow type cannot hold says nothing of the values once they are narrow. */
    __int128 range = (__int128)1 << (8 * type.width);
    __int128 lowest = is_signed ? -range / 2 : 0;
    return *integer >= lowest && *integer < lowest + range;
}

/* It may be shorter than the column's values. */
static bool parse_big_endian(struct hr_thrift_binary bound, __int128 *integer)
{
    if (bound.size == 0) {
        return false;
    }
    *integer = bound.bytes[0] < 0x80 ? 0 : -1;
    for (size_t i = 0; i < bound.size; i++) {
        if (*integer >> 119 != 0 && *integer >> 119 != -1) {
            return false;
        }
        *integer = (*integer * 256) + bound.bytes[i];
    }
    return true;
}

static bool parse_int96(const uint8_t *bytes, unsigned scale, bool is_max, __int128 *integer)
{
    uint64_t nanoseconds = little_endian(bytes, 8);
    int32_t day = (int32_t)little_endian(bytes + 8, 4);
    uint64_t unit = 1;
    for (unsigned digits = scale; digits < 9; digits++) {
        unit *= 10;
    }
    *integer = (((__int128)day - HR_JULIAN_DAY_OF_1970) * (HR_NANOSECONDS_A_DAY / unit)) +
               (is_max ? hr_divide_up(nanoseconds, unit) : nanoseconds / unit);
    return day > 0 && nanoseconds < HR_NANOSECONDS_A_DAY;
}

static bool parse_real(struct hr_thrift_binary bound, bool is_max, double *real)
{
    if (bound.size == sizeof(double)) {
        memcpy(real, bound.bytes, sizeof *real);
    } else {
        float narrow;
        uint32_t bits = bound.size == sizeof narrow
                            ? (uint32_t)little_endian(bound.bytes, 4)
                            : hr_widen_half((uint32_t)little_endian(bound.bytes, 2));
        memcpy(&narrow, &bits, sizeof narrow);
        *real = narrow;
    }
    if (*real == 0) {
        *real = is_max ? 0.0 : -0.0;
    }
    return !isnan(*real);
}

static bool parse_bound(const struct hr_parquet_leaf *leaf, struct hr_type type,
                        struct hr_thrift_binary bound, bool is_max, struct hr_scalar *scalar)
{
    if (type.kind == HR_COLUMN_FLOAT) {
        return bound.size == leaf->width && parse_real(bound, is_max, &scalar->real);
    }
    switch (leaf->form) {
    case HR_FORM_BITS:
        scalar->integer = bound.size == 1 ? bound.bytes[0] : 2;
        return scalar->integer <= 1;
    case HR_FORM_SIGNED:
    case HR_FORM_UNSIGNED:
        return bound.size == leaf->width &&
               parse_integer(bound, leaf->form == HR_FORM_SIGNED, type, &scalar->integer);
    case HR_FORM_BIG_ENDIAN:
        return parse_big_endian(bound, &scalar->integer);
    case HR_FORM_INT96:
        return bound.size == leaf->width &&
               parse_int96(bound.bytes, type.scale, is_max, &scalar->integer);
    default:
        scalar->bytes = bound.bytes;
        scalar->size = bound.size;
        return true;
    }
}

/* Only one of a scalar's members is set, and the others are equal. */
static bool is_above(const struct hr_scalar *one, const struct hr_scalar *other)
{
    size_t common = hr_min(one->size, other->size);
    int order = common > 0 ? memcmp(one->bytes, other->bytes, common) : 0;
    return one->integer > other->integer || one->real > other->real || order > 0 ||
           (order == 0 && one->size > other->size);
}

/* A writer that got one bound wrong, as by comparing with NaN, may have spoilt the other too. */
static void set_bounds(const struct hr_parquet_leaf *leaf, struct hr_thrift_binary min,
                       struct hr_thrift_binary max, struct hr_zone *zone)
{
    struct hr_zone bounded = *zone;
    bounded.has_min = min.bytes != NULL;
    bounded.has_max = max.bytes != NULL;
    if ((!bounded.has_min || parse_bound(leaf, zone->type, min, false, &bounded.min)) &&
        (!bounded.has_max || parse_bound(leaf, zone->type, max, true, &bounded.max)) &&
        !(bounded.has_min && bounded.has_max && is_above(&bounded.min, &bounded.max))) {
        *zone = bounded;
    }
}

static int add_zone(const struct hr_chunk *chunk, const struct hr_statistics *statistics,
                    struct hr_row_range rows, struct hr_array *zones)
{
    const struct hr_parquet_leaf *leaf = &chunk->column->leaf;
    const struct hr_field *field = &chunk->file->schema.fields[chunk->column->field];
    struct hr_zone *zone = hr_array_add(zones, sizeof *zone);
    if (zone == NULL) {
        return hr_fail_no_memory();
    }
    *zone = (struct hr_zone){.first_row = rows.first, .type = field->type};
    if (field->type.kind == HR_COLUMN_NULL) {
        zone->has_only_nulls = true;
        return 0;
    }
    /* Writers differ on whether the nulls of a struct count as those of its fields. */
    bool counts_all = leaf->max_definition == field->is_nullable;
    zone->has_no_nulls = leaf->max_definition == 0 || (counts_all && statistics->null_count == 0);
    zone->has_only_nulls =
        leaf->max_definition > 0 && statistics->null_count == (int64_t)rows.count;
    zone->has_no_nan = field->type.kind != HR_COLUMN_FLOAT || statistics->nan_count == 0;
    if ((statistics->min.bytes != NULL || statistics->max.bytes != NULL) &&
        has_new_order(chunk, field->type)) {
        set_bounds(leaf, statistics->min, statistics->max, zone);
    } else if (has_old_order(chunk->column)) {
        set_bounds(leaf, statistics->signed_min, statistics->signed_max, zone);
    }
    return 0;
}

static int add_page_zones(const struct hr_chunk *chunk, const struct hr_array *pages,
                          struct hr_column_index *index, struct hr_array *zones)
{
    const struct hr_mapped_page *page = pages->items;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < pages->count; i++) {
        uint64_t end = i + 1 < pages->count ? page[i + 1].first_row : chunk->rows;
        struct hr_row_range rows = {page[i].first_row, end - page[i].first_row};
        bool is_null_page;
        struct hr_statistics statistics = hr_column_index_next(index, &is_null_page);
        /* Some writers mark pages so when they have no statistics, so the count must agree. */
        if (is_null_page) {
            bool is_true = statistics.null_count == (int64_t)rows.count;
            statistics = (struct hr_statistics){.null_count = is_true ? statistics.null_count : -1,
                                                .nan_count = -1};
        }
        rc = add_zone(chunk, &statistics, rows, zones);
    }
    return rc;
}

/* Returns 1 if it has added them. A chunk that cannot be read will fail when it is. */
static int add_fine_zones(struct hr_chunk *chunk, struct hr_call *call, struct hr_array *zones)
{
    if (chunk->claims->index_sizes[HR_COLUMN_INDEX] <= 0 || hr_chunk_check(chunk) < 0) {
        return 0;
    }
    struct hr_array pages = {0};
    struct hr_column_index index;
    int rc = hr_offset_index_read(chunk, call, &pages);
    if (rc == 0 && pages.count > 0) {
        rc = hr_column_index_read(chunk, call, pages.count, &index);
        if (rc > 0 && add_page_zones(chunk, &pages, &index, zones) < 0) {
            rc = -ENOMEM;
        }
    }
    free(pages.items);
    return rc;
}

int hr_parquet_zones(struct hr_data_file *file, struct hr_call *call, size_t group, uint32_t field,
                     bool is_fine, struct hr_array *zones)
{
    struct hr_chunk chunk = hr_chunk_of(file, group, field);
    if (chunk.rows == 0 || chunk.claims->is_encrypted || chunk.claims->is_elsewhere ||
        chunk.claims->type != (int32_t)chunk.column->leaf.type) {
        return 0;
    }
    int rc = is_fine ? add_fine_zones(&chunk, call, zones) : 0;
    if (rc != 0) {
        return rc < 0 ? rc : 0;
    }
    struct hr_statistics statistics = hr_chunk_statistics(&chunk);
    return add_zone(&chunk, &statistics, (struct hr_row_range){0, chunk.rows}, zones);
}
