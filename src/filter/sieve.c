/*
 * The sieve marks the rows that match, and passes those marks down to the items of lists. Marks and
 * validity give each field its levels, with which its buffers are segments like any others.
 */
#include "compute/kernel.h"

#include "filter/sieve.cu" /* NOLINT(bugprone-suspicious-include) */

#include "base/arith.h"
#include "filter/checks.h"

/* A multiple of 8, so that each starts at a byte of a bitmap. Segments are measured side by side.
 */
#define SEGMENT_POSITIONS (64 * HR_KIB)

HR_EMBED_KERNELS(sieve_image);

static const struct hr_module module = {sieve_image,
                                        {"hr_sieve_match", "hr_sieve_spread", "hr_sieve_levels"}};
static const struct hr_task_kernel match_kernel = {&module, 0, hr_sieve_match};
static const struct hr_task_kernel spread_kernel = {&module, 1, hr_sieve_spread};
static const struct hr_task_kernel level_kernel = {&module, 2, hr_sieve_levels};

struct sieve_unit {
    struct hr_unit unit;
    struct hr_sieve sieve;
};

struct column {
    struct hr_type type;
    struct hr_field_data data;
    unsigned depth;      /* the lists around it */
    uint64_t marks;      /* shared by all within the same list */
    uint64_t item_marks; /* of a list */
    uint64_t levels;     /* 0 if it has no nulls or only nulls, so that its marks will do */
};

/* A batch's state. */
struct sifting {
    struct column *columns; /* one for each field that is kept */
    uint32_t column_count;
    unsigned depth;
    uint32_t *counts;
    uint32_t tiles;
    void *tasks; /* this and the next have room for one launch */
    uint32_t *parts;
};

static void free_sifting(void *state)
{
    struct sifting *sifting = state;
    if (sifting != NULL) {
        free(sifting->columns);
        free(sifting->counts);
        free(sifting->tasks);
        free(sifting->parts);
        free(sifting);
    }
}

static uint32_t tiles_in(uint64_t length)
{
    return (uint32_t)hr_divide_up(length, HR_SIEVE_TILE);
}

static bool is_list(const struct column *column)
{
    return column->type.kind == HR_COLUMN_LIST || column->type.kind == HR_COLUMN_MAP;
}

static bool is_all_null(const struct column *column)
{
    return column->type.kind == HR_COLUMN_NULL || column->data.null_count == column->data.length;
}

static bool needs_levels(const struct column *column)
{
    return column->data.null_count > 0 && !is_all_null(column);
}

static int begin(const struct hr_sieve *sieve, struct hr_unit_batch *batch)
{
    struct sifting *sifting = batch->state = calloc(1, sizeof *sifting);
    if (sifting == NULL) {
        return hr_fail_no_memory();
    }
    size_t count = sifting->column_count = hr_builder_schema(sieve->to)->count;
    sifting->tiles = tiles_in(sieve->rows);
    sifting->columns = calloc(count + 1, sizeof *sifting->columns);
    sifting->counts = calloc(sifting->tiles + 1, sizeof *sifting->counts);
    sifting->tasks =
        calloc(count + 1, hr_max(sizeof(struct hr_spread_task), sizeof(struct hr_level_task)));
    sifting->parts = calloc(count + 1, sizeof *sifting->parts);
    if (sifting->columns == NULL || sifting->counts == NULL || sifting->tasks == NULL ||
        sifting->parts == NULL) {
        return hr_fail_no_memory();
    }
    const struct hr_field *fields = hr_builder_schema(sieve->from)->fields;
    for (uint32_t i = 0; i < count; i++) {
        struct column *column = &sifting->columns[i];
        column->type = fields[i].type;
        column->data = hr_builder_data(sieve->from, i);
        if (fields[i].parent != HR_NO_FIELD) {
            const struct column *parent = &sifting->columns[fields[i].parent];
            column->depth = parent->depth + is_list(parent);
            sifting->depth = (unsigned)hr_max(sifting->depth, column->depth);
        }
    }
    return 0;
}

static uint64_t scratch_size(const struct hr_sieve *sieve, const struct sifting *sifting)
{
    uint64_t size = hr_scratch_size(sieve->rows) + hr_scratch_size(sieve->filter->cuts.length) +
                    hr_scratch_size(sifting->tiles * sizeof *sifting->counts) +
                    hr_scratch_size(2 * sieve->filter->count * sizeof(struct hr_check));
    for (uint32_t i = 0; i < sifting->column_count; i++) {
        const struct column *column = &sifting->columns[i];
        uint64_t length = column->data.length;
        size += hr_divide_up(length, SEGMENT_POSITIONS) *
                hr_segment_scratch_size(hr_min(length, SEGMENT_POSITIONS));
        size += needs_levels(column) ? hr_scratch_size(length) : 0;
        size += is_list(column) ? hr_scratch_size(column[1].data.length) : 0;
    }
    return size;
}

static int alloc_bytes(struct hr_queue *queue, uint64_t count, uint64_t *address)
{
    return hr_queue_alloc(queue, hr_align_up(count, 8), address);
}

static int alloc_columns(const struct hr_sieve *sieve, struct sifting *sifting,
                         struct hr_queue *queue, uint64_t row_marks)
{
    const struct hr_field *fields = hr_builder_schema(sieve->from)->fields;
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < sifting->column_count; i++) {
        struct column *column = &sifting->columns[i];
        column->marks = row_marks;
        if (fields[i].parent != HR_NO_FIELD) {
            const struct column *parent = &sifting->columns[fields[i].parent];
            column->marks = is_list(parent) ? parent->item_marks : parent->marks;
        }
        if (is_list(column)) {
            rc = alloc_bytes(queue, column[1].data.length, &column->item_marks);
        }
        if (rc == 0 && needs_levels(column)) {
            rc = alloc_bytes(queue, column->data.length, &column->levels);
        }
    }
    return rc;
}

static int launch(struct hr_queue *queue, const struct hr_task_kernel *kernel, const void *tasks,
                  size_t task_size, size_t count, const uint32_t *parts)
{
    if (count == 0) {
        return 0;
    }
    uint64_t address;
    int rc = hr_queue_upload(queue, tasks, count * task_size, &address);
    return rc != 0 ? rc : hr_queue_run(queue, kernel, address, task_size, count, parts);
}

static int queue_match(const struct hr_sieve *sieve, struct sifting *sifting,
                       struct hr_queue *queue, uint64_t marks)
{
    const struct hr_filter *filter = sieve->filter;
    struct hr_match_task task = {.rows = sieve->rows, .marks = marks};
    size_t counts_size = sifting->tiles * sizeof *sifting->counts;
    struct hr_array checks = {0};
    uint64_t cuts;
    int rc = hr_queue_upload(queue, filter->cuts.data, filter->cuts.length, &cuts);
    rc = rc != 0 ? rc : hr_list_checks(filter, sieve->from, cuts, &checks);
    task.check_count = checks.count;
    rc = rc != 0 ? rc
                 : hr_queue_upload(queue, checks.items, checks.count * sizeof(struct hr_check),
                                   &task.checks);
    free(checks.items);
    rc = rc != 0 ? rc : hr_queue_alloc(queue, counts_size, &task.counts);
    rc = rc != 0 ? rc : launch(queue, &match_kernel, &task, sizeof task, 1, &sifting->tiles);
    return rc != 0 ? rc : hr_queue_download(queue, sifting->counts, task.counts, counts_size);
}

static int queue_spread(struct sifting *sifting, struct hr_queue *queue, unsigned depth)
{
    struct hr_spread_task *tasks = sifting->tasks;
    size_t count = 0;
    for (uint32_t i = 0; i < sifting->column_count; i++) {
        const struct column *list = &sifting->columns[i];
        if (is_list(list) && list->depth == depth && list[1].data.length > 0) {
            sifting->parts[count] = tiles_in(list[1].data.length);
            tasks[count++] = (struct hr_spread_task){.offsets = (uintptr_t)list->data.values,
                                                     .width = list->type.width,
                                                     .lists = list->data.length,
                                                     .list_marks = list->marks,
                                                     .items = list[1].data.length,
                                                     .item_marks = list->item_marks};
        }
    }
    return launch(queue, &spread_kernel, tasks, sizeof *tasks, count, sifting->parts);
}

static int queue_levels(struct sifting *sifting, struct hr_queue *queue)
{
    struct hr_level_task *tasks = sifting->tasks;
    size_t count = 0;
    for (uint32_t i = 0; i < sifting->column_count; i++) {
        const struct column *column = &sifting->columns[i];
        if (column->levels != 0) {
            sifting->parts[count] = tiles_in(column->data.length);
            tasks[count++] = (struct hr_level_task){.marks = column->marks,
                                                    .validity = (uintptr_t)column->data.validity,
                                                    .length = column->data.length,
                                                    .levels = column->levels};
        }
    }
    return launch(queue, &level_kernel, tasks, sizeof *tasks, count, sifting->parts);
}

static struct hr_segment segment_from(const struct column *column, uint64_t first)
{
    struct hr_type type = column->type;
    uint64_t values = (uintptr_t)column->data.values;
    bool has_nulls = column->levels != 0 || is_all_null(column);
    struct hr_segment segment = {
        .definitions = (column->levels != 0 ? column->levels : column->marks) + first,
        .end = (uint32_t)hr_min(column->data.length - first, SEGMENT_POSITIONS),
        .flags = HR_SEGMENT_SPARSE,
        .entry_level = HR_LEVEL_NULL,
        .value_level = has_nulls ? HR_LEVEL_VALUE : HR_LEVEL_NULL,
    };
    if (hr_kind_has_offsets(type.kind)) {
        segment.form = HR_FORM_SPANS;
        segment.values = (uintptr_t)column->data.text;
        segment.bounds = values + (first * type.width);
        segment.flags |= type.width == 8 ? HR_SEGMENT_WIDE_BOUNDS : 0;
    } else if (type.kind == HR_COLUMN_BOOL) {
        segment.form = HR_FORM_BITS;
        segment.values = values + (first / 8);
    } else if (type.width > 0) {
        segment.form = HR_FORM_BYTES;
        segment.values = values + (first * type.width);
        segment.width = type.width;
    }
    return segment;
}

static int add_segments(const struct sieve_unit *unit, struct hr_unit_batch *batch)
{
    const struct sifting *sifting = batch->state;
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < sifting->column_count; i++) {
        const struct column *column = &sifting->columns[i];
        struct hr_target target = {unit->sieve.to, i, column->type.scale, &unit->unit};
        for (uint64_t at = 0; rc == 0 && at < column->data.length; at += SEGMENT_POSITIONS) {
            struct hr_segment segment = segment_from(column, at);
            rc = hr_segments_add(&batch->segments, target, &segment);
        }
    }
    rc = rc != 0 ? rc : hr_segments_upload(&batch->segments, batch->queue);
    return rc != 0 ? rc : hr_segments_measure(&batch->segments, batch->queue);
}

static int sift(const struct sieve_unit *unit, struct hr_unit_batch *batch)
{
    const struct hr_sieve *sieve = &unit->sieve;
    struct sifting *sifting = batch->state;
    struct hr_queue *queue = batch->queue;
    uint64_t marks;
    int rc = hr_queue_reserve(queue, scratch_size(sieve, sifting));
    rc = rc != 0 ? rc : alloc_bytes(queue, sieve->rows, &marks);
    rc = rc != 0 ? rc : alloc_columns(sieve, sifting, queue, marks);
    rc = rc != 0 ? rc : queue_match(sieve, sifting, queue, marks);
    for (unsigned depth = 0; rc == 0 && depth < sifting->depth; depth++) {
        rc = queue_spread(sifting, queue, depth);
    }
    rc = rc != 0 ? rc : queue_levels(sifting, queue);
    return rc != 0 ? rc : add_segments(unit, batch);
}

static int advance(struct hr_unit_batch *batch)
{
    const struct sieve_unit *unit = (const struct sieve_unit *)batch->units[0];
    const struct hr_sieve *sieve = &unit->sieve;
    if (batch->state == NULL) {
        /* The kernels trust the fields' lengths, which a damaged file could set at odds. */
        int rc = hr_builder_check(sieve->from, sieve->rows);
        rc = rc != 0 ? rc : begin(sieve, batch);
        if (rc != 0) {
            return rc;
        }
    }
    if (batch->stage == 0 && sieve->rows > 0) {
        int rc = sift(unit, batch);
        batch->stage = rc == 0;
        return rc != 0 ? rc : HR_ADVANCE_AGAIN;
    }
    const struct sifting *sifting = batch->state;
    uint64_t matches = 0;
    for (uint32_t i = 0; i < sifting->tiles; i++) {
        matches += sifting->counts[i];
    }
    sieve->count(sieve->argument, sieve->rows, matches);
    hr_builder_clear(sieve->from);
    return HR_ADVANCE_PLACE;
}

int hr_pipeline_add_sieve(struct hr_pipeline *pipeline, const struct hr_sieve *sieve)
{
    static const struct hr_unit_kind kind = {advance, free_sifting, .runs_in_turn = true};
    struct sieve_unit *unit = malloc(sizeof *unit);
    if (unit == NULL) {
        return hr_fail_no_memory();
    }
    *unit = (struct sieve_unit){{.kind = &kind, .scratch_size = sieve->rows}, *sieve};
    return hr_pipeline_add(pipeline, &unit->unit);
}
