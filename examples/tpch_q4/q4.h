/* The forms of the data, each of which feeds a relation's three columns to the query. */
#ifndef EXAMPLES_Q4_H
#define EXAMPLES_Q4_H

#include <headrace/io.h>
#include <headrace/table.h>

#include "../common.h"
#include "q4_kernels.h"

#define COLUMNS 3

struct relation {
    const char *name;
    struct {
        const char *name; /* in Parquet, and of its .npy file */
        size_t width;     /* in the .npy file */
        size_t position;  /* in the .tbl file */
        const char *type;
    } columns[COLUMNS];
    /* Queues the relation's step. `offsets` are those of a column of strings, or NULL. */
    void (*consume)(const struct query *query, const void *const columns[COLUMNS],
                    const int32_t *offsets, uint64_t rows);
};

struct plan {
    const char *folder;
    uint64_t memory; /* what the batches may take on the GPU */
    bool is_baseline;
};

struct form {
    /* There are no more rows than this. */
    uint64_t (*most_rows)(const struct plan *plan, const struct relation *relation);
    /* Returns the bytes that it has read, once the query's stream is idle. */
    uint64_t (*stream)(const struct plan *plan, const struct relation *relation,
                       const struct query *query);
};

extern const struct form text_form;
extern const struct form binary_form;
extern const struct form parquet_form;

/* Returns once the query's stream is idle. */
void consume_table(const hr_table *table, const struct relation *relation,
                   const struct query *query);

#endif
