#include "formats/orc/metadata/statistics.h"

#include "formats/orc/metadata/stripe.h"

enum {
    METADATA_STRIPES = 1,
    STRIPE_COLUMNS = 1
};

/* False unless there are some for each column of each stripe. */
static bool list_statistics(const struct hr_data_file *file, struct hr_proto message,
                            struct hr_proto *next)
{
    const struct hr_orc_footer *footer = file->footer;
    struct hr_proto stripe;
    struct hr_proto spare;
    for (size_t i = 0; i < file->group_count; i++) {
        bool is_sound = hr_proto_next(&message, METADATA_STRIPES, &stripe);
        for (uint32_t column = 0; is_sound && column < footer->column_count; column++) {
            is_sound = hr_proto_next(&stripe, STRIPE_COLUMNS, next++);
        }
        if (!is_sound || hr_proto_next(&stripe, STRIPE_COLUMNS, &spare)) {
            return false;
        }
    }
    return !hr_proto_next(&message, METADATA_STRIPES, &spare);
}

static int keep_statistics(const struct hr_data_file *file, struct hr_proto message)
{
    struct hr_orc_footer *footer = file->footer;
    size_t count = file->group_count * footer->column_count;
    if (count == 0 || count > message.size / 2) {
        return 0;
    }
    footer->statistics_memory = malloc(message.size);
    struct hr_proto *statistics = calloc(count, sizeof *statistics);
    if (footer->statistics_memory == NULL || statistics == NULL) {
        free(statistics);
        return hr_fail_no_memory();
    }
    message.at = memcpy(footer->statistics_memory, message.at, message.size);
    if (list_statistics(file, message, statistics)) {
        footer->statistics = statistics;
    } else {
        free(statistics);
    }
    return 0;
}

int hr_orc_load_statistics(struct hr_data_file *file, struct hr_call *call)
{
    struct hr_orc_footer *footer = file->footer;
    struct hr_orc_section section = footer->stored_statistics;
    footer->stored_statistics = (struct hr_orc_section){0};
    if (section.size == 0 || section.size > HR_ORC_MAX_FOOTER_SIZE) {
        return 0;
    }
    uint8_t *memory = NULL;
    struct hr_orc_buffer buffer = {0};
    int rc = hr_orc_read_sections(file, call, &section, 1, &memory);
    if (rc == 0) {
        struct hr_proto message;
        rc = hr_orc_decompress(footer->compression, section, HR_ORC_MAX_FOOTER_SIZE, "statistics",
                               &buffer, &message);
        rc = rc == 0 ? keep_statistics(file, message) : (rc == -EBADMSG ? 0 : rc);
    }
    free(buffer.bytes);
    free(memory);
    return rc;
}

bool hr_orc_stripe_statistics(const struct hr_data_file *file, size_t stripe, uint32_t column,
                              struct hr_proto_record *statistics)
{
    const struct hr_orc_footer *footer = file->footer;
    if (footer->statistics != NULL &&
        hr_proto_parse(footer->statistics[(stripe * footer->column_count) + column], statistics)) {
        return true;
    }
    *statistics = (struct hr_proto_record){0};
    return false;
}

static bool counts_all_rows(const struct hr_proto_record *statistics, uint64_t rows)
{
    return statistics->values[HR_STATISTIC_COUNT] == rows &&
           statistics->values[HR_STATISTIC_HAS_NULL] == 0;
}

bool hr_orc_may_shift(const struct hr_data_file *file, size_t stripe, uint32_t column)
{
    const struct hr_orc_footer *footer = file->footer;
    const struct hr_orc_chunk *chunks = footer->stripes[stripe].directory->chunks;
    for (uint32_t i = footer->columns[column].parent;
         i != HR_NO_FIELD && footer->writer != HR_ORC_JAVA; i = footer->columns[i].parent) {
        struct hr_proto_record statistics;
        if (footer->columns[i].kind == HR_ORC_STRUCT &&
            chunks[i].streams[HR_ORC_ROLE_PRESENT].size > 0 &&
            (!hr_orc_stripe_statistics(file, stripe, i, &statistics) ||
             !statistics.has_value[HR_STATISTIC_HAS_NULL] ||
             statistics.values[HR_STATISTIC_HAS_NULL] != 0)) {
            return true;
        }
    }
    return false;
}

/* One leaf in one stripe. */
struct subject {
    struct hr_data_file *file;
    size_t stripe;
    uint32_t column;
    struct hr_type type;
    bool has_full_parents; /* writers differ in what they count under a null struct */
};

static int add_zone(const struct subject *subject, const struct hr_proto_record *statistics,
                    struct hr_row_range rows, struct hr_array *zones)
{
    struct hr_zone *zone = hr_array_add(zones, sizeof *zone);
    if (zone == NULL) {
        return hr_fail_no_memory();
    }
    *zone = (struct hr_zone){.first_row = rows.first, .type = subject->type};
    if (statistics->values[HR_STATISTIC_COUNT] > 0) {
        zone->has_no_nulls = subject->has_full_parents && counts_all_rows(statistics, rows.count);
        hr_orc_find_bounds(subject->file->footer, subject->column, statistics, zone);
    } else {
        /* A writer that gathers no statistics may still write a count of 0. */
        zone->has_only_nulls = subject->has_full_parents &&
                               statistics->has_value[HR_STATISTIC_COUNT] &&
                               statistics->values[HR_STATISTIC_HAS_NULL] != 0;
    }
    return 0;
}

static int add_stride_zones(const struct subject *subject, struct hr_proto index,
                            struct hr_array *zones)
{
    struct hr_orc_footer *footer = subject->file->footer;
    uint64_t rows = subject->file->group_rows[subject->stripe];
    free(footer->zone_memory);
    footer->zone_memory = malloc(index.size);
    if (footer->zone_memory == NULL) {
        return hr_fail_no_memory();
    }
    index.at = memcpy(footer->zone_memory, index.at, index.size);
    int rc = 0;
    struct hr_proto entry;
    for (uint64_t first = 0; rc == 0 && hr_proto_next(&index, HR_ORC_INDEX_ENTRIES, &entry);
         first += footer->stride) {
        struct hr_proto message;
        struct hr_proto_record statistics;
        if (!hr_proto_next(&entry, HR_ORC_ENTRY_STATISTICS, &message) ||
            !hr_proto_parse(message, &statistics)) {
            statistics = (struct hr_proto_record){0};
        }
        struct hr_row_range stride = {first, hr_min(footer->stride, rows - first)};
        rc = add_zone(subject, &statistics, stride, zones);
    }
    return rc;
}

/* False unless all its ancestors are structs. */
static bool survey_parents(struct subject *subject)
{
    const struct hr_orc_footer *footer = subject->file->footer;
    subject->has_full_parents = true;
    for (uint32_t i = footer->columns[subject->column].parent; i != HR_NO_FIELD;
         i = footer->columns[i].parent) {
        struct hr_proto_record statistics;
        hr_orc_stripe_statistics(subject->file, subject->stripe, i, &statistics);
        subject->has_full_parents &=
            counts_all_rows(&statistics, subject->file->group_rows[subject->stripe]);
        if (footer->columns[i].kind != HR_ORC_STRUCT) {
            return false;
        }
    }
    return true;
}

int hr_orc_zones(struct hr_data_file *file, struct hr_call *call, size_t stripe, uint32_t field,
                 bool is_fine, struct hr_array *zones)
{
    const struct hr_orc_footer *footer = file->footer;
    struct subject subject = {.file = file,
                              .stripe = stripe,
                              .column = footer->field_columns[field],
                              .type = file->schema.fields[field].type};
    if (subject.column == HR_NO_FIELD || file->group_rows[stripe] == 0) {
        return 0;
    }
    int rc = hr_orc_check_readable(footer, subject.column);
    rc = rc < 0 ? rc : hr_orc_load_statistics(file, call);
    if (rc < 0 || !survey_parents(&subject)) {
        return rc;
    }
    if (is_fine && hr_orc_stride_count(file, stripe) > 1) {
        rc = hr_orc_load_stripe(file, call, stripe);
        rc = rc < 0 ? rc : hr_orc_load_indexes(file, call, stripe, &subject.column, 1);
        if (rc < 0) {
            return rc;
        }
        struct hr_proto index = footer->stripes[stripe].directory->chunks[subject.column].index;
        if (index.size > 0 && !hr_orc_may_shift(file, stripe, subject.column)) {
            return add_stride_zones(&subject, index, zones);
        }
    }
    struct hr_proto_record statistics;
    struct hr_row_range rows = {0, file->group_rows[stripe]};
    return hr_orc_stripe_statistics(file, stripe, subject.column, &statistics)
               ? add_zone(&subject, &statistics, rows, zones)
               : 0;
}
