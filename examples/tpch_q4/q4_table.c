/* Gives the query a batch from a scan. One on the host is copied to the GPU first. */
#include <string.h>

#include "q4.h"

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

void consume_table(const hr_table *table, const struct relation *relation,
                   const struct query *query)
{
    uint64_t rows = hr_table_row_count(table);
    struct uploads uploads = {0};
    const void *columns[COLUMNS];
    const int32_t *offsets = NULL;
    for (size_t i = 0; i < COLUMNS; i++) {
        const hr_column *column = hr_table_column(table, i);
        if (strcmp(column->type, relation->columns[i].type) != 0) {
            die("%s is not of the type %s", relation->columns[i].name, relation->columns[i].type);
        }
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
