/*
 * The sieve marks the rows that match, passes those marks down to the items of lists, and turns
 * them into indexes. A field's buffers are then the dictionaries of ordinary segments, so that
 * placing takes time only for what is kept.
 */
#include "compute/kernel.h"

#include "filter/sieve.cu" /* NOLINT(bugprone-suspicious-include) */

#include "base/arith.h"
#include "filter/checks.h"

HR_EMBED_KERNELS(sieve_image);

static const struct hr_module module = {
    sieve_image, {"hr_sieve_match", "hr_sieve_spread", "hr_sieve_index", "hr_sieve_narrow"}};
static const struct hr_task_kernel match_kernel = {&module, 0, hr_sieve_match};
static const struct hr_task_kernel spread_kernel = {&module, 1, hr_sieve_spread};
static const struct hr_task_kernel index_kernel = {&module, 2, hr_sieve_index};
static const struct hr_task_kernel narrow_kernel = {&module, 3, hr_sieve_narrow};

struct sieve_unit {
    struct hr_unit unit;
    struct hr_sieve sieve;
};

struct column {
    struct hr_type type;
    struct hr_field_data data;
    unsigned depth;                     /* the lists around it */
    const struct hr_index_task *choice; /* its entries that are kept; shared within a list */
    struct hr_index_task items;         /* the same for a list's child */
    uint64_t definitions;               /* 0 if it has no nulls, or only nulls */
};

/* A batch's state. */
struct sifting {
    struct hr_index_task rows;
    uint32_t *counts;       /* the host's copy of the rows' */
    struct column *columns; /* one for each field that is kept */
    uint32_t column_count;
    unsigned depth;
    struct hr_array tasks; /* this and the next are for the coming launch */
    struct hr_array parts;
};

static void free_sifting(void *state)
{
    struct sifting *sifting = state;
    free(sifting->counts);
    free(sifting->columns);
    free(sifting->tasks.items);
    free(sifting->parts.items);
    free(sifting);
}

static uint64_t blocks_in(uint64_t length)
{
    return hr_divide_up(length, HR_SIEVE_BLOCK);
}

static bool is_list(const struct column *column)
{
    return hr_kind_has_items(column->type.kind);
}

static bool is_all_null(const struct column *column)
{
    return column->type.kind == HR_COLUMN_NULL || column->data.null_count == column->data.length;
}

static bool has_some_nulls(const struct column *column)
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
    sifting->columns = calloc(count + 1, sizeof *sifting->columns);
    sifting->counts = calloc(blocks_in(sieve->rows) + 1, sizeof *sifting->counts);
    if (sifting->columns == NULL || sifting->counts == NULL) {
        return hr_fail_no_memory();
    }
    sifting->rows.length = sieve->rows;
    const struct hr_field *fields = hr_builder_schema(sieve->from)->fields;
    for (uint32_t i = 0; i < count; i++) {
        struct column *column = &sifting->columns[i];
        *column = (struct column){fields[i].type, hr_builder_data(sieve->from, i),
                                  .choice = &sifting->rows};
        if (is_list(column)) {
            column->items.length = hr_builder_data(sieve->from, i + 1).length;
        }
        if (fields[i].parent != HR_NO_FIELD) {
            const struct column *parent = &sifting->columns[fields[i].parent];
            column->depth = parent->depth + is_list(parent);
            column->choice = is_list(parent) ? &parent->items : parent->choice;
            sifting->depth = (unsigned)hr_max(sifting->depth, column->depth);
        }
    }
    return 0;
}

/* Its marks, indexes and counts, each aligned as scratch memory is. */
static uint64_t choice_size(const struct hr_index_task *choice)
{
    return (3 * hr_align_up(choice->length, 16)) + (blocks_in(choice->length) * sizeof(uint32_t));
}

static int alloc_choice(struct hr_queue *queue, struct hr_index_task *choice)
{
    int rc = hr_queue_alloc(queue, choice_size(choice), &choice->marks);
    choice->indexes = choice->marks + hr_align_up(choice->length, 16);
    choice->counts = choice->indexes + (hr_align_up(choice->length, 16) * sizeof(uint16_t));
    return rc;
}

static uint64_t scratch_size(const struct hr_filter *filter, const struct sifting *sifting)
{
    uint64_t size = hr_scratch_size(choice_size(&sifting->rows)) +
                    hr_scratch_size(filter->cuts.length) +
                    hr_scratch_size(2 * filter->count * sizeof(struct hr_check));
    for (uint32_t i = 0; i < sifting->column_count; i++) {
        const struct column *column = &sifting->columns[i];
        uint64_t length = column->data.length;
        size += blocks_in(length) * (hr_segment_scratch_size(hr_min(length, HR_SIEVE_BLOCK)) +
                                     sizeof(struct hr_narrow_task) + sizeof(uint32_t));
        size += has_some_nulls(column) ? hr_scratch_size(length) : 0;
        size += is_list(column) ? hr_scratch_size(choice_size(&column->items)) : 0;
    }
    return size;
}

static int alloc_all(const struct hr_filter *filter, struct sifting *sifting,
                     struct hr_queue *queue)
{
    int rc = hr_queue_reserve(queue, scratch_size(filter, sifting));
    rc = rc != 0 ? rc : alloc_choice(queue, &sifting->rows);
    for (uint32_t i = 0; rc == 0 && i < sifting->column_count; i++) {
        struct column *column = &sifting->columns[i];
        rc = is_list(column) ? alloc_choice(queue, &column->items) : 0;
        if (rc == 0 && has_some_nulls(column)) {
            rc = hr_queue_alloc(queue, column->data.length, &column->definitions);
        }
    }
    return rc;
}

/* One with no parts is left out. */
static int add_task(struct sifting *sifting, const void *task, size_t size, uint64_t parts)
{
    if (parts == 0) {
        return 0;
    }
    void *added = hr_array_add(&sifting->tasks, size);
    uint32_t *count = hr_array_add(&sifting->parts, sizeof *count);
    if (added == NULL || count == NULL) {
        return hr_fail_no_memory();
    }
    memcpy(added, task, size);
    *count = (uint32_t)parts;
    return 0;
}

/* Runs the tasks that have been added, and forgets them. */
static int launch(struct sifting *sifting, struct hr_queue *queue,
                  const struct hr_task_kernel *kernel, size_t size)
{
    int rc = hr_queue_submit(queue, kernel, sifting->tasks.items, size, sifting->tasks.count,
                             sifting->parts.items);
    free(sifting->tasks.items);
    sifting->tasks = (struct hr_array){0};
    sifting->parts.count = 0;
    return rc;
}

static int queue_match(const struct hr_sieve *sieve, struct sifting *sifting,
                       struct hr_queue *queue)
{
    const struct hr_filter *filter = sieve->filter;
    struct hr_match_task task = {.rows = sieve->rows, .marks = sifting->rows.marks};
    struct hr_array checks = {0};
    uint64_t cuts;
    int rc = hr_queue_upload(queue, filter->cuts.data, filter->cuts.length, &cuts);
    rc = rc != 0 ? rc : hr_list_checks(filter, sieve->from, cuts, &checks);
    task.check_count = checks.count;
    size_t size = checks.count * sizeof(struct hr_check);
    rc = rc != 0 ? rc : hr_queue_upload(queue, checks.items, size, &task.checks);
    free(checks.items);
    uint64_t tiles = hr_divide_up(task.rows, HR_SIEVE_TILE);
    rc = rc != 0 ? rc : add_task(sifting, &task, sizeof task, tiles);
    return rc != 0 ? rc : launch(sifting, queue, &match_kernel, sizeof task);
}

static int queue_spread(struct sifting *sifting, struct hr_queue *queue, unsigned depth)
{
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < sifting->column_count; i++) {
        const struct column *column = &sifting->columns[i];
        struct hr_spread_task task = {.offsets = (uintptr_t)column->data.values,
                                      .width = column->type.width,
                                      .lists = column->data.length,
                                      .list_marks = column->choice->marks,
                                      .items = column->items.length,
                                      .item_marks = column->items.marks};
        if (column->depth == depth) {
            rc = add_task(sifting, &task, sizeof task, hr_divide_up(task.items, HR_SIEVE_TILE));
        }
    }
    return rc != 0 ? rc : launch(sifting, queue, &spread_kernel, sizeof(struct hr_spread_task));
}

static int queue_index(struct sifting *sifting, struct hr_queue *queue)
{
    const struct hr_index_task *rows = &sifting->rows;
    int rc = add_task(sifting, rows, sizeof *rows, blocks_in(rows->length));
    for (uint32_t i = 0; rc == 0 && i < sifting->column_count; i++) {
        const struct hr_index_task *items = &sifting->columns[i].items;
        rc = add_task(sifting, items, sizeof *items, blocks_in(items->length));
    }
    rc = rc != 0 ? rc : launch(sifting, queue, &index_kernel, sizeof *rows);
    size_t size = blocks_in(rows->length) * sizeof *sifting->counts;
    return rc != 0 ? rc : hr_queue_download(queue, sifting->counts, rows->counts, size);
}

static struct hr_segment segment_from(const struct column *column, uint64_t first)
{
    struct hr_type type = column->type;
    uint64_t values = (uintptr_t)column->data.values;
    bool has_definitions = column->definitions != 0;
    struct hr_segment segment = {
        .definitions = has_definitions ? column->definitions + first : 0,
        .end = (uint32_t)hr_min(column->data.length - first, HR_SIEVE_BLOCK),
        .flags = has_definitions ? HR_SEGMENT_SPARSE : 0,
        .index_width = sizeof(uint16_t),
        .value_level = has_definitions || is_all_null(column),
    };
    if (hr_kind_has_offsets(type.kind)) {
        segment.form = HR_FORM_SPANS;
        segment.values = (uintptr_t)column->data.text;
        segment.bounds = values + (first * type.width);
        segment.flags |= type.width == 8 ? HR_SEGMENT_WIDE_BOUNDS : 0;
    } else if (type.kind == HR_COLUMN_BOOL) {
        segment.form = HR_FORM_BITS;
        segment.values = values + (first / 8);
    } else if (type.kind != HR_COLUMN_STRUCT && type.kind != HR_COLUMN_NULL) {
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
        for (uint64_t at = 0; rc == 0 && at < column->data.length; at += HR_SIEVE_BLOCK) {
            struct hr_segment segment = segment_from(column, at);
            rc = hr_segments_add(&batch->segments, target, &segment);
        }
    }
    return rc != 0 ? rc : hr_segments_upload(&batch->segments, batch->queue);
}

static int queue_narrow(struct hr_unit_batch *batch)
{
    struct sifting *sifting = batch->state;
    size_t index = 0;
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < sifting->column_count; i++) {
        const struct column *column = &sifting->columns[i];
        for (uint64_t at = 0; rc == 0 && at < column->data.length; at += HR_SIEVE_BLOCK, index++) {
            const struct hr_segment *segment = hr_segment_at(&batch->segments, index);
            struct hr_narrow_task task = {
                .segment = batch->segments.address + (index * sizeof *segment),
                .count = column->choice->counts + (at / HR_SIEVE_BLOCK * sizeof(uint32_t)),
                .indexes = column->choice->indexes + (at * sizeof(uint16_t)),
                .validity = (uintptr_t)column->data.validity + (at / 8),
                .definitions = segment->definitions,
                .length = segment->end,
            };
            uint64_t parts = task.definitions != 0 ? hr_divide_up(task.length, HR_SIEVE_TILE) : 1;
            rc = add_task(sifting, &task, sizeof task, parts);
        }
    }
    return rc != 0 ? rc
                   : launch(sifting, batch->queue, &narrow_kernel, sizeof(struct hr_narrow_task));
}

static int sift(const struct sieve_unit *unit, struct hr_unit_batch *batch)
{
    const struct hr_sieve *sieve = &unit->sieve;
    struct sifting *sifting = batch->state;
    struct hr_queue *queue = batch->queue;
    int rc = alloc_all(sieve->filter, sifting, queue);
    rc = rc != 0 ? rc : queue_match(sieve, sifting, queue);
    for (unsigned depth = 0; rc == 0 && depth < sifting->depth; depth++) {
        rc = queue_spread(sifting, queue, depth);
    }
    rc = rc != 0 ? rc : queue_index(sifting, queue);
    rc = rc != 0 ? rc : add_segments(unit, batch);
    rc = rc != 0 ? rc : queue_narrow(batch);
    return rc != 0 ? rc : hr_segments_measure(&batch->segments, queue);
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
    for (uint64_t i = 0; i < blocks_in(sieve->rows); i++) {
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
    *unit = (struct sieve_unit){{.kind = &kind, .scratch_size = 4 * sieve->rows}, *sieve};
    return hr_pipeline_add(pipeline, &unit->unit);
}
