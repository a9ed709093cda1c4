/* Columns that no file holds: the keys of partitions, and nulls for what a file lacks. */
#include <string.h>

#include "base/arith.h"
#include "columnar/pipeline.h"

#define SEGMENT_ROWS (256 * HR_KIB)

struct constant {
    struct hr_unit unit;
    struct hr_builder *builder;
    uint32_t field;
    uint64_t rows;
    bool is_null;
    size_t size;
    struct {
        uint32_t bounds[2];
        char bytes[8]; /* and as many more as it needs */
    } value;
};

static int add_rows(struct hr_unit_batch *batch, const struct constant *constant, uint32_t field,
                    struct hr_segment segment)
{
    uint8_t scale = hr_builder_schema(constant->builder)->fields[field].type.scale;
    struct hr_target target = {constant->builder, field, scale, constant};
    int rc = 0;
    for (uint64_t done = 0; rc == 0 && done < constant->rows; done += segment.end) {
        segment.end = (uint32_t)hr_min(constant->rows - done, SEGMENT_ROWS);
        rc = hr_segments_add(&batch->segments, target, &segment);
    }
    return rc;
}

static int add_nulls(struct hr_unit_batch *batch, const struct constant *constant)
{
    const struct hr_field *fields = hr_builder_schema(constant->builder)->fields;
    int rc = 0;
    for (uint32_t field = constant->field; rc == 0 && field < fields[constant->field].end;) {
        rc = add_rows(batch, constant, field, (struct hr_segment){.value_level = 1});
        field = hr_kind_has_offsets(fields[field].type.kind) ? fields[field].end : field + 1;
    }
    return rc;
}

static int add_value(struct hr_unit_batch *batch, const struct constant *constant)
{
    unsigned kind = hr_builder_schema(constant->builder)->fields[constant->field].type.kind;
    uint64_t address;
    int rc = hr_queue_upload(batch->queue, &constant->value,
                             sizeof constant->value.bounds + constant->size, &address);
    struct hr_segment segment = {.values = address + sizeof constant->value.bounds,
                                 .bounds = hr_kind_has_text(kind) ? address : 0,
                                 .width = (uint32_t)constant->size,
                                 .form = hr_kind_has_text(kind)   ? HR_FORM_SPANS
                                         : kind == HR_COLUMN_BOOL ? HR_FORM_UNSIGNED
                                                                  : HR_FORM_BYTES,
                                 .flags = HR_SEGMENT_CONSTANT};
    return rc != 0 ? rc : add_rows(batch, constant, constant->field, segment);
}

static int advance(struct hr_unit_batch *batch)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < batch->count; i++) {
        const struct constant *constant = (const struct constant *)batch->units[i];
        rc = constant->is_null ? add_nulls(batch, constant) : add_value(batch, constant);
    }
    rc = rc != 0 ? rc : hr_segments_upload(&batch->segments, batch->queue);
    rc = rc != 0 ? rc : hr_segments_measure(&batch->segments, batch->queue);
    return rc != 0 ? rc : HR_ADVANCE_PLACE;
}

int hr_pipeline_add_constant(struct hr_pipeline *pipeline, struct hr_builder *builder,
                             uint32_t field, uint64_t rows, const void *value, size_t size)
{
    static const struct hr_unit_kind kind = {.advance = advance};
    size = value != NULL ? size : 0;
    struct constant *constant = calloc(1, sizeof *constant + size);
    if (constant == NULL) {
        return hr_fail_no_memory();
    }
    *constant = (struct constant){{.kind = &kind, .scratch_size = hr_segment_scratch_size(rows)},
                                  builder,
                                  field,
                                  rows,
                                  value == NULL,
                                  size,
                                  {.bounds = {0, (uint32_t)size}}};
    if (size > 0) {
        memcpy((char *)constant + offsetof(struct constant, value.bytes), value, size);
    }
    return hr_pipeline_add(pipeline, &constant->unit);
}
