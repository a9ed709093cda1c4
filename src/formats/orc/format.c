/* ORC as a format of datasets: the sizes of its stripes' columns, and the trees to decode. */
#include "dataset/dataset.h"
#include "formats/orc/metadata/statistics.h"
#include "formats/orc/metadata/stripe.h"

/* A guess at how much text shrinks, for files without statistics. */
#define TEXT_RATIO 4

enum {
    STRINGS_SUM = 3,
    BINARIES_SUM = 1,
    LISTS_SUM = 3
};

/* What the statistics give as the sum of a column's lengths. False if they give none. */
static bool find_total(const struct hr_data_file *file, size_t stripe, uint32_t column,
                       uint64_t *total)
{
    const struct hr_orc_column *about = &((struct hr_orc_footer *)file->footer)->columns[column];
    bool is_list = about->layout == HR_ORC_AS_LIST;
    bool is_binary = about->kind == HR_ORC_BINARY;
    unsigned field = is_binary ? HR_STATISTIC_BINARIES : HR_STATISTIC_STRINGS;
    unsigned number = is_binary ? BINARIES_SUM : STRINGS_SUM;
    struct hr_proto_record statistics;
    struct hr_proto_record sums;
    hr_orc_stripe_statistics(file, stripe, column, &statistics);
    hr_proto_parse(statistics.bytes[is_list ? HR_STATISTIC_LISTS : field], &sums);
    *total = is_list ? sums.values[LISTS_SUM] : sums.values[number] / 2; /* in zigzag form */
    return sums.has_value[is_list ? LISTS_SUM : number];
}

/* With nulls; 0 if the statistics do not tell. */
static uint64_t count_entries(const struct hr_data_file *file, size_t stripe, uint32_t column)
{
    const struct hr_orc_column *columns = ((struct hr_orc_footer *)file->footer)->columns;
    while (column > 0 && columns[columns[column].parent].layout != HR_ORC_AS_LIST) {
        column = columns[column].parent;
    }
    if (column == 0) {
        return file->group_rows[stripe];
    }
    struct hr_proto_record statistics;
    hr_orc_stripe_statistics(file, stripe, column, &statistics);
    uint64_t values = statistics.values[HR_STATISTIC_COUNT];
    if (statistics.values[HR_STATISTIC_HAS_NULL] == 0) {
        return values;
    }
    uint64_t items = 0;
    return find_total(file, stripe, columns[column].parent, &items) && items > values ? items : 0;
}

/* All but its place in a tree, and its time zone. */
static struct hr_orc_node make_node(const struct hr_data_file *file, size_t stripe, uint32_t column,
                                    const struct hr_orc_chunk *chunk)
{
    const struct hr_orc_column *about = &((struct hr_orc_footer *)file->footer)->columns[column];
    bool is_plain_decimal = about->kind == HR_ORC_DECIMAL && about->layout != HR_ORC_AS_DECIMAL;
    struct hr_orc_node node = {.path = about->path,
                               .parent = HR_NO_FIELD,
                               .target = HR_NO_FIELD,
                               .layout = chunk->layout,
                               .has_rle_v2 =
                                   chunk->encoding >= HR_ORC_DIRECT_V2 || is_plain_decimal,
                               .tag = about->tag,
                               .dictionary_size = chunk->dictionary_size,
                               .entries = count_entries(file, stripe, column)};
    if (about->field != HR_NO_FIELD) {
        node.precision = file->schema.fields[about->field].type.precision;
        node.scale = file->schema.fields[about->field].type.scale;
    }
    if (about->layout == HR_ORC_AS_TEXT) {
        find_total(file, stripe, column, &node.text);
    }
    memcpy(node.streams, chunk->streams, sizeof node.streams);
    return node;
}

static uint64_t scale_by(uint64_t value, uint64_t numerator, uint64_t denominator)
{
    hr_uint128 scaled = (hr_uint128)value * numerator / hr_max(denominator, 1);
    return scaled < HR_TIB ? (uint64_t)scaled : HR_TIB;
}

static uint64_t guess_text(const struct hr_orc_node *node, uint64_t rows, bool is_compressed)
{
    uint64_t size = node->layout == HR_ORC_AS_DICTIONARY
                        ? scale_by(node->streams[HR_ORC_ROLE_DICTIONARY].size,
                                   hr_max(node->entries, rows), node->dictionary_size)
                        : node->streams[HR_ORC_ROLE_DATA].size;
    return size * (is_compressed ? TEXT_RATIO : 1);
}

/* No read is allowed here, so each stripe is taken to divide its bytes as the sample does. */
static struct hr_field_size size_field(const struct hr_data_file *file, size_t stripe,
                                       uint32_t field)
{
    const struct hr_orc_footer *footer = file->footer;
    uint32_t column = footer->field_columns[field];
    uint64_t rows = file->group_rows[stripe];
    if (rows == 0 || column == HR_NO_FIELD) {
        uint64_t keys =
            rows > 0 ? count_entries(file, stripe, footer->field_columns[field + 1]) : 0;
        return (struct hr_field_size){.entries = keys, .is_text_bound = true};
    }
    const struct hr_orc_stripe *sample = &footer->stripes[footer->sample];
    struct hr_orc_node node = make_node(file, stripe, column, &sample->directory->chunks[column]);
    struct hr_field_size size = {.entries = node.entries, .is_text_bound = true};
    for (size_t i = 0; i < HR_ORC_ROLE_COUNT; i++) {
        node.streams[i].size =
            scale_by(node.streams[i].size, footer->stripes[stripe].data_size, sample->data_size);
        size.stored += node.streams[i].size;
    }
    size.scratch = hr_orc_scratch_size(&node, rows, footer->compression.is_on);
    if (footer->columns[column].layout == HR_ORC_AS_TEXT &&
        !find_total(file, stripe, column, &size.text)) {
        size.text = guess_text(&node, rows, footer->compression.is_on);
        size.is_text_bound = false;
    }
    return size;
}

/* The columns that a slice needs, in the file's order, and room for the tree of any of them. */
struct selection {
    const struct hr_slice *slice;
    const struct hr_orc_footer *footer;
    uint32_t *columns;
    size_t count;
    uint32_t *node_numbers; /* for each column in the current tree, its children's parent */
    struct hr_array nodes;
};

/* Those that are wanted, and their ancestors. */
static int select_columns(struct selection *selection)
{
    const struct hr_orc_footer *footer = selection->footer;
    uint32_t *is_needed = selection->node_numbers;
    for (uint32_t i = footer->column_count; i-- > 0;) {
        const struct hr_orc_column *column = &footer->columns[i];
        is_needed[i] |=
            column->field != HR_NO_FIELD && selection->slice->targets[column->field] != HR_NO_FIELD;
        if (is_needed[i] && i > 0) {
            is_needed[column->parent] = true;
        }
    }
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < footer->column_count; i++) {
        if (is_needed[i]) {
            selection->columns[selection->count++] = i;
            rc = footer->columns[i].field != HR_NO_FIELD ? hr_orc_check_readable(footer, i) : 0;
        }
    }
    return rc;
}

static int append_node(struct selection *selection, uint32_t column, struct hr_orc_node node)
{
    struct hr_orc_node *added = hr_array_add(&selection->nodes, sizeof *added);
    if (added == NULL) {
        return hr_fail_no_memory();
    }
    *added = node;
    selection->node_numbers[column] = selection->nodes.count - 1;
    return 0;
}

static int add_node(struct selection *selection, uint32_t column, struct hr_orc_tree *tree)
{
    const struct hr_slice *slice = selection->slice;
    const struct hr_orc_column *about = &selection->footer->columns[column];
    const struct hr_orc_directory *directory = selection->footer->stripes[slice->group].directory;
    const struct hr_orc_chunk *chunk = &directory->chunks[column];
    if (chunk->encoding == HR_ORC_UNKNOWN_ENCODING) {
        return hr_fail_format("its column '%s' has an encoding that is unknown for its type",
                              about->path);
    }
    if (!chunk->has_positions && hr_orc_needs_positions(chunk)) {
        tree->stride = 0;
    }
    tree->is_indivisible |= hr_orc_may_shift(slice->file, slice->group, column);
    struct hr_orc_node node = make_node(slice->file, slice->group, column, chunk);
    node.parent = selection->nodes.count > 0 ? selection->node_numbers[about->parent] : HR_NO_FIELD;
    node.target = about->field != HR_NO_FIELD ? slice->targets[about->field] : HR_NO_FIELD;
    int rc = about->kind == HR_ORC_TIMESTAMP
                 ? hr_time_zone_find(directory->time_zone, &node.time_zone)
                 : 0;
    rc = rc < 0 ? rc : append_node(selection, column, node);
    if (rc == 0 && about->kind == HR_ORC_MAP) {
        struct hr_orc_node entries = {.path = about->path,
                                      .parent = selection->node_numbers[column],
                                      .target = slice->targets[about->field + 1],
                                      .layout = HR_ORC_AS_STRUCT,
                                      .entries =
                                          count_entries(slice->file, slice->group, column + 1)};
        rc = append_node(selection, column, entries);
    }
    return rc;
}

/* Adds the selection's column `*next`, which is at the top, and moves past its descendants. */
static int add_tree(struct selection *selection, size_t *next, struct hr_pipeline *pipeline)
{
    const struct hr_slice *slice = selection->slice;
    const struct hr_orc_footer *footer = selection->footer;
    struct hr_orc_tree tree = {
        .file = slice->file,
        .builder = slice->builder,
        .stripe = slice->group,
        .stripe_rows = slice->file->group_rows[slice->group],
        .rows = slice->rows,
        .stride = hr_orc_stride_count(slice->file, slice->group) > 1 ? footer->stride : 0,
        .is_compressed = footer->compression.is_on,
        .codec = footer->compression.codec,
        .block_size = footer->compression.block_size};
    uint32_t top = selection->columns[(*next)++];
    const struct hr_orc_chunk *root = footer->stripes[slice->group].directory->chunks;
    selection->nodes.count = 0;
    int rc = top > 0 && hr_orc_needs_positions(root) ? add_node(selection, 0, &tree) : 0;
    rc = rc < 0 ? rc : add_node(selection, top, &tree);
    while (rc == 0 && *next < selection->count &&
           footer->columns[selection->columns[*next]].parent >= top) {
        rc = add_node(selection, selection->columns[(*next)++], &tree);
    }
    tree.nodes = selection->nodes.items;
    tree.node_count = selection->nodes.count;
    return rc < 0 ? rc : hr_orc_add_units(&tree, pipeline);
}

static int add_slice(const struct hr_slice *slice, struct hr_call *call,
                     struct hr_pipeline *pipeline)
{
    struct hr_data_file *file = slice->file;
    struct hr_orc_footer *footer = file->footer;
    uint32_t *memory = calloc(footer->column_count, 2 * sizeof *memory);
    if (memory == NULL) {
        return hr_fail_no_memory();
    }
    struct selection selection = {.slice = slice,
                                  .footer = footer,
                                  .columns = memory,
                                  .node_numbers = memory + footer->column_count};
    int rc = select_columns(&selection);
    if (rc == 0 && selection.count > 0) {
        rc = hr_orc_load_stripe(file, call, slice->group);
        rc = rc < 0 ? rc
                    : hr_orc_load_indexes(file, call, slice->group, selection.columns,
                                          selection.count);
    }
    size_t next = footer->columns[0].field == HR_NO_FIELD;
    while (rc == 0 && next < selection.count) {
        rc = add_tree(&selection, &next, pipeline);
    }
    if (slice->group == footer->sample &&
        slice->rows.first + slice->rows.count == file->group_rows[slice->group]) {
        hr_orc_unload_stripes(footer);
    }
    free(selection.nodes.items);
    free(memory);
    return rc;
}

static const struct hr_columnar_format format = {
    .title = "ORC",
    .usual = "*.orc",
    .cuts_groups = true,
    .open = hr_orc_open,
    .close = hr_orc_close,
    .size = size_field,
    .zones = hr_orc_zones,
    .add = add_slice,
};

int hr_read_orc(const hr_input *inputs, size_t count, int device,
                const hr_columnar_options *columnar, const hr_options *options, hr_table **table,
                hr_report *report)
{
    return hr_dataset_read(&format, inputs, count, device, columnar, options, table, report);
}

int hr_scan_orc(const hr_input *inputs, size_t count, int device,
                const hr_columnar_options *columnar, const hr_options *options, hr_scan **scan)
{
    return hr_dataset_scan(&format, inputs, count, device, columnar, options, scan);
}
