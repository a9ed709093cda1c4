#include "compute/kernel.h"

#include "base/arith.h"
#include "columnar/bulk.h"
#include "columnar/growth.h"
#include "columnar/segments.cu" /* NOLINT(bugprone-suspicious-include) */
#include "columnar/segments.h"

/* About the text that one team copies. */
#define TEXT_SHARE (128 * HR_KIB)

HR_EMBED_KERNELS(segments_image);

static const struct hr_module module = {segments_image,
                                        {"hr_measure_segments", "hr_place_segments"}};
static const struct hr_task_kernel measure_kernel = {&module, 0, hr_measure_segments};
static const struct hr_task_kernel place_kernel = {&module, 1, hr_place_segments};

static const struct hr_target *owner_at(const struct hr_segments *segments, size_t index)
{
    return (const struct hr_target *)segments->owners.items + index;
}

static uint64_t tiles_size(uint64_t positions)
{
    return (hr_divide_up(positions, HR_TILE) + 1) * sizeof(struct hr_tile);
}

uint64_t hr_segment_scratch_size(uint64_t positions)
{
    return tiles_size(positions) + (2 * sizeof(struct hr_segment)) + sizeof(uint32_t);
}

static uint32_t factor_for(struct hr_type type, uint8_t scale, enum hr_form form)
{
    bool has_unit = type.kind == HR_COLUMN_TIMESTAMP || type.kind == HR_COLUMN_TIMESTAMP_UTC ||
                    type.kind == HR_COLUMN_TIME || type.kind == HR_COLUMN_DURATION;
    int digits = form == HR_FORM_INT96 ? 9 - type.scale : type.scale - scale;
    uint32_t factor = 1;
    for (; has_unit && form != HR_FORM_NONE && digits > 0; digits--) {
        factor *= 10;
    }
    return factor;
}

int hr_segments_add(struct hr_segments *segments, struct hr_target target,
                    const struct hr_segment *segment)
{
    struct hr_target *owner = hr_array_add(&segments->owners, sizeof *owner);
    struct hr_segment *added = owner != NULL ? hr_array_add(&segments->items, sizeof *added) : NULL;
    if (added == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_type type = hr_builder_schema(target.builder)->fields[target.field].type;
    *owner = target;
    *added = *segment;
    added->target_kind = type.kind;
    added->target_width = type.width;
    added->factor = factor_for(type, target.scale, segment->form);
    /* A file's column of the null type has no values, whatever its levels say. */
    if (segment->form == HR_FORM_NONE && type.kind != HR_COLUMN_STRUCT) {
        added->value_level = UINT8_MAX;
    }
    return 0;
}

static int upload(const struct hr_segments *segments, struct hr_queue *queue, uint64_t *address)
{
    return hr_queue_upload(queue, segments->items.items,
                           segments->items.count * sizeof(struct hr_segment), address);
}

int hr_segments_upload(struct hr_segments *segments, struct hr_queue *queue)
{
    uint64_t size = 0;
    for (size_t i = 0; i < segments->items.count; i++) {
        struct hr_segment *segment = hr_segment_at(segments, i);
        segment->tiles = size;
        size += tiles_size(segment->end - segment->first);
    }
    uint64_t tiles = 0;
    int rc = hr_queue_alloc(queue, size, &tiles);
    for (size_t i = 0; i < segments->items.count; i++) {
        hr_segment_at(segments, i)->tiles += tiles;
    }
    return rc != 0 ? rc : upload(segments, queue, &segments->address);
}

int hr_segments_measure(struct hr_segments *segments, struct hr_queue *queue)
{
    size_t count = segments->items.count;
    int rc = hr_queue_run(queue, &measure_kernel, segments->address, sizeof(struct hr_segment),
                          count, NULL);
    return rc != 0 ? rc
                   : hr_queue_download(queue, segments->items.items, segments->address,
                                       count * sizeof(struct hr_segment));
}

static int claim(const struct hr_target *owner, struct hr_segment *segment)
{
    const char *name = hr_builder_schema(owner->builder)->fields[owner->field].name;
    if (!segment->is_out_of_range) {
        int rc = hr_builder_claim(owner->builder, owner->field, segment);
        return rc == 0 && segment->items > 0 && segment->first_entry + segment->entries == 0
                   ? hr_fail_format("'%.100s' has items that are in no list", name)
                   : rc;
    }
    return segment->target_kind == HR_COLUMN_DECIMAL
               ? hr_fail_format("'%.100s' has a decimal that is too long for its type", name)
               : hr_fail(HR_ERROR_FORMAT, ERANGE, "'%.100s' has a time that its unit cannot hold",
                         name);
}

/* Also sets its spread. */
static uint32_t count_parts(struct hr_segment *segment)
{
    uint64_t tiles = hr_divide_up(segment->end - segment->first, HR_TILE);
    uint64_t text = segment->target_text != 0 ? segment->items : 0;
    segment->spread = (uint32_t)hr_clamp(text / hr_max(tiles, 1) / TEXT_SHARE, 1, HR_TILE);
    if (segment->entries == 0) {
        return (segment->flags & HR_SEGMENT_LAST) != 0;
    }
    bool has_work = segment->target_values != 0 || segment->target_validity != 0;
    return has_work ? (uint32_t)(tiles * segment->spread) : 0;
}

int hr_segments_place(struct hr_segments *segments, struct hr_queue *queue, const void **blamed)
{
    size_t count = segments->items.count;
    uint32_t *parts = calloc(count + 1, sizeof *parts);
    if (parts == NULL) {
        return hr_fail_no_memory();
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = claim(owner_at(segments, i), hr_segment_at(segments, i));
        *blamed = rc != 0 ? owner_at(segments, i)->origin : NULL;
    }
    struct hr_array fills = {0};
    for (size_t i = count; rc == 0 && i-- > 0;) {
        const struct hr_target *owner = owner_at(segments, i);
        struct hr_segment *segment = hr_segment_at(segments, i);
        rc = hr_builder_fit(owner->builder, owner->field, segment, queue, &fills);
        parts[i] = count_parts(segment);
    }
    if (rc == 0 && fills.count > 0) {
        rc = hr_bulk_run(queue, fills.items, fills.count);
    }
    uint64_t address;
    rc = rc != 0 ? rc : upload(segments, queue, &address);
    if (rc == 0) {
        rc = hr_queue_run(queue, &place_kernel, address, sizeof(struct hr_segment), count, parts);
    }
    free(fills.items);
    free(parts);
    return rc;
}

void hr_segments_free(struct hr_segments *segments)
{
    free(segments->items.items);
    free(segments->owners.items);
    *segments = (struct hr_segments){0};
}
