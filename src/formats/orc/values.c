/* Gives the tasks of a round their memory and their segments, and queues them. */
#include "compute/kernel.h"

#include "formats/orc/streams.h"
#include "formats/orc/values.cu" /* NOLINT(bugprone-suspicious-include) */

HR_EMBED_KERNELS(orc_values_image);

static const struct hr_module module = {orc_values_image, {"hr_orc_decode_piece"}};
static const struct hr_task_kernel kernel = {&module, 0, hr_orc_decode_piece};

/* The bytes of a task's arrays. */
struct sizes {
    uint64_t marks;
    uint64_t values;
    uint64_t spare;
};

static struct sizes sizes_of(const struct hr_orc_task *task, const struct hr_orc_owner *owner)
{
    bool is_words = task->layout == HR_ORC_AS_WORDS;
    bool has_values = task->layout != HR_ORC_AS_STRUCT && task->layout != HR_ORC_AS_FLOAT &&
                      task->layout != HR_ORC_AS_DOUBLE;
    uint64_t values = task->layout == HR_ORC_AS_UNION ? task->count : task->capacity;
    struct sizes sizes = {0};
    /* Bytes are written 8 at a time, bounds have one more, and bits may start and end mid-byte. */
    sizes.marks = owner->column->has_marks && !is_words ? task->count + 8ULL : 0;
    sizes.values = has_values ? (values * task->width) + 8 : 0;
    sizes.spare =
        hr_max((uint64_t)task->capacity * hr_orc_spare_width(&owner->column->node),
               task->has_present || task->layout == HR_ORC_AS_BOOLEAN ? task->count / 8 : 0);
    sizes.spare += 2;
    return sizes;
}

static int reserve(const struct hr_orc_round *round, struct hr_queue *queue)
{
    uint64_t size = 0;
    for (size_t i = 0; i < round->tasks.count; i++) {
        const struct hr_orc_task *task = hr_orc_task_at(round, i);
        struct sizes sizes = sizes_of(task, hr_orc_owner_at(round, i));
        size += hr_scratch_size(sizes.marks) + hr_scratch_size(sizes.values) +
                hr_scratch_size(sizes.spare) + hr_segment_scratch_size(task->count) + sizeof *task +
                sizeof *round->outcomes;
    }
    return hr_queue_reserve(queue, size);
}

static int allocate(struct hr_orc_task *task, const struct hr_orc_owner *owner,
                    struct hr_queue *queue)
{
    struct sizes sizes = sizes_of(task, owner);
    int rc = hr_queue_alloc(queue, sizes.spare, &task->spare);
    rc = rc != 0 || sizes.marks == 0 ? rc : hr_queue_alloc(queue, sizes.marks, &task->marks);
    rc = rc != 0 || sizes.values == 0 ? rc : hr_queue_alloc(queue, sizes.values, &task->values);
    if (task->marks != 0) {
        struct hr_orc_column *column = owner->column;
        column->pieces[owner->piece].marks = task->marks;
        if (column->wave > 0) {
            task->parent_marks =
                owner->unit->columns[column->node.parent].pieces[owner->piece].marks;
        }
    }
    return rc;
}

static int upload_clock(const struct hr_orc_time_zone *zone, struct hr_queue *queue,
                        uint64_t *address)
{
    size_t times_size = zone->count * sizeof *zone->times;
    size_t size = sizeof(struct hr_orc_clock) + times_size + (zone->count * sizeof *zone->offsets);
    struct hr_orc_clock *clock = malloc(size);
    if (clock == NULL) {
        return hr_fail_no_memory();
    }
    *clock = (struct hr_orc_clock){zone->epoch, zone->cycle_start, zone->count};
    memcpy(clock + 1, zone->times, times_size);
    memcpy((char *)(clock + 1) + times_size, zone->offsets, zone->count * sizeof *zone->offsets);
    int rc = hr_queue_upload(queue, clock, size, address);
    free(clock);
    return rc;
}

/* `words` is the task of its dictionary, if it has one. */
static struct hr_segment segment_of(const struct hr_orc_task *task, const struct hr_orc_task *words)
{
    struct hr_segment segment = {.definitions = task->marks,
                                 .first = task->first,
                                 .end = task->end,
                                 .form = HR_FORM_SPANS,
                                 .definition = 1,
                                 .value_level = 1};
    switch (task->layout) {
    case HR_ORC_AS_STRUCT:
        segment.form = HR_FORM_NONE;
        return segment;
    case HR_ORC_AS_TEXT:
    case HR_ORC_AS_LIST:
        segment.values = task->data.address;
        segment.bounds = task->values;
        return segment;
    case HR_ORC_AS_DICTIONARY:
        segment.values = words->data.address;
        segment.bounds = words->values;
        segment.indexes = task->values;
        segment.index_width = task->width;
        return segment;
    default:
        break;
    }
    bool is_float = task->layout == HR_ORC_AS_FLOAT || task->layout == HR_ORC_AS_DOUBLE;
    bool is_union = task->layout == HR_ORC_AS_UNION;
    segment.definitions = is_union ? 0 : task->marks;
    segment.values = is_float ? task->data.address : task->values;
    segment.width = task->width;
    segment.form = is_float                                        ? HR_FORM_FLOAT
                   : is_union || task->layout == HR_ORC_AS_BOOLEAN ? HR_FORM_UNSIGNED
                                                                   : HR_FORM_SIGNED;
    return segment;
}

/* Gives the tasks their memory, and adds their segments. */
static int equip(struct hr_orc_round *round, struct hr_unit_batch *batch)
{
    const struct hr_orc_time_zone *zone = NULL; /* the latest on the device, at `clock` */
    uint64_t clock = 0;
    const struct hr_orc_task *words = round->tasks.items;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < round->tasks.count; i++) {
        struct hr_orc_task *task = hr_orc_task_at(round, i);
        struct hr_orc_owner *owner = hr_orc_owner_at(round, i);
        const struct hr_orc_node *node = &owner->column->node;
        rc = allocate(task, owner, batch->queue);
        if (rc == 0 && task->layout == HR_ORC_AS_TIMESTAMP && node->time_zone != NULL) {
            rc = node->time_zone != zone ? upload_clock(node->time_zone, batch->queue, &clock) : 0;
            zone = node->time_zone;
            task->clock = clock;
        }
        if (task->layout == HR_ORC_AS_WORDS) {
            words = task;
        } else if (rc == 0 && node->target != HR_NO_FIELD) {
            struct hr_segment segment = segment_of(task, words);
            struct hr_target target = {owner->unit->builder, node->target, node->scale,
                                       &owner->unit->unit};
            owner->segment = batch->segments.items.count;
            rc = hr_segments_add(&batch->segments, target, &segment);
        }
    }
    return rc;
}

/* One launch for each wave. Dictionaries go first in the first, since they may take longest. */
static int queue_waves(const struct hr_orc_round *round, struct hr_queue *queue)
{
    size_t count = round->tasks.count;
    struct hr_orc_task *wave = calloc(count + 1, sizeof *wave);
    int rc = wave != NULL ? 0 : hr_fail_no_memory();
    for (size_t turn = 0, done = 0, size = 0; rc == 0 && done < count; turn++) {
        for (size_t i = 0; i < count; i++) {
            const struct hr_orc_task *task = hr_orc_task_at(round, i);
            if (turn == (task->layout == HR_ORC_AS_WORDS
                             ? 0
                             : 1 + hr_orc_owner_at(round, i)->column->wave)) {
                wave[size++] = *task;
            }
        }
        if (turn > 0) {
            rc = hr_queue_submit(queue, &kernel, wave, sizeof *wave, size, NULL);
            done += size;
            size = 0;
        }
    }
    free(wave);
    return rc;
}

static int queue_round(struct hr_orc_round *round, struct hr_unit_batch *batch)
{
    size_t size = round->tasks.count * sizeof *round->outcomes;
    free(round->outcomes);
    round->outcomes = malloc(size + 1);
    if (round->outcomes == NULL) {
        return hr_fail_no_memory();
    }
    uint64_t outcomes = 0;
    int rc = hr_queue_alloc(batch->queue, size, &outcomes);
    rc = rc != 0 || !round->is_last ? rc : hr_segments_upload(&batch->segments, batch->queue);
    for (size_t i = 0; i < round->tasks.count; i++) {
        size_t segment = hr_orc_owner_at(round, i)->segment;
        hr_orc_task_at(round, i)->outcome = outcomes + (i * sizeof *round->outcomes);
        if (round->is_last && segment != HR_ORC_NO_SEGMENT) {
            hr_orc_task_at(round, i)->segment =
                batch->segments.address + (segment * sizeof(struct hr_segment));
        }
    }
    rc = rc != 0 ? rc : queue_waves(round, batch->queue);
    rc = rc != 0 ? rc : hr_queue_download(batch->queue, round->outcomes, outcomes, size);
    return rc != 0 || !round->is_last ? rc : hr_segments_measure(&batch->segments, batch->queue);
}

int hr_orc_round_queue(struct hr_orc_round *round, struct hr_unit_batch *batch)
{
    int rc = reserve(round, batch->queue);
    rc = rc != 0 ? rc : equip(round, batch);
    return rc != 0 ? rc : queue_round(round, batch);
}
