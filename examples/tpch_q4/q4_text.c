/* Feeds the query from the official .tbl files. The baseline parses on the host, and then copies.
 */
#include <limits.h>
#include <stdio.h>

#include <headrace/csv.h>

#include "q4.h"

/* Fewer bytes than any row of orders or lineitem has. */
#define SHORTEST_ROW 64

/* A scan takes about eight times its batch. */
#define BATCHES_IN_MEMORY 10
#define LARGEST_BATCH (128 << 20)

static hr_file *open_table(const struct plan *plan, const struct relation *relation, uint64_t *size)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.tbl", plan->folder, relation->name);
    hr_file *file;
    must(hr_open(path, "r", &file));
    must(hr_file_size(file, size));
    return file;
}

static uint64_t most_rows(const struct plan *plan, const struct relation *relation)
{
    uint64_t size;
    hr_close(open_table(plan, relation, &size));
    return size / SHORTEST_ROW;
}

static uint64_t stream(const struct plan *plan, const struct relation *relation,
                       const struct query *query)
{
    hr_csv_column columns[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++) {
        columns[i] = (hr_csv_column){.position = relation->columns[i].position,
                                     .type = relation->columns[i].type};
    }
    hr_csv_options options = HR_CSV_OPTIONS_INIT;
    options.delimiter = '|';
    options.quote = 0;
    options.header = 0;
    options.decimal = '.';
    options.columns = columns;
    options.column_count = COLUMNS;
    options.batch_bytes = smaller(plan->memory / BATCHES_IN_MEMORY, LARGEST_BATCH);

    uint64_t size;
    hr_file *file = open_table(plan, relation, &size);
    hr_csv_scan *scan;
    must(hr_csv_open(file, plan->is_baseline ? HR_DEVICE_HOST : 0, &options, NULL, &scan));
    /* The next batches are being read while this one is parsed and consumed. */
    for (hr_table *table; must(hr_csv_next(scan, NULL, &table, NULL)) != HR_END;) {
        consume_table(table, relation, query);
        hr_table_free(table);
    }
    hr_csv_close(scan);
    hr_close(file);
    return size;
}

const struct form text_form = {most_rows, stream};
