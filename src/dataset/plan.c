#include "dataset/plan.h"

#include "dataset/pruning.h"

#define MAX_SIZE 0x1p56

/* Each range of a group reads its dictionaries again, and ends in pages that it uses in part. */
#define MAX_RANGES 16
#define LEAST_GAP_SIZE (256 * HR_KIB)

uint64_t hr_whole_size(double size)
{
    return (uint64_t)(size < MAX_SIZE ? size + 0.5 : MAX_SIZE);
}

struct hr_cost hr_portion_cost(const struct hr_portion *portion)
{
    struct hr_cost row = portion->is_exact ? portion->result : portion->all;
    double rows = (double)portion->rows.count;
    return (struct hr_cost){row.stored * rows, row.scratch * rows, row.decoded * rows};
}

/* With its bit of validity. */
static double entry_size(struct hr_type type)
{
    return (type.kind == HR_COLUMN_BOOL ? 0.125 : type.width) + 0.125;
}

static void add_column_cost(const struct hr_dataset *dataset, const struct hr_portion *portion,
                            size_t index, struct hr_cost *cost)
{
    const struct hr_dataset_column *column = hr_column_at(&dataset->columns, index);
    const struct hr_field *fields = &dataset->columns.all.fields[column->field];
    const struct hr_data_file *file = &portion->file->data;
    uint32_t source = portion->file->sources[index];
    double rows = (double)portion->rows.count;
    for (uint32_t i = 0; i < fields->end - column->field; i++) {
        struct hr_field_size size = {0};
        if (source != HR_NO_FIELD) {
            size = dataset->files.format->size(file, portion->group, source + i);
        }
        double entries = size.entries > 0 ? (double)size.entries : rows;
        cost->stored += (double)hr_min(size.stored, file->size) / rows;
        cost->scratch += (double)size.scratch / rows;
        cost->decoded += ((entries * entry_size(fields[i].type)) + (double)size.text) / rows;
    }
    const struct hr_partition_value *value =
        source == HR_NO_FIELD ? hr_constant_of(dataset, portion->file, column) : NULL;
    cost->decoded += value != NULL && hr_kind_has_text(fields->type.kind) ? (double)value->size : 0;
}

static struct hr_portion whole_group(const struct hr_pruning *pruning)
{
    const struct hr_columns *columns = &pruning->dataset->columns;
    struct hr_portion portion = {.file = pruning->file,
                                 .group = pruning->group,
                                 .rows = {0, pruning->file->data.group_rows[pruning->group]},
                                 .is_exact = true};
    for (size_t i = 0; i < columns->list.count; i++) {
        add_column_cost(pruning->dataset, &portion, i, &portion.all);
        if (i < columns->result_count) {
            portion.result = portion.all;
        }
    }
    return portion;
}

/* Ranges that lie close are joined. */
static int add_ranges(struct hr_portion whole, const struct hr_array *ranges, bool is_exact)
{
    const struct hr_row_range *items = ranges->items;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < ranges->count;) {
        struct hr_portion portion = whole;
        portion.rows = items[i++];
        portion.is_exact = is_exact;
        for (; i < ranges->count; i++) {
            uint64_t gap = items[i].first - (portion.rows.first + portion.rows.count);
            if (gap >= whole.rows.count / MAX_RANGES &&
                (double)gap * whole.all.stored >= LEAST_GAP_SIZE) {
                break;
            }
            portion.rows.count += gap + items[i].count;
            portion.is_exact &= gap == 0;
        }
        rc = hr_array_append(&whole.file->portions, &portion, sizeof portion);
    }
    return rc;
}

struct planner {
    const struct hr_dataset *dataset;
    bool cuts_groups;
};

static int plan_group(const struct planner *planner, struct hr_pruning pruning,
                      struct hr_array *ranges)
{
    bool is_exact = true;
    bool is_filtered = planner->dataset->filter != NULL;
    int rc = is_filtered ? hr_prune_group(pruning, ranges, &is_exact) : 0;
    if (rc < 0 || (is_filtered && ranges->count == 0)) {
        return rc;
    }
    struct hr_portion whole = whole_group(&pruning);
    whole.is_exact = is_exact;
    if (is_exact || !planner->cuts_groups) {
        return hr_array_append(&pruning.file->portions, &whole, sizeof whole);
    }
    pruning.is_fine = true;
    rc = hr_prune_group(pruning, ranges, &is_exact);
    return rc < 0 ? rc : add_ranges(whole, ranges, is_exact);
}

static int plan_file(const void *argument, struct hr_dataset_file *file, struct hr_call *call)
{
    const struct planner *planner = argument;
    size_t count = file->data.group_count;
    if (file->group_end != SIZE_MAX && file->group_end > count) {
        return hr_fail(HR_ERROR_SYSTEM, ESTALE, "it has changed since its parts were planned");
    }
    struct hr_array ranges = {0};
    int rc = hr_columns_match(&planner->dataset->columns, file);
    for (size_t i = file->first_group; rc == 0 && i < hr_min(file->group_end, count); i++) {
        struct hr_pruning pruning = {planner->dataset, file, call, i, false};
        rc = file->data.group_rows[i] > 0 ? plan_group(planner, pruning, &ranges) : 0;
    }
    free(ranges.items);
    return rc;
}

static int gather(struct hr_dataset_file *file, struct hr_array *portions, uint64_t *rows)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < file->portions.count; i++) {
        const struct hr_portion *portion = (struct hr_portion *)file->portions.items + i;
        rc = portion->rows.count <= INT64_MAX - *rows
                 ? hr_array_append(portions, portion, sizeof *portion)
                 : hr_fail_format("it is damaged: it claims more rows than a table can have");
        *rows += portion->rows.count;
    }
    free(file->portions.items);
    file->portions = (struct hr_array){0};
    return rc;
}

int hr_plan_files(struct hr_dataset *dataset, size_t first, size_t end, bool cuts_groups,
                  struct hr_call *call, struct hr_array *portions)
{
    struct hr_files *files = &dataset->files;
    struct planner planner = {dataset, cuts_groups && files->format->cuts_groups};
    int rc = hr_files_open(files, first, end, call, (struct hr_file_visitor){plan_file, &planner});
    uint64_t rows = 0;
    portions->count = 0;
    for (size_t i = first; rc == 0 && i < end; i++) {
        rc = gather(&files->items[i], portions, &rows);
        files->blamed = rc < 0 ? &files->items[i].data : NULL;
    }
    return rc;
}

/* The rows of the first of its equal parts. */
static uint64_t first_cut(const struct hr_portion *portion, double usual)
{
    uint64_t parts = hr_whole_size((hr_portion_cost(portion).decoded / usual) + 0.5);
    return hr_divide_up(portion->rows.count, parts);
}

int hr_take_window(struct hr_portion_cursor *cursor, struct hr_window_limits limits,
                   struct hr_array *window)
{
    double used = 0;
    window->count = 0;
    for (; cursor->at < cursor->end; cursor->at++, cursor->rows_taken = 0) {
        struct hr_portion next = *cursor->at;
        next.rows.first += cursor->rows_taken;
        next.rows.count -= cursor->rows_taken;
        used += hr_portion_cost(&next).decoded;
        if (window->count > 0 && used > limits.usual) {
            return 0;
        }
        uint64_t rows = used > limits.most ? first_cut(&next, limits.usual) : next.rows.count;
        if (rows < next.rows.count) {
            next.rows.count = rows;
            cursor->rows_taken += rows;
            return hr_array_append(window, &next, sizeof next);
        }
        if (hr_array_append(window, &next, sizeof next) < 0) {
            return -ENOMEM;
        }
    }
    return 0;
}
