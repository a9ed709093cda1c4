/* Plans a task for each piece of the columns that lie within so many lists, and takes its outcome.
 */
#include "formats/orc/streams.h"

/* The most values that a byte of each encoding can stand for. */
#define BYTES_A_BYTE 65
#define BOOLEANS_A_BYTE (8 * BYTES_A_BYTE)
#define INTEGERS_A_BYTE 128

static int report(struct hr_unit_batch *batch, const struct hr_orc_owner *owner, unsigned role,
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
static bool find_cursor(const struct hr_orc_owner *owner, unsigned role,
                        struct hr_orc_cursor *cursor)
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
static int add_task(struct hr_orc_round *round, struct hr_unit_batch *batch,
                    struct hr_orc_owner owner, struct hr_orc_task task)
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
    struct hr_orc_owner *added = hr_array_add(&round->owners, sizeof *added);
    if (added == NULL || hr_array_add(&round->tasks, sizeof task) == NULL) {
        return hr_fail_no_memory();
    }
    *added = owner;
    *hr_orc_task_at(round, round->tasks.count - 1) = task;
    return 0;
}

/* The positions of a piece. A list's items have got theirs from the round before. */
static struct hr_orc_piece find_piece(const struct hr_orc_owner *owner)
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
    struct hr_orc_owner owner = {unit, column, 0, HR_ORC_NO_SEGMENT};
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

static int plan_unit(struct hr_orc_round *round, struct hr_unit_batch *batch,
                     struct hr_orc_unit *unit)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < unit->column_count; i++) {
        struct hr_orc_column *column = &unit->columns[i];
        round->is_last &= column->lists <= round->lists;
        rc = column->lists == round->lists ? add_tasks(round, batch, unit, column) : 0;
    }
    return rc;
}

int hr_orc_round_plan(struct hr_orc_round *round, struct hr_unit_batch *batch)
{
    round->tasks.count = round->owners.count = 0;
    round->is_last = true;
    /* Starting again takes memory anew, so all units that must drop their index do it at once. */
    bool has_dropped = false;
    for (size_t i = 0; i < batch->count; i++) {
        int rc = plan_unit(round, batch, hr_orc_unit_at(batch, i));
        if (rc < 0) {
            return rc;
        }
        has_dropped |= rc == HR_ORC_AGAIN_WITHOUT_INDEX;
    }
    return has_dropped ? HR_ORC_AGAIN_WITHOUT_INDEX : 0;
}

int hr_orc_round_finish(struct hr_orc_round *round, struct hr_unit_batch *batch)
{
    const struct hr_orc_unit *dropped = NULL; /* the latest that has dropped its index */
    for (size_t i = 0; i < round->tasks.count; i++) {
        const struct hr_orc_owner *owner = hr_orc_owner_at(round, i);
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
