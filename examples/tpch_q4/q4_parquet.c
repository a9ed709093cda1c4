/* Feeds the query from Parquet. The baseline decodes on the host, and then copies. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include <headrace/columnar.h>

#include "q4.h"

/* Decoding gets half of the memory. A batch may be larger than was asked, to keep a group whole. */
#define BATCHES_IN_MEMORY 6
#define LARGEST_BATCH (256 << 20)

/* Of the relation's first `count` columns. */
static hr_scan *open_scan(const struct plan *plan, const struct relation *relation, size_t count,
                          int device)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.parquet", plan->folder, relation->name);
    hr_input input = HR_INPUT_INIT;
    input.path = path;

    const char *columns[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++) {
        columns[i] = relation->columns[i].name;
    }
    hr_columnar_options options = HR_COLUMNAR_OPTIONS_INIT;
    options.columns = columns;
    options.column_count = count;
    options.batch_bytes = smaller(plan->memory / BATCHES_IN_MEMORY, LARGEST_BATCH);

    hr_scan *scan;
    must(hr_scan_parquet(&input, 1, device, &options, NULL, &scan));
    return scan;
}

/* A scan of no columns reads only the footer. */
static uint64_t most_rows(const struct plan *plan, const struct relation *relation)
{
    hr_scan *scan = open_scan(plan, relation, 0, HR_DEVICE_HOST);
    uint64_t rows = 0;
    for (hr_table *table; must(hr_scan_next(scan, NULL, &table, NULL)) != HR_END;) {
        rows += hr_table_row_count(table);
        hr_table_free(table);
    }
    hr_scan_close(scan);
    return rows;
}

static uint64_t stream(const struct plan *plan, const struct relation *relation,
                       const struct query *query)
{
    char half[24];
    snprintf(half, sizeof half, "%" PRIu64, plan->memory / 2);
    must(hr_configure("decode_memory", half));
    hr_scan *scan = open_scan(plan, relation, COLUMNS, plan->is_baseline ? HR_DEVICE_HOST : 0);
    uint64_t bytes = 0;
    hr_report report = HR_REPORT_INIT;
    for (hr_table *table; must(hr_scan_next(scan, NULL, &table, &report)) != HR_END;) {
        bytes += report.nbytes;
        consume_table(table, relation, query);
        hr_table_free(table);
    }
    hr_scan_close(scan);
    return bytes;
}

const struct form parquet_form = {most_rows, stream};
