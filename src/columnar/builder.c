#include "columnar/growth.h"

#include "columnar/bulk.h"
#include "compute/device.h"

/* What an estimate is raised by, and the least by which a buffer grows, as fractions. */
#define MARGIN 32
#define LEAST_GROWTH 8

/* A GPU's buffer is moved at the end if it has more to spare than this, and than that growth. */
#define MOST_WASTE HR_MIB

/* A smaller column is allocated only once it is needed, and is never lent. */
#define LARGE_COLUMN (16 * HR_MIB)

struct column {
    uint64_t length;
    uint64_t null_count;
    uint64_t items;
    bool is_fitted;
    bool is_lent;

    struct hr_block values;
    struct hr_block validity;
    struct hr_block text;
    /* The bytes of each that have been written, or are about to be. */
    uint64_t values_used;
    uint64_t validity_used;
    uint64_t text_used;

    uint32_t root;
    bool is_in_list;
    uint64_t expected_length;
    uint64_t expected_text;
};

struct hr_builder {
    int device;
    bool may_widen;
    uint64_t expected_rows;
    uint64_t allowed_rows;
    uint32_t next_to_lend;
    uint64_t most_items;
    struct hr_schema schema;
    struct column columns[];
};

int hr_builder_new(int device, const struct hr_schema *schema, bool may_widen,
                   struct hr_builder **made)
{
    struct hr_builder *builder =
        calloc(1, sizeof *builder + (schema->count * sizeof builder->columns[0]));
    *made = builder;
    if (builder == NULL) {
        return hr_fail_no_memory();
    }
    builder->device = device;
    builder->may_widen = may_widen;
    builder->most_items = UINT64_MAX;
    for (uint32_t i = 0; i < schema->count; i++) {
        uint32_t parent = schema->fields[i].parent;
        builder->columns[i].root = parent != HR_NO_FIELD ? builder->columns[parent].root : i;
        builder->columns[i].is_in_list =
            parent != HR_NO_FIELD && (builder->columns[parent].is_in_list ||
                                      hr_kind_has_offsets(schema->fields[parent].type.kind));
    }
    int rc = hr_schema_copy(&builder->schema, schema);
    if (rc < 0) {
        hr_builder_free(builder);
        *made = NULL;
    }
    return rc;
}

void hr_builder_expect_rows(struct hr_builder *builder, uint64_t rows)
{
    builder->expected_rows = rows;
}

void hr_builder_expect(struct hr_builder *builder, uint32_t field, uint64_t entries, uint64_t text)
{
    builder->columns[field].expected_length = entries;
    builder->columns[field].expected_text = text;
}

void hr_builder_limit(struct hr_builder *builder, uint64_t items)
{
    builder->most_items = items;
}

const struct hr_schema *hr_builder_schema(const struct hr_builder *builder)
{
    return &builder->schema;
}

/* A struct's member has no value where the struct has none, and that need not be a null. */
static bool may_pass_over_nulls(const struct hr_schema *schema, const struct hr_field *field)
{
    return field->parent != HR_NO_FIELD &&
           !hr_kind_has_offsets(schema->fields[field->parent].type.kind) &&
           !hr_is_map_entries(schema, field->parent);
}

int hr_builder_claim(struct hr_builder *builder, uint32_t index, struct hr_segment *segment)
{
    const struct hr_field *field = &builder->schema.fields[index];
    struct column *column = &builder->columns[index];
    if (field->type.kind == HR_COLUMN_NULL) {
        segment->nulls = segment->entries;
    } else if (segment->nulls > 0 && (!field->is_nullable || field->type.kind == HR_COLUMN_UNION)) {
        if (field->type.kind != HR_COLUMN_UNION && !may_pass_over_nulls(&builder->schema, field)) {
            return hr_fail_format("'%.100s' has nulls, which its type forbids", field->name);
        }
        segment->nulls = 0;
    }
    if (column->is_lent && column->length + segment->entries > builder->allowed_rows) {
        return hr_fail_format("'%.100s' has more values than its row group has rows", field->name);
    }
    segment->first_entry = column->length;
    segment->first_item = column->items;
    column->length += segment->entries;
    column->null_count += segment->nulls;
    column->items += segment->items;
    column->is_fitted = false;
    return column->items <= builder->most_items
               ? 0
               : hr_fail(HR_ERROR_FORMAT, EOVERFLOW, "'%.100s' has outgrown its batch",
                         field->name);
}

void hr_builder_allow(struct hr_builder *builder, uint64_t rows)
{
    builder->allowed_rows = hr_min(rows, builder->expected_rows);
}

/* Offsets are not lent, since they move if they are widened. */
int hr_builder_lend_next(struct hr_builder *builder, struct hr_loan *loan)
{
    uint64_t rows = builder->expected_rows;
    *loan = (struct hr_loan){0};
    while (builder->next_to_lend < builder->schema.count) {
        struct hr_type type = builder->schema.fields[builder->next_to_lend].type;
        struct column *column = &builder->columns[builder->next_to_lend++];
        if (column->is_in_list || type.width == 0 || rows > HR_TIB / type.width ||
            rows * type.width < LARGE_COLUMN) {
            continue;
        }
        uint64_t size = hr_values_size(type.kind, type.width, rows) + HR_SLACK;
        int rc = column->values.data == NULL
                     ? hr_block_alloc(&column->values, builder->device, size)
                     : 0;
        column->is_lent = column->values.size >= size && !hr_kind_has_offsets(type.kind);
        if (column->is_lent) {
            *loan = (struct hr_loan){(uintptr_t)column->values.data, type.width, rows};
        }
        return rc == -ENOMEM ? 0 : rc;
    }
    return HR_END;
}

/* What `count` will have become by the last row. */
static uint64_t estimate(const struct hr_builder *builder, const struct column *column,
                         uint64_t count, uint64_t hint)
{
    uint64_t rows = builder->columns[column->root].length;
    if (hint >= count || rows == builder->expected_rows) {
        return hint >= count && rows < builder->expected_rows ? hint : count;
    }
    double growth = rows > 0 && rows < builder->expected_rows
                        ? (double)builder->expected_rows / (double)rows
                        : 1.5;
    double guess = (double)count * growth * (1 + (1.0 / MARGIN));
    return guess < (double)HR_TIB ? (uint64_t)guess : count;
}

/* Gives the block room for `needed` bytes, and if it has to move, for `wanted`. */
static int grow(const struct hr_builder *builder, struct hr_queue *queue, struct hr_block *block,
                uint64_t needed, uint64_t wanted, struct hr_bulk move)
{
    if (block->size >= needed + HR_SLACK && move.kind != HR_BULK_WIDEN) {
        return 0;
    }
    uint64_t least = hr_max(needed, block->size + (block->size / LEAST_GROWTH));
    struct hr_block grown;
    int rc = hr_block_alloc(&grown, builder->device, hr_clamp(wanted, least, HR_TIB) + HR_SLACK);
    if (rc == -ENOMEM) {
        rc = hr_block_alloc(&grown, builder->device, least + HR_SLACK);
    }
    if (rc < 0) {
        return rc;
    }
    if (block->data != NULL) {
        move.to = (uintptr_t)grown.data;
        move.from = (uintptr_t)block->data;
        rc = hr_bulk_run(queue, &move, 1);
        int waited = hr_queue_wait(queue);
        rc = rc != 0 ? rc : waited;
    }
    hr_block_free(block);
    *block = grown;
    return rc;
}

static struct hr_bulk copy_of(uint64_t size)
{
    return (struct hr_bulk){.words = hr_divide_up(size, sizeof(uint32_t)), .kind = HR_BULK_COPY};
}

/* Kernels only clear bits, since neighbouring tiles share words. */
static int fit_bitmap(const struct hr_builder *builder, struct hr_queue *queue,
                      struct hr_block *block, uint64_t *used, uint64_t length, uint64_t expected,
                      struct hr_array *fills)
{
    uint64_t size = hr_bitmap_size(length);
    int rc = grow(builder, queue, block, size, hr_bitmap_size(expected), copy_of(*used));
    if (rc != 0 || size == *used) {
        return rc;
    }
    struct hr_bulk *fill = hr_array_add(fills, sizeof *fill);
    if (fill == NULL) {
        return hr_fail_no_memory();
    }
    *fill = (struct hr_bulk){(uintptr_t)block->data + *used, 0, (size - *used) / sizeof(uint32_t),
                             HR_BULK_ONES};
    *used = size;
    return 0;
}

static int fit_values(struct hr_builder *builder, uint32_t index, struct hr_queue *queue,
                      uint64_t expected)
{
    struct hr_field *field = &builder->schema.fields[index];
    struct column *column = &builder->columns[index];
    struct hr_bulk move = copy_of(column->values_used);
    if (field->type.width == sizeof(int32_t) && column->items > INT32_MAX) {
        if (!builder->may_widen || field->type.kind == HR_COLUMN_MAP) {
            return hr_fail(HR_ERROR_FORMAT, EOVERFLOW,
                           "'%.100s' has more than 2 Gi bytes or items in one table", field->name);
        }
        field->type.width = sizeof(int64_t);
        move.kind = HR_BULK_WIDEN;
    }
    column->values_used = hr_values_size(field->type.kind, field->type.width, column->length);
    return grow(builder, queue, &column->values, column->values_used,
                hr_values_size(field->type.kind, field->type.width, expected), move);
}

static int fit(struct hr_builder *builder, uint32_t index, struct hr_queue *queue,
               struct hr_array *fills)
{
    struct column *column = &builder->columns[index];
    unsigned kind = builder->schema.fields[index].type.kind;
    uint64_t hint = column->is_in_list ? column->expected_length : builder->expected_rows;
    uint64_t expected = estimate(builder, column, column->length, hr_min(hint, HR_TIB));
    int rc = 0;
    if (kind == HR_COLUMN_BOOL) {
        rc = fit_bitmap(builder, queue, &column->values, &column->values_used, column->length,
                        expected, fills);
    } else if (kind != HR_COLUMN_NULL && kind != HR_COLUMN_STRUCT) {
        rc = fit_values(builder, index, queue, expected);
    }
    if (rc == 0 && column->null_count > 0 && kind != HR_COLUMN_NULL) {
        rc = fit_bitmap(builder, queue, &column->validity, &column->validity_used, column->length,
                        expected, fills);
    }
    if (rc == 0 && hr_kind_has_text(kind)) {
        rc = grow(builder, queue, &column->text, column->items,
                  estimate(builder, column, column->items, column->expected_text),
                  copy_of(column->text_used));
        column->text_used = column->items;
    }
    return rc;
}

int hr_builder_fit(struct hr_builder *builder, uint32_t index, struct hr_segment *segment,
                   struct hr_queue *queue, struct hr_array *fills)
{
    struct column *column = &builder->columns[index];
    int rc = 0;
    if (!column->is_fitted) {
        column->is_fitted = true;
        segment->flags |= HR_SEGMENT_LAST;
        rc = fit(builder, index, queue, fills);
    }
    segment->target_width = builder->schema.fields[index].type.width;
    segment->target_values = (uintptr_t)column->values.data;
    segment->target_validity = segment->nulls > 0 ? (uintptr_t)column->validity.data : 0;
    segment->target_text = (uintptr_t)column->text.data;
    return rc;
}

struct hr_field_data hr_builder_data(const struct hr_builder *builder, uint32_t field)
{
    const struct column *column = &builder->columns[field];
    return (struct hr_field_data){column->length,
                                  column->null_count,
                                  column->null_count > 0 ? column->validity.data : NULL,
                                  column->values.data,
                                  (const char *)column->text.data,
                                  column->text_used};
}

int hr_builder_check(const struct hr_builder *builder, uint64_t rows)
{
    const struct hr_field *fields = builder->schema.fields;
    for (uint32_t i = 0; i < builder->schema.count; i++) {
        uint32_t parent = fields[i].parent;
        uint64_t length = parent == HR_NO_FIELD ? rows
                          : hr_kind_has_offsets(fields[parent].type.kind)
                              ? builder->columns[parent].items
                              : builder->columns[parent].length;
        if (builder->columns[i].length != length) {
            return hr_fail_format("column '%.100s' has %llu values where there should be %llu",
                                  fields[builder->columns[i].root].name,
                                  (unsigned long long)builder->columns[i].length,
                                  (unsigned long long)length);
        }
    }
    return 0;
}

void hr_builder_clear(struct hr_builder *builder)
{
    for (uint32_t i = 0; i < builder->schema.count; i++) {
        struct column *column = &builder->columns[i];
        column->length = column->null_count = column->items = 0;
        column->values_used = column->validity_used = column->text_used = 0;
    }
}

/* The host's spare room is untouched, and so costs nothing. */
static int trim(int device, struct hr_block *block, uint64_t used)
{
    struct hr_block trimmed;
    if (device < 0 || block->size - used <= hr_max(MOST_WASTE, used / LEAST_GROWTH) ||
        hr_block_alloc(&trimmed, device, used + HR_SLACK) < 0) {
        return 0;
    }
    int rc = hr_copy(trimmed.data, block->data, used);
    hr_block_free(block);
    *block = trimmed;
    return rc;
}

static int seal(struct hr_builder *builder, uint32_t index, struct hr_array *blocks)
{
    static const uint64_t first_offset = 0;
    struct column *column = &builder->columns[index];
    int rc = 0;
    if (column->values_used == 0 && hr_kind_has_offsets(builder->schema.fields[index].type.kind)) {
        column->values_used = sizeof first_offset;
        rc = hr_block_reserve(&column->values, builder->device, sizeof first_offset);
        rc = rc < 0 ? rc : hr_copy(column->values.data, &first_offset, sizeof first_offset);
    }
    struct hr_block *own[] = {&column->values, &column->validity, &column->text};
    const uint64_t used[] = {column->values_used, column->validity_used, column->text_used};
    for (size_t i = 0; rc == 0 && i < HR_COUNT_OF(own); i++) {
        rc = trim(builder->device, own[i], used[i]);
        if (rc == 0 && own[i]->data != NULL) {
            rc = hr_array_append(blocks, own[i], sizeof *own[i]);
        }
    }
    return rc;
}

int hr_builder_finish(struct hr_builder *builder, uint64_t rows, hr_table **table)
{
    uint32_t count = builder->schema.count;
    struct hr_field_data *data = calloc(count + 1, sizeof *data);
    if (data == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_array blocks = {0};
    int rc = hr_builder_check(builder, rows);
    for (uint32_t i = 0; rc == 0 && i < count; i++) {
        rc = seal(builder, i, &blocks);
        data[i] = hr_builder_data(builder, i);
    }
    if (rc == 0) {
        rc = hr_table_assemble(builder->device, &builder->schema, rows, data, &blocks, table);
    }
    for (uint32_t i = 0; rc == 0 && i < count; i++) {
        builder->columns[i] = (struct column){0};
    }
    free(blocks.items);
    free(data);
    return rc;
}

void hr_builder_free(struct hr_builder *builder)
{
    if (builder == NULL) {
        return;
    }
    for (uint32_t i = 0; i < builder->schema.count; i++) {
        hr_block_free(&builder->columns[i].values);
        hr_block_free(&builder->columns[i].validity);
        hr_block_free(&builder->columns[i].text);
    }
    hr_schema_free(&builder->schema);
    free(builder);
}
