/* Feeds the query from the .npy columns that to_npy.py makes. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include <headrace/tensors.h>

#include "q4.h"

/* Four of each column's chunks are in use. The rest is for the rounding of their sizes. */
#define BATCHES_IN_MEMORY 5

struct column {
    char path[PATH_MAX];
    uint64_t offset;
    uint64_t rows;
    size_t width;
};

static struct column find_column(const struct plan *plan, const struct relation *relation, size_t i)
{
    struct column column = {.width = relation->columns[i].width};
    snprintf(column.path, sizeof column.path, "%s/%s.npy", plan->folder, relation->columns[i].name);
    hr_checkpoint *checkpoint;
    must(hr_checkpoint_open(column.path, HR_FORMAT_NPY, &checkpoint));
    const hr_tensor *tensor = hr_checkpoint_tensor(checkpoint, 0);
    hr_dtype integer = column.width == 8 ? HR_DTYPE_I64 : HR_DTYPE_I32;
    if (tensor->rank != 1 || tensor->nbytes != (uint64_t)tensor->shape[0] * column.width ||
        tensor->dtype != (column.width == PRIORITY_LENGTH ? HR_DTYPE_OTHER : integer) ||
        (tensor->flags & HR_BIG_ENDIAN) != 0) {
        die("%s does not have the type that to_npy.py gives it", column.path);
    }
    column.offset = tensor->offset;
    column.rows = (uint64_t)tensor->shape[0];
    hr_checkpoint_close(checkpoint);
    return column;
}

static uint64_t most_rows(const struct plan *plan, const struct relation *relation)
{
    return find_column(plan, relation, 0).rows;
}

static void stream_with_headrace(const struct column columns[COLUMNS], uint64_t batch_rows,
                                 const struct relation *relation, const struct query *query)
{
    hr_chunks *readers[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++) {
        hr_file *file;
        must(hr_open(columns[i].path, "r", &file));
        must(hr_chunks_open(file, batch_rows * columns[i].width, 0, columns[i].offset,
                            columns[i].rows * columns[i].width, NULL, &readers[i]));
        hr_close(file);
    }
    for (uint64_t row = 0; row < columns[0].rows; row += batch_rows) {
        hr_buffer *chunks[COLUMNS];
        const void *data[COLUMNS];
        hr_report report = HR_REPORT_INIT;
        for (size_t i = 0; i < COLUMNS; i++) {
            if (must(hr_chunks_next(readers[i], query->stream, HR_FOREVER, &chunks[i], &report)) !=
                0) {
                die("%s ends early", columns[i].path);
            }
            data[i] = hr_buffer_data(chunks[i]);
        }
        relation->consume(query, data, NULL, report.nbytes / columns[COLUMNS - 1].width);
        /* They are filled again only after that kernel, so nothing waits here. */
        for (size_t i = 0; i < COLUMNS; i++) {
            hr_buffer_free(chunks[i]);
        }
    }
    watch_gpu_memory();
    must_cuda(cudaStreamSynchronize(query->stream));
    for (size_t i = 0; i < COLUMNS; i++) {
        hr_chunks_close(readers[i]);
    }
}

static void stream_the_usual_way(const struct column columns[COLUMNS], uint64_t batch_rows,
                                 const struct relation *relation, const struct query *query)
{
    int fds[COLUMNS];
    hr_buffer *buffers[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++) {
        fds[i] = open(columns[i].path, O_RDONLY | O_CLOEXEC);
        must(hr_buffer_alloc(0, batch_rows * columns[i].width, &buffers[i]));
    }
    for (uint64_t row = 0; row < columns[0].rows; row += batch_rows) {
        uint64_t rows = columns[0].rows - row < batch_rows ? columns[0].rows - row : batch_rows;
        const void *data[COLUMNS];
        for (size_t i = 0; i < COLUMNS; i++) {
            read_the_usual_way(fds[i], hr_buffer_data(buffers[i]), rows * columns[i].width,
                               columns[i].offset + (row * columns[i].width));
            data[i] = hr_buffer_data(buffers[i]);
        }
        relation->consume(query, data, NULL, rows);
    }
    watch_gpu_memory();
    must_cuda(cudaStreamSynchronize(query->stream));
    for (size_t i = 0; i < COLUMNS; i++) {
        close(fds[i]);
        hr_buffer_free(buffers[i]);
    }
}

static uint64_t stream(const struct plan *plan, const struct relation *relation,
                       const struct query *query)
{
    struct column columns[COLUMNS];
    size_t row_size = 0;
    for (size_t i = 0; i < COLUMNS; i++) {
        columns[i] = find_column(plan, relation, i);
        row_size += columns[i].width;
        if (columns[i].rows != columns[0].rows) {
            die("the columns of %s differ in length", relation->name);
        }
    }
    uint64_t batch_rows = plan->memory / BATCHES_IN_MEMORY / row_size;
    (plan->is_baseline ? stream_the_usual_way : stream_with_headrace)(columns, batch_rows, relation,
                                                                      query);
    return columns[0].rows * row_size;
}

const struct form binary_form = {most_rows, stream};
