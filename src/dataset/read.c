/* Reads all inputs into one table. */
#include "dataset/dataset.h"
#include "dataset/decoding.h"
#include "table/table.h"

static int read_once(struct hr_dataset *dataset, const hr_columnar_options *options,
                     struct hr_call *call, hr_table **table)
{
    struct hr_array portions = {0};
    int rc = hr_dataset_survey(dataset, options, call);
    rc = rc < 0 ? rc : hr_plan_files(dataset, 0, dataset->files.count, true, call, &portions);
    rc = rc < 0 ? rc : hr_decode_portions(dataset, &portions, UINT64_MAX, call, table);
    free(portions.items);
    return rc;
}

static int read_all(struct hr_dataset *dataset, hr_columnar_options *options, struct hr_call *call,
                    hr_table **table)
{
    struct hr_text *warnings = &dataset->warnings;
    int rc = read_once(dataset, options, call, table);
    if (rc == -ERANGE && options->timestamp_unit == NULL && dataset->has_free_timestamps) {
        options->timestamp_unit = "us";
        rc = read_once(dataset, options, call, table);
        hr_text_add(warnings, "Timestamps are in microseconds, since some lie outside the years "
                              "1677 to 2262. Give timestamp_unit to read the files only once.\n");
    }
    rc = rc < 0 ? rc : hr_text_check(warnings);
    return rc < 0 ? rc : hr_table_annotate(*table, NULL, warnings->data);
}

int hr_dataset_read(const struct hr_columnar_format *format, const hr_input *inputs, size_t count,
                    int device, const hr_columnar_options *columnar, const hr_options *options,
                    hr_table **table, hr_report *report)
{
    if (table == NULL) {
        return hr_fail_argument("reading %s needs a place for the result", format->title);
    }
    *table = NULL;
    struct hr_dataset dataset = {.device = device, .files.format = format};
    hr_columnar_options own;
    struct hr_call call;
    int rc = hr_call_begin(&call, HR_READ, options);
    rc = rc < 0 ? rc : hr_report_check(report);
    rc = rc < 0 ? rc : hr_columnar_options_copy(columnar, &own);
    rc = rc < 0 ? rc : hr_dataset_list(&dataset, inputs, count, &own, &call);
    rc = rc < 0 ? rc : read_all(&dataset, &own, &call, table);
    /* In a forked child, the parent's workers may have left the dataset in any state. */
    bool is_stranded = rc == -ECHILD;
    rc = hr_call_end(&call, rc, report);
    if (rc < 0) {
        hr_table_free(*table);
        *table = NULL;
        rc = hr_dataset_blame(&dataset);
    }
    if (!is_stranded) {
        hr_dataset_free(&dataset);
    }
    return rc;
}
