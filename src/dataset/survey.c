#include "dataset/survey.h"

#include <limits.h>
#include <string.h>

#include "base/sized.h"
#include "dataset/layout.h"
#include "dataset/pruning.h"
#include "gpu/context.h"
#include "headrace/remote.h"

/* The scale of its unit, or -1. */
static int timestamp_scale(const hr_columnar_options *options)
{
    static const char *const units[] = {"s", "ms", "us", "ns"};
    const char *unit = options->timestamp_unit != NULL ? options->timestamp_unit : "ns";
    for (int i = 0; i < (int)HR_COUNT_OF(units); i++) {
        if (strcmp(unit, units[i]) == 0) {
            return 3 * i;
        }
    }
    return -1;
}

int hr_columnar_options_copy(const hr_columnar_options *given, hr_columnar_options *options)
{
    *options = (hr_columnar_options)HR_COLUMNAR_OPTIONS_INIT;
    int rc = given != NULL ? hr_sized_read(&hr_sized_columnar_options, given, options) : 0;
    if (rc < 0) {
        return rc;
    }
    if ((options->flags & ~(uint64_t)(HR_COLUMNAR_NO_PARTITIONS | HR_COLUMNAR_IS_LIST)) != 0) {
        return hr_fail_argument("the options have a flag that version %s lacks", HR_VERSION);
    }
    if ((options->filters == NULL && options->filter_count > 0) ||
        (options->columns == NULL && options->column_count > 0)) {
        return hr_fail_argument("the options count columns or filters that are NULL");
    }
    return timestamp_scale(options) >= 0
               ? 0
               : hr_fail_argument("timestamp_unit must be s, ms, us or ns, not '%.32s'",
                                  options->timestamp_unit);
}

static char *take_part(struct hr_dataset_file *file, const hr_part *part)
{
    file->first_group = part->first_group;
    file->group_end = part->first_group + hr_min(part->group_count, SIZE_MAX - part->first_group);
    file->planned_size = part->file_size;
    return strdup(part->folders != NULL ? part->folders : "");
}

static char *folders_of(const struct hr_origin *origin, size_t input_count, uint64_t flags)
{
    bool is_listed = input_count > 1 || (flags & HR_COLUMNAR_IS_LIST) != 0;
    return origin->is_path && (origin->was_found || is_listed) &&
                   (flags & HR_COLUMNAR_NO_PARTITIONS) == 0
               ? hr_partition_folders(origin)
               : strdup("");
}

int hr_dataset_list(struct hr_dataset *dataset, const hr_input *inputs, size_t count,
                    const hr_columnar_options *options, struct hr_call *call)
{
    if (dataset->device < HR_DEVICE_HOST) {
        return hr_fail_argument("the device must be a GPU or HR_DEVICE_HOST");
    }
    struct hr_files *files = &dataset->files;
    struct hr_context *context;
    int rc = hr_files_list(files, inputs, count, call);
    rc = rc < 0 || dataset->device < 0 ? rc : hr_context_of_device(dataset->device, &context);
    for (size_t i = 0; rc == 0 && i < files->count; i++) {
        struct hr_dataset_file *file = &files->items[i];
        if (options->parts != NULL && file->data.origin->was_found) {
            return hr_fail_argument("a part's input must be one file");
        }
        rc = hr_partitions_add(&dataset->partitions,
                               options->parts != NULL
                                   ? take_part(file, &options->parts[i])
                                   : folders_of(file->data.origin, count, options->flags));
        files->blamed = rc < 0 ? &file->data : NULL;
    }
    return rc;
}

/* Starts a warning. */
static void name_file(struct hr_text *warnings, const char *name)
{
    char shown[PATH_MAX];
    hr_redact(name, shown, sizeof shown);
    for (char *at = shown; (at = strchr(at, '\n')) != NULL;) {
        *at = ' ';
    }
    hr_text_format(warnings, "First in '%s': ", shown);
}

static int unite_file(struct hr_dataset *dataset, const struct hr_dataset_file *file)
{
    if (file->repeats_names && dataset->warnings.length == 0) {
        name_file(&dataset->warnings, file->data.origin->name);
        hr_text_add(&dataset->warnings, "Columns that repeat a name have a suffix, such as _1.\n");
    }
    dataset->has_free_timestamps |= file->data.has_free_timestamps;
    int rc = hr_columns_unite(&dataset->columns, file);
    dataset->files.blamed = rc < 0 ? &file->data : NULL;
    return rc;
}

/* A scan opens every file now, since only this call has the options for URLs. */
static int open_files(struct hr_dataset *dataset, const hr_columnar_options *options,
                      struct hr_call *call)
{
    struct hr_files *files = &dataset->files;
    hr_columns_free(&dataset->columns);
    int rc = hr_columns_begin(&dataset->columns, options);
    for (size_t first = 0, end; rc == 0 && first < files->count; first = end) {
        end = dataset->is_scan ? hr_min(first + HR_SCAN_FILES, files->count) : files->count;
        rc = hr_files_open(files, first, end, call, (struct hr_file_visitor){0});
        for (size_t i = first; rc == 0 && options->layout == NULL && i < end; i++) {
            rc = files->items[i].is_ruled_out ? 0 : unite_file(dataset, &files->items[i]);
        }
        if (rc == 0 && first > 0) {
            hr_files_close(files, first, end);
        }
    }
    return rc;
}

static int unite_likely_files(struct hr_dataset *dataset, const hr_columnar_options *options,
                              struct hr_call *call)
{
    struct hr_files *files = &dataset->files;
    size_t left;
    int rc = hr_rule_out_files(files, &dataset->partitions, options, &left);
    /* Some file must give the columns. The filter rules its groups out later. */
    files->items->is_ruled_out &= left > 0;
    rc = rc < 0 ? rc : open_files(dataset, options, call);
    if (rc < 0 || left == files->count ||
        !hr_columns_need_all_files(&dataset->columns, &dataset->partitions)) {
        return rc;
    }
    for (size_t i = 0; i < files->count; i++) {
        files->items[i].is_ruled_out = false;
    }
    return open_files(dataset, options, call);
}

static int adopt_layout(struct hr_dataset *dataset, const hr_columnar_options *options,
                        struct hr_call *call)
{
    struct hr_schema layout = {0};
    int rc = hr_schema_from_layout(options->layout, options->layout_size, &layout);
    rc = rc < 0 ? rc : open_files(dataset, options, call);
    rc = rc < 0 ? rc : hr_columns_adopt(&dataset->columns, &layout);
    hr_schema_free(&layout);
    return rc;
}

static int bind_filter(struct hr_dataset *dataset, const hr_columnar_options *options)
{
    size_t count = options->filter_count;
    uint32_t *fields = calloc(count, sizeof *fields);
    if (fields == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < count; i++) {
        fields[i] = hr_columns_find(&dataset->columns, options->filters[i].column)->field;
    }
    int rc =
        hr_filter_new(options->filters, fields, count, &dataset->columns.all, &dataset->filter);
    free(fields);
    return rc;
}

static void forget_survey(struct hr_dataset *dataset)
{
    hr_filter_free(dataset->filter);
    dataset->filter = NULL;
    hr_columns_free(&dataset->columns);
    free(dataset->warnings.data);
    dataset->warnings = (struct hr_text){0};
}

int hr_dataset_survey(struct hr_dataset *dataset, const hr_columnar_options *options,
                      struct hr_call *call)
{
    struct hr_files *files = &dataset->files;
    forget_survey(dataset);
    hr_files_close(files, 0, files->count);
    files->blamed = NULL;
    files->timestamp_scale = (unsigned)timestamp_scale(options);
    int rc = options->layout != NULL ? adopt_layout(dataset, options, call)
                                     : unite_likely_files(dataset, options, call);
    rc = rc < 0 ? rc : hr_columns_finish(&dataset->columns, &dataset->partitions);
    rc = rc < 0 || options->filter_count == 0 ? rc : bind_filter(dataset, options);
    if (rc == 0 && files->left_out != NULL) {
        name_file(&dataset->warnings, files->left_out);
        hr_text_format(&dataset->warnings,
                       "A folder's files are left out if others there are named as %s files are; "
                       "give a pattern to choose.\n",
                       files->format->title);
    }
    return rc < 0 ? rc : hr_text_check(&dataset->warnings);
}

int hr_dataset_blame(const struct hr_dataset *dataset)
{
    const struct hr_data_file *file = dataset->files.blamed;
    bool is_free = file != NULL ? file->has_free_timestamps : dataset->has_free_timestamps;
    if (hr_last_error()->code == -ERANGE && is_free) {
        struct hr_saved_error error;
        hr_error_save(&error);
        hr_error_set(error.kind, ERANGE, "%s; a coarser timestamp_unit, such as '%s', holds more",
                     error.cause, dataset->files.timestamp_scale > 6 ? "us" : "s");
    }
    return hr_files_blame(&dataset->files);
}

void hr_dataset_free(struct hr_dataset *dataset)
{
    forget_survey(dataset);
    hr_partitions_free(&dataset->partitions);
    hr_files_free(&dataset->files);
}
