#include "formats/orc/metadata/footer.h"

#include <inttypes.h>

#include "formats/orc/metadata/statistics.h"
#include "formats/orc/metadata/stripe.h"
#include "formats/orc/metadata/tail.h"

/*
 * Files are opened side by side, but their stripes are added one after another. So if all its
 * stripes' footers and indexes are no longer than this, a file keeps them, and needs no wait then.
 */
#define HELD_SIZE (32 * HR_KIB)
#define REMOTE_HELD_SIZE (512 * HR_KIB)

/* No stream holds more values in a byte than booleans do, with 130 bytes of them in a run. */
#define VALUES_A_BYTE 520
#define MAX_ROWS ((uint64_t)1 << 48)

enum {
    FOOTER_STRIPES = 3,
    FOOTER_METADATA = 5,
    FOOTER_ROWS = 6,
    FOOTER_STRIDE = 8,
    FOOTER_WRITER = 9,
    FOOTER_ENCRYPTION = 10,
};
enum {
    STRIPE_OFFSET = 1,
    STRIPE_INDEX_SIZE,
    STRIPE_DATA_SIZE,
    STRIPE_FOOTER_SIZE,
    STRIPE_ROWS
};
enum {
    ENCRYPTION_VARIANTS = 3,
    VARIANT_ROOT = 1
};

/* Each section must start at `*next` or later, and end by `end`. */
static bool place_stripe(const uint64_t *values, uint64_t *next, uint64_t end,
                         struct hr_orc_stripe *stripe)
{
    uint64_t offset = values[STRIPE_OFFSET];
    hr_uint128 size = (hr_uint128)values[STRIPE_INDEX_SIZE] + values[STRIPE_DATA_SIZE] +
                      values[STRIPE_FOOTER_SIZE];
    if (offset < *next || offset + size > end) {
        return false;
    }
    *next = offset + (uint64_t)size;
    *stripe = (struct hr_orc_stripe){
        .indexes = {offset, values[STRIPE_INDEX_SIZE], NULL},
        .data_size = values[STRIPE_DATA_SIZE],
        .footer = {*next - values[STRIPE_FOOTER_SIZE], values[STRIPE_FOOTER_SIZE], NULL}};
    return true;
}

/* A compressed block takes at least 4 bytes. Structs alone need no data at all. */
static hr_uint128 most_rows_a_byte(const struct hr_orc_footer *footer)
{
    for (uint32_t i = 0; i < footer->column_count; i++) {
        if (footer->columns[i].kind != HR_ORC_STRUCT) {
            return VALUES_A_BYTE * (footer->compression.is_on
                                        ? hr_divide_up(footer->compression.block_size, 4)
                                        : 1);
        }
    }
    return MAX_ROWS;
}

static int parse_stripes(struct hr_data_file *file, struct hr_proto message, uint64_t end,
                         uint64_t *rows)
{
    struct hr_orc_footer *footer = file->footer;
    size_t count = hr_proto_count(message, FOOTER_STRIPES);
    if (count > end / 4) {
        return hr_fail_format("its footer is damaged: it names more stripes than it has room for");
    }
    footer->stripes = calloc(count + 1, sizeof *footer->stripes);
    file->group_rows = calloc(count + 1, sizeof *file->group_rows);
    if (footer->stripes == NULL || file->group_rows == NULL) {
        return hr_fail_no_memory();
    }
    hr_uint128 density = most_rows_a_byte(footer);
    uint64_t next = 0;
    file->group_count = count;
    struct hr_proto item;
    for (size_t index = 0; index < count && hr_proto_next(&message, FOOTER_STRIPES, &item);
         index++) {
        struct hr_orc_stripe *stripe = &footer->stripes[index];
        struct hr_proto_record record;
        if (!hr_proto_parse(item, &record) || !place_stripe(record.values, &next, end, stripe)) {
            return hr_fail_format("it is truncated or damaged: stripe %zu overlaps another, or "
                                  "passes the end of the data",
                                  index);
        }
        uint64_t claimed = record.values[STRIPE_ROWS];
        if (claimed > MAX_ROWS - *rows || claimed > density * (stripe->data_size + 1)) {
            return hr_fail_format("it is damaged: stripe %zu cannot hold %" PRIu64 " rows", index,
                                  claimed);
        }
        file->group_rows[index] = claimed;
        *rows += claimed;
        footer->sample = claimed > 0 ? index : footer->sample;
    }
    return 0;
}

/* Such a column has masked data in the usual place, which must not pass for the real data. */
static int mark_encrypted(struct hr_orc_footer *footer, struct hr_proto encryption)
{
    for (struct hr_proto item; hr_proto_next(&encryption, ENCRYPTION_VARIANTS, &item);) {
        struct hr_proto_record variant;
        if (!hr_proto_parse(item, &variant) ||
            variant.values[VARIANT_ROOT] >= footer->column_count) {
            return hr_fail_format("its footer is damaged: it encrypts a column that it lacks");
        }
        footer->columns[variant.values[VARIANT_ROOT]].is_encrypted = true;
    }
    for (uint32_t i = 1; i < footer->column_count; i++) {
        footer->columns[i].is_encrypted |= footer->columns[footer->columns[i].parent].is_encrypted;
    }
    return encryption.size > 0 ? hr_fail_format("its footer's list of keys is damaged") : 0;
}

static int parse_footer(struct hr_data_file *file, struct hr_proto message, uint64_t data_end,
                        unsigned timestamp_scale)
{
    struct hr_orc_footer *footer = file->footer;
    struct hr_proto_record record;
    if (!hr_proto_parse(message, &record)) {
        return hr_fail_format("its footer is damaged: it is not valid Protocol Buffers");
    }
    footer->stride = record.values[FOOTER_STRIDE] <= INT32_MAX ? record.values[FOOTER_STRIDE] : 0;
    footer->writer = record.values[FOOTER_WRITER];
    uint64_t rows = 0;
    int rc = hr_orc_parse_types(file, message, timestamp_scale);
    rc = rc < 0 ? rc : hr_orc_parse_pairs(message, FOOTER_METADATA, &file->schema.metadata);
    rc = rc < 0 ? rc : mark_encrypted(footer, record.bytes[FOOTER_ENCRYPTION]);
    rc = rc < 0 ? rc : parse_stripes(file, message, data_end, &rows);
    if (rc == 0 && record.has_value[FOOTER_ROWS] && record.values[FOOTER_ROWS] != rows) {
        return hr_fail_format("its footer is damaged: it counts %" PRIu64
                              " rows, but its stripes have %" PRIu64,
                              record.values[FOOTER_ROWS], rows);
    }
    return rc;
}

static uint64_t most_held(const struct hr_data_file *file)
{
    return hr_is_remote(file) ? REMOTE_HELD_SIZE : HELD_SIZE;
}

/* Lists the sections to hold, and gives their size. It stops once they are too many. */
static int choose_held(struct hr_data_file *file, struct hr_array *chosen, uint64_t *size)
{
    struct hr_orc_footer *footer = file->footer;
    for (size_t i = 0; i < file->group_count && *size <= most_held(file); i++) {
        struct hr_orc_stripe *stripe = &footer->stripes[i];
        bool needs_index = hr_orc_stride_count(file, i) > 1;
        if ((needs_index && !hr_array_add_pointer(chosen, &stripe->indexes)) ||
            !hr_array_add_pointer(chosen, &stripe->footer)) {
            return hr_fail_no_memory();
        }
        *size += (needs_index ? stripe->indexes.size : 0) + stripe->footer.size;
    }
    return 0;
}

static int hold(struct hr_data_file *file, struct hr_call *call, struct hr_orc_section known,
                struct hr_orc_section *const *chosen, size_t count, uint8_t *held)
{
    struct hr_orc_section *sections = calloc(count + 1, sizeof *sections);
    if (sections == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < count; i++) {
        sections[i] = hr_orc_section_within(known, chosen[i]->offset, chosen[i]->size);
    }
    uint8_t *memory = NULL;
    int rc = hr_orc_read_sections(file, call, sections, count, &memory);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        chosen[i]->bytes = memcpy(held, sections[i].bytes, sections[i].size);
        held += sections[i].size;
    }
    free(memory);
    free(sections);
    return rc;
}

static int hold_if_small(struct hr_data_file *file, struct hr_call *call,
                         struct hr_orc_section known)
{
    struct hr_orc_footer *footer = file->footer;
    struct hr_array chosen = {0};
    uint64_t size = 0;
    int rc = choose_held(file, &chosen, &size);
    if (rc == 0 && size <= most_held(file)) {
        footer->held = malloc(size + 1);
        rc = footer->held != NULL
                 ? hold(file, call, known, chosen.items, chosen.count, footer->held)
                 : hr_fail_no_memory();
    }
    free(chosen.items);
    return rc;
}

static int take_tail(struct hr_data_file *file, struct hr_call *call,
                     const struct hr_orc_tail *tail, unsigned timestamp_scale)
{
    struct hr_orc_footer *footer = file->footer;
    struct hr_orc_buffer buffer = {0};
    struct hr_proto message;
    int rc = hr_orc_decompress(footer->compression, tail->footer, HR_ORC_MAX_FOOTER_SIZE,
                               "its footer", &buffer, &message);
    rc = rc < 0 ? rc : parse_footer(file, message, tail->statistics.offset, timestamp_scale);
    free(buffer.bytes);
    if (rc < 0 || file->group_rows[footer->sample] == 0) {
        return rc;
    }
    footer->stored_statistics = tail->statistics;
    rc = tail->statistics.bytes != NULL ? hr_orc_load_statistics(file, call) : 0;
    rc = rc < 0 ? rc : hold_if_small(file, call, tail->known);
    return rc < 0 ? rc : hr_orc_load_sample(file, call, tail->known);
}

int hr_orc_open(struct hr_data_file *file, struct hr_call *call, unsigned timestamp_scale)
{
    file->footer = calloc(1, sizeof(struct hr_orc_footer));
    if (file->footer == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_orc_tail tail = {0};
    int rc = hr_orc_read_tail(file, call, &tail);
    rc = rc < 0 ? rc : take_tail(file, call, &tail, timestamp_scale);
    free(tail.memory);
    return rc;
}

void hr_orc_close(struct hr_data_file *file)
{
    struct hr_orc_footer *footer = file->footer;
    if (footer != NULL) {
        if (footer->stripes != NULL) {
            hr_orc_unload_stripes(footer);
            free(footer->stripes[footer->sample].directory);
        }
        for (uint32_t i = 0; i < footer->column_count; i++) {
            free(footer->columns[i].path);
        }
        free(footer->columns);
        free(footer->field_columns);
        free(footer->stripes);
        free(footer->held);
        free(footer->statistics_memory);
        free(footer->statistics);
        free(footer->zone_memory);
    }
    free(footer);
    free(file->group_rows);
    file->footer = NULL;
    file->group_rows = NULL;
    file->group_count = 0;
}

int hr_orc_check_readable(const struct hr_orc_footer *footer, uint32_t column)
{
    if (footer->columns[column].is_encrypted) {
        return hr_fail_format("its column '%s' is encrypted, and only other columns can be read",
                              footer->columns[column].path);
    }
    if ((footer->version[0] > 0 || footer->version[1] > 12) && !hr_orc_is_version_2(footer)) {
        return hr_fail_format("it is of version %" PRIu64 ".%" PRIu64
                              " of ORC, which is later than this reader",
                              footer->version[0], footer->version[1]);
    }
    return 0;
}
