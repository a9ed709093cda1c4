/* Reads inputs batch by batch, or tells their parts so that many processes can. */
#include <math.h>

#include "dataset/dataset.h"
#include "dataset/decoding.h"
#include "dataset/layout.h"
#include "table/table.h"

#define GPU_BATCH_BYTES HR_GIB
#define HOST_BATCH_BYTES (128 * HR_MIB)

/* Cutting a group costs reads, so a batch may be this much larger to stay whole. */
#define WHOLE_GROUP_SLACK 1.5

/* One column may have this many times a batch's size, and in any case the second. */
#define MOST_EXCESS 3
#define LEAST_LIMIT (4 * HR_MIB)

struct hr_scan {
    struct hr_dataset dataset;
    struct hr_settings settings;
    double batch_bytes;
    hr_table *schema;
    struct hr_text layout;

    size_t first_file; /* those from here up to `file_end` are planned */
    size_t file_end;
    struct hr_array portions;
    struct hr_portion_cursor cursor;
    struct hr_array window;
    struct hr_array parts;
    double excess; /* how many times its estimate a batch is expected to be; at least 1 */

    struct hr_saved_error failure; /* its code is 0 until there is one */
    bool gives_tables;
    bool has_ended;
    bool is_stranded; /* in a forked child, where the parent's workers may have left any state */
};

static int start(hr_scan *scan, const hr_input *inputs, size_t count,
                 const hr_columnar_options *given, struct hr_call *call)
{
    struct hr_dataset *dataset = &scan->dataset;
    hr_columnar_options options;
    int rc = hr_columnar_options_copy(given, &options);
    rc = rc < 0 ? rc : hr_dataset_list(dataset, inputs, count, &options, call);
    rc = rc < 0 ? rc : hr_dataset_survey(dataset, &options, call);
    rc = rc < 0 ? rc : hr_dataset_empty_table(dataset, HR_DEVICE_HOST, &scan->schema);
    rc = rc < 0 ? rc : hr_table_annotate(scan->schema, NULL, dataset->warnings.data);
    uint64_t usual = dataset->device == HR_DEVICE_HOST ? HOST_BATCH_BYTES : GPU_BATCH_BYTES;
    scan->batch_bytes = (double)(options.batch_bytes > 0 ? options.batch_bytes : usual);
    scan->settings = call->settings;
    return rc < 0 ? rc : hr_schema_to_layout(&dataset->columns.all, &scan->layout);
}

int hr_dataset_scan(const struct hr_columnar_format *format, const hr_input *inputs, size_t count,
                    int device, const hr_columnar_options *columnar, const hr_options *options,
                    hr_scan **result)
{
    if (result == NULL) {
        return hr_fail_argument("opening a scan needs a place for the result");
    }
    *result = NULL;
    hr_scan *scan = malloc(sizeof *scan);
    if (scan == NULL) {
        return hr_fail_no_memory();
    }
    *scan = (hr_scan){.dataset = {.device = device, .is_scan = true, .files.format = format},
                      .excess = 1};
    struct hr_call call;
    int rc = hr_call_begin(&call, HR_READ, options);
    rc = rc < 0 ? rc : start(scan, inputs, count, columnar, &call);
    scan->is_stranded = rc == -ECHILD;
    if (hr_call_end(&call, rc, NULL) < 0) {
        rc = hr_dataset_blame(&scan->dataset);
        hr_scan_close(scan);
        return rc; /* NOLINT(clang-analyzer-unix.Malloc): a forked child must leave it alone. */
    }
    *result = scan;
    return 0;
}

int hr_scan_device(const hr_scan *scan)
{
    return scan->dataset.device;
}

hr_table *hr_scan_schema(const hr_scan *scan)
{
    return scan->schema;
}

const void *hr_scan_layout(const hr_scan *scan, size_t *size)
{
    *size = scan->layout.length;
    return scan->layout.data;
}

/* Plans further files until the cursor has a portion, or returns HR_END. */
static int find_rows(hr_scan *scan, bool cuts_groups, struct hr_call *call)
{
    struct hr_files *files = &scan->dataset.files;
    while (scan->cursor.at == scan->cursor.end) {
        hr_files_close(files, scan->first_file, scan->file_end);
        if (scan->file_end == files->count) {
            return HR_END;
        }
        scan->first_file = scan->file_end;
        scan->file_end = hr_min(scan->first_file + HR_SCAN_FILES, files->count);
        int rc = hr_plan_files(&scan->dataset, scan->first_file, scan->file_end, cuts_groups, call,
                               &scan->portions);
        if (rc < 0) {
            return rc;
        }
        const struct hr_portion *first = scan->portions.items;
        if (scan->portions.count > 0) {
            scan->cursor = (struct hr_portion_cursor){first, first + scan->portions.count, 0};
        }
    }
    return 0;
}

static double larger(double one, double other)
{
    return one > other ? one : other;
}

static double estimated_size(const struct hr_array *window)
{
    double size = 0;
    for (size_t i = 0; i < window->count; i++) {
        size += hr_portion_cost((const struct hr_portion *)window->items + i).decoded;
    }
    return size;
}

static double true_size(const hr_table *table)
{
    double size = 0;
    for (uint32_t i = 0; i < table->schema.count; i++) {
        const hr_column *column = &table->columns[i].shown;
        size += (double)((column->length * column->width) + column->text_size);
    }
    return size;
}

static bool can_shrink(const hr_scan *scan)
{
    const struct hr_portion *first = scan->window.items;
    return scan->window.count > 1 ||
           (scan->dataset.files.format->cuts_groups && first->rows.count > 1);
}

/*
 * Footers may not show how long a dictionary's strings are, or which rows have the long ones. So
 * each batch corrects the next, and one that outgrows its size or its offsets is made smaller.
 */
static int read_window(hr_scan *scan, struct hr_call *call, hr_table **table)
{
    double slack = scan->dataset.files.format->cuts_groups ? WHOLE_GROUP_SLACK : INFINITY;
    uint64_t most_items = hr_max(hr_whole_size(scan->batch_bytes * MOST_EXCESS), LEAST_LIMIT);
    for (;;) {
        struct hr_portion_cursor cursor = scan->cursor;
        double usual = scan->batch_bytes / scan->excess;
        int rc =
            hr_take_window(&cursor, (struct hr_window_limits){usual, usual * slack}, &scan->window);
        if (rc < 0) {
            return rc;
        }
        double estimate = estimated_size(&scan->window) + 1;
        rc = hr_decode_portions(&scan->dataset, &scan->window,
                                can_shrink(scan) ? most_items : UINT64_MAX, call, table);
        if (rc == 0) {
            /* It falls slowly, since a filter may have dropped the rows that would show it. */
            scan->excess = larger(larger(true_size(*table) / estimate, scan->excess / 2), 1);
            scan->cursor = cursor;
        }
        if (rc != -EOVERFLOW || !can_shrink(scan)) {
            return rc;
        }
        scan->dataset.files.blamed = NULL;
        scan->excess = MOST_EXCESS * larger(scan->excess, scan->batch_bytes / estimate);
    }
}

static int next_table(hr_scan *scan, struct hr_call *call, hr_table **table)
{
    int rc;
    do {
        hr_table_free(*table);
        *table = NULL;
        rc = find_rows(scan, true, call);
        rc = rc != 0 ? rc : read_window(scan, call, table);
    } while (rc == 0 && hr_table_row_count(*table) == 0);
    return rc;
}

/* It must be ended, whatever it returns. */
static int begin_call(hr_scan *scan, struct hr_call *call, const hr_options *options)
{
    int rc = hr_call_begin(call, HR_READ, options);
    call->settings = scan->settings;
    if (scan->failure.code != 0) {
        return hr_error_restore(&scan->failure);
    }
    return rc == 0 && scan->has_ended ? HR_END : rc;
}

static int end_call(hr_scan *scan, struct hr_call *call, int rc, hr_report *report)
{
    scan->is_stranded |= rc == -ECHILD;
    scan->settings.decode_memory = call->settings.decode_memory; /* a full GPU lessens it */
    rc = hr_call_end(call, rc, report);
    scan->has_ended = rc != 0;
    if (rc < 0) {
        hr_error_save(&scan->failure);
        return hr_dataset_blame(&scan->dataset);
    }
    return rc;
}

int hr_scan_next(hr_scan *scan, const hr_options *options, hr_table **table, hr_report *report)
{
    if (scan == NULL || table == NULL) {
        return hr_fail_argument("hr_scan_next needs a scan and a place for the result");
    }
    *table = NULL;
    scan->gives_tables = true;
    struct hr_call call;
    int rc = begin_call(scan, &call, options);
    rc = rc != 0 ? rc : hr_report_check(report);
    rc = rc != 0 ? rc : next_table(scan, &call, table);
    rc = end_call(scan, &call, rc, report);
    if (rc != 0) {
        hr_table_free(*table);
        *table = NULL;
    }
    return rc;
}

/* One for each file. Whoever reads it rules out the groups in between again. */
static int list_parts(hr_scan *scan)
{
    const struct hr_portion *portions = scan->window.items;
    hr_part *part = NULL;
    scan->parts.count = 0;
    for (size_t i = 0; i < scan->window.count; i++) {
        const struct hr_dataset_file *file = portions[i].file;
        if (part == NULL || file != portions[i - 1].file) {
            const struct hr_origin *origin = file->data.origin;
            size_t index = (size_t)(file - scan->dataset.files.items);
            part = hr_array_add(&scan->parts, sizeof *part);
            if (part == NULL) {
                return hr_fail_no_memory();
            }
            *part = (hr_part){origin->is_path ? origin->name : NULL,
                              hr_partition_of(&scan->dataset.partitions, index)->folders,
                              file->data.size, portions[i].group, 0};
        }
        part->group_count = portions[i].group + 1 - part->first_group;
    }
    return 0;
}

int hr_scan_next_parts(hr_scan *scan, const hr_options *options, const hr_part **parts,
                       size_t *count)
{
    if (scan == NULL || parts == NULL || count == NULL) {
        return hr_fail_argument("hr_scan_next_parts needs a scan and places for the result");
    }
    if (scan->gives_tables) {
        return hr_fail_argument("a scan gives either tables or parts");
    }
    struct hr_call call;
    int rc = begin_call(scan, &call, options);
    rc = rc != 0 ? rc : find_rows(scan, false, &call);
    if (rc == 0) {
        rc = hr_take_window(&scan->cursor, (struct hr_window_limits){scan->batch_bytes, INFINITY},
                            &scan->window);
    }
    rc = end_call(scan, &call, rc != 0 ? rc : list_parts(scan), NULL);
    *parts = scan->parts.items;
    *count = rc == 0 ? scan->parts.count : 0;
    return rc;
}

static int next_for_stream(void *scan, hr_table **table, const char **message)
{
    int rc = hr_scan_next(scan, NULL, table, NULL);
    *message = hr_last_error()->message;
    return rc;
}

static void close_for_stream(void *scan)
{
    hr_scan_close(scan);
}

int hr_scan_export_stream(hr_scan *scan, struct ArrowArrayStream *stream,
                          struct ArrowDeviceArrayStream *device_stream)
{
    if (scan == NULL) {
        return hr_fail_argument("hr_scan_export_stream needs a scan");
    }
    hr_batches batches = {sizeof batches,   scan->schema, next_for_stream,
                          close_for_stream, scan,         hr_scan_device(scan)};
    return hr_batches_export(&batches, stream, device_stream);
}

void hr_scan_close(hr_scan *scan)
{
    if (scan != NULL && !scan->is_stranded) {
        hr_dataset_free(&scan->dataset);
        hr_table_free(scan->schema);
        free(scan->layout.data);
        free(scan->portions.items);
        free(scan->window.items);
        free(scan->parts.items);
        free(scan);
    }
}
