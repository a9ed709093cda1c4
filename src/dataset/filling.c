#include "dataset/filling.h"

#include <string.h>

#include "dataset/pruning.h"

/* Of one unit, so that the pipeline can refute a count of rows before it takes memory for all. */
#define MAX_CONSTANT_ROWS (16 * HR_MIB)

static struct hr_field_size size_of(const struct hr_filling *filling,
                                    const struct hr_portion *portion, size_t index, uint32_t member)
{
    const struct hr_dataset *dataset = filling->dataset;
    const struct hr_data_file *file = &portion->file->data;
    uint32_t source = portion->file->sources[index];
    uint64_t rows = portion->rows.count;
    if (source != HR_NO_FIELD) {
        return rows == file->group_rows[portion->group]
                   ? dataset->files.format->size(file, portion->group, source + member)
                   : (struct hr_field_size){0};
    }
    const struct hr_partition_value *value =
        hr_constant_of(dataset, portion->file, hr_column_at(&dataset->columns, index));
    double text = value != NULL ? (double)value->size * (double)rows : 0;
    return (struct hr_field_size){
        .entries = rows, .text = hr_whole_size(text), .is_text_bound = true};
}

static void foretell_field(const struct hr_filling *filling, size_t index, uint32_t member)
{
    const struct hr_columns *columns = &filling->dataset->columns;
    uint32_t field = hr_column_at(columns, index)->field + member;
    double entries = 0;
    double text = 0;
    bool knows_entries = true;
    bool knows_text = hr_kind_has_text(columns->all.fields[field].type.kind);
    for (size_t i = 0; i < filling->count && (knows_entries || knows_text); i++) {
        struct hr_field_size size = size_of(filling, &filling->portions[i], index, member);
        entries += (double)size.entries;
        text += (double)size.text;
        knows_entries &= size.entries > 0;
        knows_text &= size.is_text_bound;
    }
    hr_builder_expect(filling->builder, field, knows_entries ? hr_whole_size(entries) : 0,
                      knows_text ? hr_whole_size(text) : 0);
}

void hr_filling_foretell(const struct hr_filling *filling)
{
    const struct hr_columns *columns = &filling->dataset->columns;
    for (size_t i = 0; i < filling->column_count; i++) {
        uint32_t root = hr_column_at(columns, i)->field;
        for (uint32_t field = root; field < columns->all.fields[root].end; field++) {
            foretell_field(filling, i, field - root);
        }
    }
}

/*
 * Fields grow independently. So constants wait until a file stores their column again, which keeps
 * them from breaking up the pipeline's batches.
 */
struct progress {
    const struct hr_filling *filling;
    struct hr_call *call;
    struct hr_pipeline *pipeline;
    size_t *done;      /* for each column, the portions that have been added */
    uint32_t *targets; /* with room for any file's fields */
};

static int add_constant(const struct progress *progress, const struct hr_dataset_column *column,
                        const struct hr_partition_value *value, uint64_t rows)
{
    struct hr_type type = progress->filling->dataset->columns.all.fields[column->field].type;
    const void *bytes = NULL;
    size_t size = 0;
    if (value != NULL) {
        bool is_text = hr_kind_has_text(type.kind);
        bytes = is_text ? (const void *)value->text : &value->integer;
        size = is_text ? value->size : type.width;
    }
    int rc = 0;
    for (uint64_t done = 0; rc == 0 && done < rows; done += MAX_CONSTANT_ROWS) {
        rc = hr_pipeline_add_constant(progress->pipeline, progress->filling->builder, column->field,
                                      hr_min(rows - done, MAX_CONSTANT_ROWS), bytes, size);
    }
    return rc;
}

static bool is_same(const struct hr_partition_value *one, const struct hr_partition_value *other)
{
    return one == other || (one != NULL && other != NULL && strcmp(one->text, other->text) == 0);
}

/* Adds a column's constants for the portions before `end`. */
static int catch_up(const struct progress *progress, size_t index, size_t end)
{
    const struct hr_dataset *dataset = progress->filling->dataset;
    const struct hr_portion *portions = progress->filling->portions;
    const struct hr_dataset_column *column = hr_column_at(&dataset->columns, index);
    size_t i = progress->done[index];
    int rc = 0;
    while (rc == 0 && i < end) {
        const struct hr_partition_value *value = hr_constant_of(dataset, portions[i].file, column);
        uint64_t rows = 0;
        for (; i < end && is_same(value, hr_constant_of(dataset, portions[i].file, column)); i++) {
            rows += portions[i].rows.count;
        }
        rc = add_constant(progress, column, value, rows);
    }
    progress->done[index] = i;
    return rc;
}

/* False if another column has some of its fields, as a struct has those of its member. */
static bool claim(uint32_t *targets, const struct hr_schema *schema, uint32_t source,
                  uint32_t field)
{
    uint32_t end = schema->fields[source].end;
    for (uint32_t i = source; i < end; i++) {
        if (targets[i] != HR_NO_FIELD) {
            return false;
        }
    }
    for (uint32_t i = source; i < end; i++) {
        targets[i] = field + (i - source);
    }
    return true;
}

/* Adds a slice for as many of the stored columns as can share one. */
static int add_slice(const struct progress *progress, size_t at, bool *has_more)
{
    const struct hr_filling *filling = progress->filling;
    const struct hr_portion *portion = &filling->portions[at];
    struct hr_dataset_file *file = portion->file;
    memset(progress->targets, 0xFF, file->data.schema.count * sizeof *progress->targets);
    bool has_any = false;
    int rc = 0;
    *has_more = false;
    for (size_t i = 0; rc == 0 && i < filling->column_count; i++) {
        if (file->sources[i] == HR_NO_FIELD || progress->done[i] > at) {
            continue;
        }
        rc = catch_up(progress, i, at);
        bool is_claimed = claim(progress->targets, &file->data.schema, file->sources[i],
                                hr_column_at(&filling->dataset->columns, i)->field);
        progress->done[i] += is_claimed;
        has_any |= is_claimed;
        *has_more |= !is_claimed;
    }
    struct hr_slice slice = {&file->data, portion->group, portion->rows, filling->builder,
                             progress->targets};
    return rc < 0 || !has_any
               ? rc
               : filling->dataset->files.format->add(&slice, progress->call, progress->pipeline);
}

static int add_all(const struct progress *progress, const struct hr_data_file **blamed)
{
    const struct hr_filling *filling = progress->filling;
    uint64_t rows = 0;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < filling->count; i++) {
        rows += filling->portions[i].rows.count;
        hr_pipeline_reach(progress->pipeline, rows);
        for (bool has_more = true; rc == 0 && has_more;) {
            rc = add_slice(progress, i, &has_more);
        }
        *blamed = rc < 0 ? &filling->portions[i].file->data : NULL;
    }
    for (size_t i = 0; rc == 0 && i < filling->column_count; i++) {
        rc = catch_up(progress, i, filling->count);
    }
    return rc;
}

int hr_filling_add(const struct hr_filling *filling, struct hr_call *call,
                   struct hr_pipeline *pipeline, const struct hr_data_file **blamed)
{
    size_t most_fields = 1;
    for (size_t i = 0; i < filling->count; i++) {
        most_fields = hr_max(most_fields, filling->portions[i].file->data.schema.count);
    }
    struct progress progress = {filling, call, pipeline,
                                calloc(filling->column_count + 1, sizeof *progress.done),
                                calloc(most_fields, sizeof *progress.targets)};
    int rc = progress.done != NULL && progress.targets != NULL ? add_all(&progress, blamed)
                                                               : hr_fail_no_memory();
    free(progress.done);
    free(progress.targets);
    return rc;
}
