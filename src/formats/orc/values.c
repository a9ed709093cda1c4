/* A round: a task and a segment for each piece of the columns that lie within so many lists. */
#include "compute/kernel.h"

#include "formats/orc/streams.h"
#include "formats/orc/values.cu" /* NOLINT(bugprone-suspicious-include) */

/* The most values that a byte of each encoding can stand for. */
#define BYTES_A_BYTE 65
#define BOOLEANS_A_BYTE (8 * BYTES_A_BYTE)
#define INTEGERS_A_BYTE 128

#define NO_SEGMENT SIZE_MAX

HR_EMBED_KERNELS(orc_values_image);

static const struct hr_module module = {orc_values_image, {"hr_orc_decode_piece"}};
static const struct hr_task_kernel kernel = {&module, 0, hr_orc_decode_piece};

struct owner {
    struct hr_orc_unit *unit;
    struct hr_orc_column *column;
    size_t piece;
    size_t segment;
};

/* The bytes of a task's arrays. */
struct sizes {
    uint64_t marks;
    uint64_t values;
    uint64_t spare;
};

static struct hr_orc_task *task_at(const struct hr_orc_round *round, size_t index)
{
    return (struct hr_orc_task *)round->tasks.items + index;
}

static struct owner *owner_at(const struct hr_orc_round *round, size_t index)
{
    return (struct owner *)round->owners.items + index;
}

static int report(struct hr_unit_batch *batch, const struct owner *owner, unsigned role,
                  enum hr_orc_fault fault)
{
    static const char *const clauses[] = {
        [HR_ORC_CUT_SHORT] = "has too few values",
        [HR_ORC_INVALID_RUN] = "has an invalid run",
        [HR_ORC_OUT_OF_RANGE] = "has a value that is out of range",
        [HR_ORC_MISPLACED] = "disagrees with its row index",
        [HR_ORC_TOO_LARGE] = "has lengths that add up to too much",
    };
    if (fault == HR_ORC_BEYOND_UNIT) {
        batch->blamed = &owner->unit->unit;
        return hr_fail(HR_ERROR_FORMAT, ERANGE, "'%.200s' has a time that its unit cannot hold",
                       owner->column->node.path);
    }
    return hr_orc_drop_index(owner->unit)
               ? HR_ORC_AGAIN_WITHOUT_INDEX
               : hr_orc_fail_stream(batch, owner->unit, owner->column, role, clauses[fault]);
}

/* False if its positions are out of order or beyond its end. */
static bool find_cursor(const struct owner *owner, unsigned role, struct hr_orc_cursor *cursor)
{
    const struct hr_orc_source *source = &owner->column->sources[role];
    struct hr_orc_position start = {0};
    *cursor = (struct hr_orc_cursor){.next = HR_ORC_NO_NEXT, .role = role};
    if (source->positions != NULL) {
        start = source->positions[owner->piece];
    }
    if (start.block > source->size) {
        return false;
    }
    cursor->address = source->address + start.block;
    cursor->size = (uint32_t)hr_min(source->size - start.block, HR_ORC_MAX_STREAM_SIZE);
    cursor->skip = (uint16_t)start.skip;
    bool is_last = owner->piece + 1 == owner->unit->piece_count && owner->unit->ends_stripe;
    if (source->positions == NULL || is_last) {
        return true;
    }
    struct hr_orc_position next = source->positions[owner->piece + 1];
    cursor->next = (uint32_t)(next.block - start.block);
    cursor->next_skip = (uint16_t)next.skip;
    return next.block - start.block <= cursor->size;
}

static uint64_t most_values(const struct hr_orc_cursor *cursor, uint64_t values_a_byte)
{
    return (hr_min(cursor->size, cursor->next) * values_a_byte) + cursor->next_skip;
}

static uint64_t capacity_of(const struct hr_orc_task *task)
{
    switch (task->layout) {
    case HR_ORC_AS_STRUCT:
        return task->count;
    case HR_ORC_AS_BOOLEAN:
        return most_values(&task->data, BOOLEANS_A_BYTE);
    case HR_ORC_AS_INT8:
    case HR_ORC_AS_UNION:
        return most_values(&task->data, BYTES_A_BYTE);
    case HR_ORC_AS_FLOAT:
    case HR_ORC_AS_DOUBLE:
    case HR_ORC_AS_DECIMAL:
        return task->data.size;
    default:
        return most_values(hr_orc_has_bounds(task->layout) ? &task->other : &task->data,
                           INTEGERS_A_BYTE);
    }
}

/* Finds its streams, and refuses a count that they cannot have before anything is allocated. */
static int add_task(struct hr_orc_round *round, struct hr_unit_batch *batch, struct owner owner,
                    struct hr_orc_task task)
{
    bool is_words = task.layout == HR_ORC_AS_WORDS;
    bool has_bounds = hr_orc_has_bounds(task.layout);
    unsigned roles[] = {HR_ORC_ROLE_PRESENT, is_words ? HR_ORC_ROLE_DICTIONARY : HR_ORC_ROLE_DATA,
                        has_bounds ? HR_ORC_ROLE_LENGTH : HR_ORC_ROLE_SECONDARY};
    struct hr_orc_cursor *cursors[] = {&task.present, &task.data, &task.other};
    for (size_t i = 0; i < HR_COUNT_OF(roles); i++) {
        if (!find_cursor(&owner, roles[i], cursors[i])) {
            return report(batch, &owner, roles[i], HR_ORC_MISPLACED);
        }
    }
    task.capacity = (uint32_t)hr_min(task.count, capacity_of(&task));
    uint64_t most = task.has_present ? most_values(&task.present, BOOLEANS_A_BYTE) : task.capacity;
    if (task.count > HR_MAX_POSITIONS ||
        (task.count > most && (is_words || owner.column->wave == 0))) {
        return report(batch, &owner, roles[task.has_present ? 0 : 1 + has_bounds],
                      HR_ORC_CUT_SHORT);
    }
    struct owner *added = hr_array_add(&round->owners, sizeof *added);
    if (added == NULL || hr_array_add(&round->tasks, sizeof task) == NULL) {
        return hr_fail_no_memory();
    }
    *added = owner;
    *task_at(round, round->tasks.count - 1) = task;
    return 0;
}

/* The positions of a piece. A list's items have got theirs from the round before. */
static struct hr_orc_piece find_piece(const struct owner *owner)
{
    const struct hr_orc_unit *unit = owner->unit;
    uint32_t parent = owner->column->node.parent;
    if (parent != HR_NO_FIELD) {
        bool is_item = unit->columns[parent].node.layout == HR_ORC_AS_LIST;
        return (is_item ? owner->column : &unit->columns[parent])->pieces[owner->piece];
    }
    uint64_t start = owner->piece * unit->piece_rows;
    uint64_t end = hr_min(start + unit->piece_rows, unit->rows);
    return (struct hr_orc_piece){
        (uint32_t)(end - start), (uint32_t)(hr_clamp(unit->wanted.first, start, end) - start),
        (uint32_t)(hr_clamp(unit->wanted.first + unit->wanted.count, start, end) - start), 0};
}

static int add_tasks(struct hr_orc_round *round, struct hr_unit_batch *batch,
                     struct hr_orc_unit *unit, struct hr_orc_column *column)
{
    const struct hr_orc_node *node = &column->node;
    struct owner owner = {unit, column, 0, NO_SEGMENT};
    struct hr_orc_task task = {.count = node->dictionary_size,
                               .layout = HR_ORC_AS_WORDS,
                               .has_rle_v2 = node->has_rle_v2,
                               .width = sizeof(uint32_t)};
    int rc = node->layout == HR_ORC_AS_DICTIONARY ? add_task(round, batch, owner, task) : 0;

    bool is_choice = column->wave > 0 && unit->columns[node->parent].node.layout == HR_ORC_AS_UNION;
    task.layout = node->layout;
    task.choices = node->layout == HR_ORC_AS_UNION ? column->child_count : node->dictionary_size;
    task.has_present = column->sources[HR_ORC_ROLE_PRESENT].positions != NULL;
    task.mark = is_choice ? node->tag + 1 : 1;
    task.width = (uint8_t)hr_orc_value_width(node);
    task.scale = node->scale;
    for (; rc == 0 && owner.piece < unit->piece_count; owner.piece++) {
        struct hr_orc_piece piece = column->pieces[owner.piece] = find_piece(&owner);
        task.count = piece.count;
        task.first = piece.first;
        task.end = piece.end;
        rc = add_task(round, batch, owner, task);
    }
    return rc;
}

static struct sizes sizes_of(const struct hr_orc_task *task, const struct owner *owner)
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
        const struct hr_orc_task *task = task_at(round, i);
        struct sizes sizes = sizes_of(task, owner_at(round, i));
        size += hr_scratch_size(sizes.marks) + hr_scratch_size(sizes.values) +
                hr_scratch_size(sizes.spare) + hr_segment_scratch_size(task->count) + sizeof *task +
                sizeof *round->outcomes;
    }
    return hr_queue_reserve(queue, size);
}

static int allocate(struct hr_orc_task *task, const struct owner *owner, struct hr_queue *queue)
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
        struct hr_orc_task *task = task_at(round, i);
        struct owner *owner = owner_at(round, i);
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
            const struct hr_orc_task *task = task_at(round, i);
            if (turn ==
                (task->layout == HR_ORC_AS_WORDS ? 0 : 1 + owner_at(round, i)->column->wave)) {
                wave[size++] = *task;
            }
        }
        if (turn > 0) {
            uint64_t tasks;
            rc = hr_queue_upload(queue, wave, size * sizeof *wave, &tasks);
            rc = rc != 0 ? rc : hr_queue_run(queue, &kernel, tasks, sizeof *wave, size, NULL);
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
    if ((round->outcomes = malloc(size + 1)) == NULL) {
        return hr_fail_no_memory();
    }
    uint64_t outcomes = 0;
    int rc = hr_queue_alloc(batch->queue, size, &outcomes);
    rc = rc != 0 || !round->is_last ? rc : hr_segments_upload(&batch->segments, batch->queue);
    for (size_t i = 0; i < round->tasks.count; i++) {
        size_t segment = owner_at(round, i)->segment;
        task_at(round, i)->outcome = outcomes + (i * sizeof *round->outcomes);
        if (round->is_last && segment != NO_SEGMENT) {
            task_at(round, i)->segment =
                batch->segments.address + (segment * sizeof(struct hr_segment));
        }
    }
    rc = rc != 0 ? rc : queue_waves(round, batch->queue);
    rc = rc != 0 ? rc : hr_queue_download(batch->queue, round->outcomes, outcomes, size);
    return rc != 0 || !round->is_last ? rc : hr_segments_measure(&batch->segments, batch->queue);
}

int hr_orc_round_start(struct hr_orc_round *round, struct hr_unit_batch *batch)
{
    round->tasks.count = round->owners.count = 0;
    round->is_last = true;
    int rc = 0;
    for (size_t i = 0; i < batch->count; i++) {
        struct hr_orc_unit *unit = hr_orc_unit_at(batch, i);
        for (size_t k = 0; rc == 0 && k < unit->column_count; k++) {
            struct hr_orc_column *column = &unit->columns[k];
            round->is_last &= column->lists <= round->lists;
            rc = column->lists == round->lists ? add_tasks(round, batch, unit, column) : 0;
        }
    }
    rc = rc != 0 ? rc : reserve(round, batch->queue);
    rc = rc != 0 ? rc : equip(round, batch);
    return rc != 0 ? rc : queue_round(round, batch);
}

int hr_orc_round_finish(struct hr_orc_round *round, struct hr_unit_batch *batch)
{
    const struct hr_orc_unit *dropped = NULL; /* the latest that has dropped its index */
    for (size_t i = 0; i < round->tasks.count; i++) {
        const struct owner *owner = owner_at(round, i);
        struct hr_orc_outcome outcome = round->outcomes[i];
        if (outcome.fault != HR_ORC_SOUND && owner->unit != dropped) {
            int rc = report(batch, owner, outcome.role, outcome.fault);
            if (rc < 0) {
                return rc;
            }
            dropped = owner->unit;
        }
        if (owner->column->node.layout == HR_ORC_AS_LIST && owner->column->child_count > 0) {
            owner->column[1].pieces[owner->piece] =
                (struct hr_orc_piece){outcome.items, outcome.first_item, outcome.end_item, 0};
        }
    }
    return dropped != NULL ? HR_ORC_AGAIN_WITHOUT_INDEX : 0;
}

void hr_orc_round_free(struct hr_orc_round *round)
{
    free(round->tasks.items);
    free(round->owners.items);
    free(round->outcomes);
}
