/* Feeds the query from the official .tbl files. The baseline parses on the host, and then copies.
 */
#include <limits.h>
#include <stdio.h>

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

/* Copies of a host batch's buffers. */
struct uploads {
    hr_buffer *buffers[2 * COLUMNS];
    size_t count;
};

static const void *on_gpu(const hr_table *table, const void *data, size_t size,
                          struct uploads *uploads)
{
    if (hr_table_device(table) != HR_DEVICE_HOST) {
        return data;
    }
    hr_buffer **buffer = &uploads->buffers[uploads->count++];
    must(hr_buffer_alloc(0, size, buffer));
    must_cuda(cudaMemcpy(hr_buffer_data(*buffer), data, size, cudaMemcpyHostToDevice));
    return hr_buffer_data(*buffer);
}

static void consume(const hr_table *table, const struct relation *relation,
                    const struct query *query)
{
    uint64_t rows = hr_table_row_count(table);
    struct uploads uploads = {0};
    const void *columns[COLUMNS];
    const int32_t *offsets = NULL;
    for (size_t i = 0; i < COLUMNS; i++) {
        const hr_column *column = hr_table_column(table, i);
        if (column->null_count > 0) {
            die("%s has an empty %s", relation->name, relation->columns[i].name);
        }
        if (column->kind == HR_COLUMN_STRING) {
            offsets = on_gpu(table, column->values, (rows + 1) * column->width, &uploads);
            columns[i] = on_gpu(table, column->text, column->text_size, &uploads);
        } else {
            columns[i] = on_gpu(table, column->values, rows * column->width, &uploads);
        }
    }
    relation->consume(query, columns, offsets, rows);
    watch_gpu_memory();
    must_cuda(cudaStreamSynchronize(query->stream));
    while (uploads.count > 0) {
        hr_buffer_free(uploads.buffers[--uploads.count]);
    }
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
        consume(table, relation, query);
        hr_table_free(table);
    }
    hr_csv_close(scan);
    hr_close(file);
    return size;
}

const struct form text_form = {most_rows, stream};
