/* Cuts a column's rows into units and pieces, and finds the bytes that each unit must read. */
#include "formats/orc/streams.h"

#include <inttypes.h>

/* Shorter strides are joined, since each piece has a fixed cost. */
#define LEAST_PIECE_ROWS 32768

/* Rows that need more scratch memory than the first are cut into units of about the second. */
#define UNIT_LIMIT (192 * HR_MIB)
#define UNIT_SIZE (64 * HR_MIB)

/* Guesses: how much a stream grows as it is decompressed, and what its decoder needs meanwhile. */
#define LIKELY_RATIO 3
#define WITH_DECODER(size) ((size) / 3 * 7)

/* A writer holds back one run's values at most, which for booleans are 8 * 130. */
#define MAX_SKIP 4096

/* The values that a position skips, and the rest of the last run among them. */
#define OVERHANG (2 * (uint64_t)HR_ORC_MAX_RUN_SIZE)

#define HAS(role) (1U << HR_ORC_ROLE_##role)

static const struct {
    uint8_t roles; /* beside PRESENT */
    uint8_t width;
    uint8_t spare_width;
    bool has_plain_data;
} layouts[HR_ORC_LAYOUT_COUNT] = {
    [HR_ORC_AS_BOOLEAN] = {HAS(DATA), .width = 1},
    [HR_ORC_AS_INT8] = {HAS(DATA), .width = 1},
    [HR_ORC_AS_INT16] = {HAS(DATA), .width = 2},
    [HR_ORC_AS_INT32] = {HAS(DATA), .width = 4},
    [HR_ORC_AS_INT64] = {HAS(DATA), .width = 8},
    [HR_ORC_AS_FLOAT] = {HAS(DATA), 4, 0, true},
    [HR_ORC_AS_DOUBLE] = {HAS(DATA), 8, 0, true},
    [HR_ORC_AS_TEXT] = {HAS(DATA) | HAS(LENGTH), 4, 0, true},
    [HR_ORC_AS_DICTIONARY] = {.roles = HAS(DATA) | HAS(LENGTH) | HAS(DICTIONARY)},
    [HR_ORC_AS_DECIMAL] = {HAS(DATA) | HAS(SECONDARY), 16, 1, true},
    [HR_ORC_AS_TIMESTAMP] = {HAS(DATA) | HAS(SECONDARY), 8, .spare_width = 8},
    [HR_ORC_AS_LIST] = {HAS(LENGTH), .width = 4},
    [HR_ORC_AS_UNION] = {HAS(DATA), 1, .spare_width = 1},
};

uint32_t hr_orc_value_width(const struct hr_orc_node *node)
{
    if (node->layout == HR_ORC_AS_DICTIONARY) {
        return hr_index_width(node->dictionary_size);
    }
    bool is_short_decimal = node->layout == HR_ORC_AS_DECIMAL && node->precision <= 18;
    return is_short_decimal ? 8 : layouts[node->layout].width;
}

uint32_t hr_orc_spare_width(const struct hr_orc_node *node)
{
    return layouts[node->layout].spare_width;
}

static bool has_stream(const struct hr_orc_node *node, unsigned role)
{
    return node->streams[role].size > 0 &&
           ((layouts[node->layout].roles | HAS(PRESENT)) >> role & 1) != 0;
}

/* Each unit needs all of such a stream. */
static bool is_of_dictionary(const struct hr_orc_node *node, unsigned role)
{
    return node->layout == HR_ORC_AS_DICTIONARY && role > HR_ORC_ROLE_DATA;
}

static bool is_indexed(const struct hr_orc_node *node, unsigned role)
{
    return has_stream(node, role) && !is_of_dictionary(node, role);
}

/* Scratch memory, for a whole stripe. */
struct needs {
    uint64_t values;
    uint64_t blocks;
    uint64_t dictionaries;
};

static void add_needs(struct needs *needs, const struct hr_orc_node *node, uint64_t rows,
                      bool is_compressed)
{
    uint64_t entries = hr_min(hr_max(node->entries, rows), HR_TIB);
    bool is_float = node->layout == HR_ORC_AS_FLOAT || node->layout == HR_ORC_AS_DOUBLE;
    uint64_t width = is_float ? 0 : hr_orc_value_width(node) + hr_orc_spare_width(node);
    width += has_stream(node, HR_ORC_ROLE_PRESENT) || node->parent != HR_NO_FIELD;
    needs->values += (entries * width) + (entries / 4);
    needs->dictionaries += node->layout == HR_ORC_AS_DICTIONARY ? 4ULL * node->dictionary_size : 0;
    for (unsigned role = 0; is_compressed && role < HR_ORC_ROLE_COUNT; role++) {
        uint64_t size = has_stream(node, role) ? LIKELY_RATIO * node->streams[role].size : 0;
        if (role == HR_ORC_ROLE_DATA && node->layout == HR_ORC_AS_TEXT && node->text > 0) {
            size = node->text;
        } else if (role == HR_ORC_ROLE_DATA && is_float) {
            size = entries * hr_orc_value_width(node);
        }
        *(is_of_dictionary(node, role) ? &needs->dictionaries : &needs->blocks) +=
            WITH_DECODER(hr_min(size, HR_TIB));
    }
}

uint64_t hr_orc_scratch_size(const struct hr_orc_node *node, uint64_t stripe_rows,
                             bool is_compressed)
{
    struct needs needs = {0};
    add_needs(&needs, node, stripe_rows, is_compressed);
    return needs.values + needs.blocks + needs.dictionaries;
}

/* How a tree's stripe is cut. Without a usable index it is one stride. */
struct plan {
    const struct hr_orc_tree *tree;
    uint64_t stride;
    uint64_t stride_count;
    uint64_t piece_strides;
    struct needs needs;
};

/* Strides from `first` up to `end`. */
struct strides {
    uint64_t first;
    uint64_t end;
};

static struct hr_orc_position position_at(const struct hr_orc_stream *stream, uint64_t stride)
{
    return stride > 0 ? stream->positions[stride] : (struct hr_orc_position){0};
}

static bool are_in_order(const struct hr_orc_stream *stream, uint64_t first, uint64_t last)
{
    uint64_t block = 0;
    for (uint64_t i = hr_max(first, 1); i <= last; i++) {
        if (stream->positions == NULL || stream->positions[i].block < block ||
            stream->positions[i].block > stream->size || stream->positions[i].skip > MAX_SKIP) {
            return false;
        }
        block = stream->positions[i].block;
    }
    return true;
}

static struct strides wanted_strides(const struct plan *plan)
{
    if (plan->tree->is_indivisible) {
        return (struct strides){0, plan->stride_count};
    }
    struct hr_row_range rows = plan->tree->rows;
    struct strides strides = {rows.first / plan->stride,
                              ((rows.first + rows.count - 1) / plan->stride) + 1};
    /* Only the end of the piece before can show that a stripe's last starts in the wrong place. */
    if (strides.end == plan->stride_count && strides.end - strides.first <= plan->piece_strides) {
        strides.first -= hr_min(strides.first, plan->piece_strides);
    }
    return strides;
}

static void set_stride(struct plan *plan, uint64_t stride)
{
    plan->stride = stride;
    plan->stride_count = ((plan->tree->stripe_rows - 1) / stride) + 1;
    plan->piece_strides = ((LEAST_PIECE_ROWS - 1) / stride) + 1;
}

static struct plan make_plan(const struct hr_orc_tree *tree)
{
    struct plan plan = {.tree = tree};
    set_stride(&plan, tree->stride > 0 ? tree->stride : tree->stripe_rows);
    struct strides wanted = wanted_strides(&plan);
    uint64_t last = hr_min(wanted.end, plan.stride_count - 1);
    bool is_usable = true;
    for (size_t i = 0; i < tree->node_count; i++) {
        const struct hr_orc_node *node = &tree->nodes[i];
        add_needs(&plan.needs, node, tree->stripe_rows, tree->is_compressed);
        for (unsigned role = 0; role < HR_ORC_ROLE_COUNT; role++) {
            is_usable &=
                !is_indexed(node, role) || are_in_order(&node->streams[role], wanted.first, last);
        }
    }
    if (!is_usable) {
        set_stride(&plan, tree->stripe_rows);
    }
    return plan;
}

/* No earlier than the end of the block that has byte `at`. Strides from `stride` on may tell. */
static uint64_t end_of_block(const struct plan *plan, const struct hr_orc_stream *stream,
                             uint64_t stride, uint64_t at)
{
    uint64_t end = at + HR_ORC_HEADER_SIZE + plan->tree->block_size;
    while (stride < plan->stride_count && stream->positions[stride].block <= at) {
        stride++;
    }
    return stride < plan->stride_count ? hr_min(end, stream->positions[stride].block) : end;
}

/* Where the stored bytes end that the strides before `stride` may need. */
static uint64_t end_of_strides(const struct plan *plan, const struct hr_orc_node *node,
                               unsigned role, uint64_t stride)
{
    const struct hr_orc_stream *stream = &node->streams[role];
    if (stride == plan->stride_count) {
        return stream->size;
    }
    struct hr_orc_position next = stream->positions[stride];
    bool is_plain = role == HR_ORC_ROLE_DATA && layouts[node->layout].has_plain_data;
    uint64_t overhang = is_plain || next.skip == 0 ? 0 : OVERHANG;
    uint64_t end = next.block + overhang;
    if (plan->tree->is_compressed && (next.offset > 0 || overhang > 0)) {
        /* No block is stored in more than its header and its decoded bytes. */
        overhang += overhang / plan->tree->block_size * HR_ORC_HEADER_SIZE;
        end = end_of_block(plan, stream, stride, next.block);
        end = overhang > 0 ? end_of_block(plan, stream, stride, end + overhang) : end;
    }
    return hr_min(end, stream->size);
}

/* The arrays that follow a unit's columns, from where they are still free. */
struct tail {
    struct hr_orc_position *positions;
    struct hr_orc_piece *pieces;
};

static void add_source(const struct plan *plan, struct strides strides, struct hr_orc_unit *unit,
                       struct hr_orc_column *column, unsigned role, struct tail *tail)
{
    const struct hr_orc_stream *stream = &column->node.streams[role];
    struct hr_orc_source *source = &column->sources[role];
    uint64_t start = 0;
    uint64_t end = stream->size;
    if (is_indexed(&column->node, role)) {
        start = position_at(stream, strides.first).block;
        end = end_of_strides(plan, &column->node, role, strides.end);
        source->positions = tail->positions;
        for (size_t i = 0; i < unit->piece_count + !unit->ends_stripe; i++) {
            *tail->positions =
                position_at(stream, hr_min(strides.first + (i * plan->piece_strides), strides.end));
            tail->positions++->block -= start;
        }
    }
    source->is_cut = end < stream->size;
    if (end > start) {
        struct hr_range *range = &unit->unit.ranges[unit->unit.range_count++];
        *range = (struct hr_range){stream->offset + start, end - start, 0};
        source->range = range;
        /* A block that does not tell its size may get all the room that one can need. */
        if (unit->is_compressed && unit->codec != HR_CODEC_SNAPPY && unit->codec != HR_CODEC_ZSTD) {
            unit->unit.scratch_size += hr_min(unit->block_size, range->length * HR_KIB);
        }
    }
}

static void add_column(const struct plan *plan, struct strides strides, struct hr_orc_unit *unit,
                       struct tail *tail)
{
    const struct hr_orc_node *node = &plan->tree->nodes[unit->column_count];
    struct hr_orc_column *column = &unit->columns[unit->column_count++];
    column->node = *node;
    column->pieces = tail->pieces;
    tail->pieces += unit->piece_count;
    if (node->parent != HR_NO_FIELD) {
        struct hr_orc_column *parent = &unit->columns[node->parent];
        bool is_item = parent->node.layout == HR_ORC_AS_LIST;
        parent->child_count++;
        column->lists = parent->lists + is_item;
        column->wave = !is_item && parent->has_marks ? parent->wave + 1 : 0;
    }
    column->has_marks = column->wave > 0 || has_stream(node, HR_ORC_ROLE_PRESENT) ||
                        node->layout == HR_ORC_AS_UNION;
    for (unsigned role = 0; role < HR_ORC_ROLE_COUNT; role++) {
        if (has_stream(node, role)) {
            add_source(plan, strides, unit, column, role, tail);
        }
        column->node.streams[role] = (struct hr_orc_stream){0};
    }
}

static uint64_t share_of(const struct plan *plan, struct strides strides, uint64_t size)
{
    return (uint64_t)((hr_uint128)size * (strides.end - strides.first) / plan->stride_count);
}

static struct hr_orc_unit *allocate_unit(size_t columns, size_t pieces, struct tail *tail)
{
    size_t streams = 3 * columns; /* that have positions */
    size_t ranges = columns * HR_ORC_ROLE_COUNT;
    struct hr_orc_unit *unit = calloc(1, sizeof *unit + (columns * sizeof *unit->columns) +
                                             (ranges * sizeof(struct hr_range)) +
                                             (streams * (pieces + 1) * sizeof *tail->positions) +
                                             (columns * pieces * sizeof *tail->pieces));
    if (unit != NULL) {
        unit->unit.ranges = (struct hr_range *)(unit->columns + columns);
        tail->positions = (struct hr_orc_position *)(unit->unit.ranges + ranges);
        tail->pieces = (struct hr_orc_piece *)(tail->positions + (streams * (pieces + 1)));
        unit->piece_count = pieces;
    }
    return unit;
}

static int add_unit(const struct plan *plan, struct strides strides, struct hr_pipeline *pipeline)
{
    const struct hr_orc_tree *tree = plan->tree;
    struct tail tail;
    struct hr_orc_unit *unit = allocate_unit(
        tree->node_count, hr_divide_up(strides.end - strides.first, plan->piece_strides), &tail);
    if (unit == NULL) {
        return hr_fail_no_memory();
    }
    unit->unit.kind = &hr_orc_streams;
    unit->unit.file = tree->file;
    unit->builder = tree->builder;
    unit->stripe = tree->stripe;
    unit->is_compressed = tree->is_compressed;
    unit->codec = tree->codec;
    unit->block_size = tree->block_size;
    unit->values_size = share_of(plan, strides, plan->needs.values);
    unit->unit.scratch_size =
        unit->values_size + share_of(plan, strides, plan->needs.blocks) + plan->needs.dictionaries;

    unit->starts_stripe = strides.first == 0;
    unit->ends_stripe = strides.end == plan->stride_count;
    uint64_t first = strides.first * plan->stride;
    uint64_t end = unit->ends_stripe ? tree->stripe_rows : strides.end * plan->stride;
    unit->rows = end - first;
    unit->wanted.first = hr_clamp(tree->rows.first, first, end) - first;
    unit->wanted.count =
        hr_clamp(tree->rows.first + tree->rows.count, first, end) - first - unit->wanted.first;
    unit->piece_rows = plan->stride * plan->piece_strides;
    while (unit->column_count < tree->node_count) {
        add_column(plan, strides, unit, &tail);
    }
    return hr_pipeline_add(pipeline, &unit->unit);
}

int hr_orc_add_units(const struct hr_orc_tree *tree, struct hr_pipeline *pipeline)
{
    if (tree->stripe_rows > HR_MAX_POSITIONS) {
        return hr_fail_format("stripe %zu claims %" PRIu64 " rows, which are too many to decode",
                              tree->stripe, tree->stripe_rows);
    }
    struct plan plan = make_plan(tree);
    struct strides wanted = wanted_strides(&plan);
    uint64_t size = share_of(&plan, wanted, plan.needs.values + plan.needs.blocks);
    uint64_t unit_size = hr_max(UNIT_SIZE, plan.needs.dictionaries);
    uint64_t units = size > UNIT_LIMIT && !tree->is_indivisible ? hr_divide_up(size, unit_size) : 1;
    uint64_t step = hr_divide_up(wanted.end - wanted.first, units);
    int rc = 0;
    for (uint64_t first = wanted.first; rc == 0 && first < wanted.end; first += step) {
        rc = add_unit(&plan, (struct strides){first, hr_min(first + step, wanted.end)}, pipeline);
    }
    return rc;
}

bool hr_orc_drop_index(struct hr_orc_unit *unit)
{
    if (unit->piece_count == 1 || !unit->starts_stripe || !unit->ends_stripe) {
        return false;
    }
    unit->piece_count = 1;
    unit->piece_rows = unit->rows;
    return true;
}

int hr_orc_fail_stream(struct hr_unit_batch *batch, const struct hr_orc_unit *unit,
                       const struct hr_orc_column *column, unsigned role, const char *clause)
{
    static const char *const names[HR_ORC_ROLE_COUNT] = {"PRESENT", "DATA", "LENGTH", "SECONDARY",
                                                         "DICTIONARY_DATA"};
    batch->blamed = &unit->unit;
    return hr_fail_format("the %s stream of '%.200s' in stripe %zu %s", names[role],
                          column->node.path, unit->stripe, clause);
}
