/* Feeds the query from the .npy columns that to_npy.py makes. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include <headrace/tensors.h>

#include "q4.h"

/* While the query has one batch, the others are being read. */
#define BATCHES_IN_MEMORY 4

/* Batches of a multiple of this many rows keep every column aligned. */
#define ROW_GRAIN 256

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

/* One allocation holds all batches, since each call of the allocator stalls the copies. */
struct batches {
    struct column columns[COLUMNS];
    uint64_t count;
    uint64_t rows; /* in each but the last */
    char *memory;
};

static uint64_t rows_in(const struct batches *batches, uint64_t batch)
{
    return smaller(batches->rows, batches->columns[0].rows - (batch * batches->rows));
}

/* One column of one batch. */
struct part {
    void *memory;
    size_t size;
    uint64_t offset;
};

static struct part part_of(const struct batches *batches, uint64_t batch, size_t i)
{
    char *memory = batches->memory;
    for (size_t before = 0; before < i; before++) {
        memory += BATCHES_IN_MEMORY * batches->rows * batches->columns[before].width;
    }
    const struct column *column = &batches->columns[i];
    size_t whole = batches->rows * column->width;
    return (struct part){memory + (batch % BATCHES_IN_MEMORY * whole),
                         rows_in(batches, batch) * column->width, column->offset + (batch * whole)};
}

static void consume(const struct batches *batches, uint64_t batch, const struct relation *relation,
                    const struct query *query)
{
    const void *data[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++) {
        data[i] = part_of(batches, batch, i).memory;
    }
    relation->consume(query, data, NULL, rows_in(batches, batch));
}

static void stream_with_headrace(const struct batches *batches, const struct relation *relation,
                                 const struct query *query)
{
    hr_file *files[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++) {
        must(hr_open(batches->columns[i].path, "r", &files[i]));
    }
    /* A read starts after the kernel that had its memory, so no kernel is waited for here. */
    hr_options options = HR_OPTIONS_INIT;
    options.stream = query->stream;
    hr_request *reads[BATCHES_IN_MEMORY][COLUMNS];
    for (uint64_t batch = 0, next = 0; batch < batches->count; batch++) {
        for (; next < smaller(batch + BATCHES_IN_MEMORY, batches->count); next++) {
            for (size_t i = 0; i < COLUMNS; i++) {
                struct part part = part_of(batches, next, i);
                must(hr_submit_read(files[i], part.memory, part.size, part.offset, &options,
                                    &reads[next % BATCHES_IN_MEMORY][i]));
            }
        }
        for (size_t i = 0; i < COLUMNS; i++) {
            finish_whole(reads[batch % BATCHES_IN_MEMORY][i], part_of(batches, batch, i).size);
        }
        consume(batches, batch, relation, query);
    }
    for (size_t i = 0; i < COLUMNS; i++) {
        hr_close(files[i]);
    }
}

static void stream_the_usual_way(const struct batches *batches, const struct relation *relation,
                                 const struct query *query)
{
    int fds[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++) {
        fds[i] = open(batches->columns[i].path, O_RDONLY | O_CLOEXEC);
    }
    for (uint64_t batch = 0; batch < batches->count; batch++) {
        for (size_t i = 0; i < COLUMNS; i++) {
            struct part part = part_of(batches, batch, i);
            read_the_usual_way(fds[i], part.memory, part.size, part.offset);
        }
        consume(batches, batch, relation, query);
    }
    for (size_t i = 0; i < COLUMNS; i++) {
        close(fds[i]);
    }
}

static uint64_t stream(const struct plan *plan, const struct relation *relation,
                       const struct query *query)
{
    struct batches batches;
    size_t row_size = 0;
    for (size_t i = 0; i < COLUMNS; i++) {
        batches.columns[i] = find_column(plan, relation, i);
        row_size += batches.columns[i].width;
        if (batches.columns[i].rows != batches.columns[0].rows) {
            die("the columns of %s differ in length", relation->name);
        }
    }
    uint64_t rows = batches.columns[0].rows;
    uint64_t fitting = plan->memory / BATCHES_IN_MEMORY / row_size;
    batches.rows = smaller(fitting, rows + ROW_GRAIN) / ROW_GRAIN * ROW_GRAIN;
    if (batches.rows == 0) {
        die("the cap is too small for a batch of %s", relation->name);
    }
    batches.count = divide_up(rows, batches.rows);
    hr_buffer *buffer;
    must(hr_buffer_alloc(0, BATCHES_IN_MEMORY * batches.rows * row_size, &buffer));
    batches.memory = hr_buffer_data(buffer);
    (plan->is_baseline ? stream_the_usual_way : stream_with_headrace)(&batches, relation, query);
    watch_gpu_memory();
    must_cuda(cudaStreamSynchronize(query->stream));
    hr_buffer_free(buffer);
    return rows * row_size;
}

const struct form binary_form = {most_rows, stream};
