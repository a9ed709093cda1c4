#include "dataset/pruning.h"

/* Those of a filter's conditions that are about partitions. */
struct key_conditions {
    hr_condition *items;
    uint32_t *keys;
    unsigned *alternatives; /* sorted */
    size_t count;
};

static int compare_alternatives(const void *a, const void *b)
{
    unsigned one = *(const unsigned *)a;
    unsigned other = *(const unsigned *)b;
    return (one > other) - (one < other);
}

/* False if some alternative has none of them, and so may match in any file. */
static bool choose_conditions(struct key_conditions *chosen, const struct hr_partitions *partitions,
                              const hr_columnar_options *options)
{
    for (size_t i = 0; i < options->filter_count; i++) {
        const hr_condition *condition = &options->filters[i];
        uint32_t key = condition->column != NULL ? hr_partitions_find(partitions, condition->column)
                                                 : HR_NO_FIELD;
        if (key != HR_NO_FIELD) {
            chosen->items[chosen->count] = *condition;
            chosen->keys[chosen->count] = key;
            chosen->alternatives[chosen->count++] = condition->alternative;
        }
    }
    qsort(chosen->alternatives, chosen->count, sizeof(unsigned), compare_alternatives);
    for (size_t i = 0; i < options->filter_count; i++) {
        if (bsearch(&options->filters[i].alternative, chosen->alternatives, chosen->count,
                    sizeof(unsigned), compare_alternatives) == NULL) {
            return false;
        }
    }
    return true;
}

/* Leaves `*filter` NULL if the folders can rule nothing out. */
static int bind_to_keys(const struct hr_partitions *partitions, const hr_columnar_options *options,
                        struct hr_filter **filter)
{
    size_t count = options->filter_count;
    struct key_conditions chosen = {calloc(count, sizeof *chosen.items),
                                    calloc(count, sizeof *chosen.keys),
                                    calloc(count, sizeof *chosen.alternatives), 0};
    int rc = 0;
    if (chosen.items == NULL || chosen.keys == NULL || chosen.alternatives == NULL) {
        rc = hr_fail_no_memory();
    } else if (choose_conditions(&chosen, partitions, options)) {
        rc = hr_filter_new(chosen.items, chosen.keys, chosen.count, &partitions->keys, filter);
    }
    free(chosen.items);
    free(chosen.keys);
    free(chosen.alternatives);
    /* A value that does not suit a key may suit a column of that name in the files. */
    return rc == -EINVAL ? 0 : rc;
}

struct folders {
    const struct hr_partitions *partitions;
    size_t file;
};

static int zones_of_key(void *argument, uint32_t key, struct hr_array *zones)
{
    const struct folders *folders = argument;
    const struct hr_partition *partition = hr_partition_of(folders->partitions, folders->file);
    return hr_partition_add_zone(hr_partition_value(partition, key),
                                 folders->partitions->keys.fields[key].type, zones);
}

int hr_rule_out_files(struct hr_files *files, const struct hr_partitions *partitions,
                      const hr_columnar_options *options, size_t *left)
{
    *left = files->count;
    struct hr_filter *filter = NULL;
    int rc = options->filter_count > 0 ? bind_to_keys(partitions, options, &filter) : 0;
    struct hr_array ranges = {0};
    for (size_t i = 0; rc == 0 && filter != NULL && i < files->count; i++) {
        struct hr_zone_source source = {zones_of_key, &(struct folders){partitions, i}};
        bool is_exact;
        ranges.count = 0;
        rc = hr_filter_prune(filter, 1, source, &ranges, &is_exact);
        files->items[i].is_ruled_out = ranges.count == 0;
        *left -= ranges.count == 0;
    }
    free(ranges.items);
    hr_filter_free(filter);
    return rc;
}

const struct hr_partition_value *hr_constant_of(const struct hr_dataset *dataset,
                                                const struct hr_dataset_file *file,
                                                const struct hr_dataset_column *column)
{
    unsigned kind = dataset->columns.all.fields[column->field].type.kind;
    size_t index = (size_t)(file - dataset->files.items);
    return kind == HR_COLUMN_INT || hr_kind_has_text(kind)
               ? hr_partition_value(hr_partition_of(&dataset->partitions, index), column->key)
               : NULL;
}

static int compare_fields(const void *field, const void *column)
{
    uint32_t one = *(const uint32_t *)field;
    uint32_t other = ((const struct hr_dataset_column *)column)->field;
    return (one > other) - (one < other);
}

static int zones_of_column(void *argument, uint32_t field, struct hr_array *zones)
{
    const struct hr_pruning *pruning = argument;
    const struct hr_columns *columns = &pruning->dataset->columns;
    const struct hr_dataset_column *column =
        bsearch(&field, columns->list.items, columns->list.count, sizeof *column, compare_fields);
    struct hr_type type = columns->all.fields[field].type;
    uint32_t source = pruning->file->sources[column - hr_column_at(columns, 0)];
    if (source == HR_NO_FIELD) {
        return hr_partition_add_zone(hr_constant_of(pruning->dataset, pruning->file, column), type,
                                     zones);
    }
    if (hr_kind_has_children(type.kind)) {
        return 0;
    }
    const struct hr_columnar_format *format = pruning->dataset->files.format;
    struct hr_data_file *file = &pruning->file->data;
    size_t before = zones->count;
    int rc = pruning->is_fine
                 ? format->zones(file, pruning->call, pruning->group, source, true, zones)
                 : 0;
    return rc < 0 || zones->count > before
               ? rc
               : format->zones(file, pruning->call, pruning->group, source, false, zones);
}

int hr_prune_group(struct hr_pruning pruning, struct hr_array *ranges, bool *is_exact)
{
    ranges->count = 0;
    return hr_filter_prune(pruning.dataset->filter, pruning.file->data.group_rows[pruning.group],
                           (struct hr_zone_source){zones_of_column, &pruning}, ranges, is_exact);
}
