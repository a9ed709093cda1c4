/*
 * A table as its maker sees it. All columns share one block for their values and one for their
 * text, since a GPU's allocations are slow.
 */
#ifndef HR_TABLE_TABLE_H
#define HR_TABLE_TABLE_H

#include <stdatomic.h>

#include "table/block.h"
#include "table/type.h"

/* Copies that are queued in order with a reader's kernels, between any kinds of memory. */
struct hr_copier {
    int (*copy)(struct hr_copier *copier, void *to, const void *from, size_t size);
    int (*wait)(struct hr_copier *copier);
};

struct hr_table_column {
    hr_column shown; /* its validity is set only when the table is sealed */
    struct hr_type type;
    struct hr_type_text type_name;
    uint32_t *validity;
    uint64_t text_capacity;
};

struct hr_table {
    atomic_size_t references;
    int device;
    uint64_t rows;
    uint64_t capacity;
    struct hr_block values;
    struct hr_block text;
    char *notes; /* NULL for none, as are the warnings */
    char *warnings;
    size_t count;
    struct hr_table_column columns[];
};

/* Each column must then be described. NULL if there is no memory. */
hr_table *hr_table_new(int device, size_t count);
int hr_table_describe(hr_table *table, size_t index, const char *name, struct hr_type type);

/* Either may be NULL. */
int hr_table_annotate(hr_table *table, const char *notes, const char *warnings);

/*
 * Move what it holds to a new block: for `capacity` rows, or for each column's text_capacity. After
 * -ENOMEM it is as it was, and after another error it can only be freed. Without a copier they use
 * hr_copy.
 */
int hr_table_move_values(hr_table *table, uint64_t capacity, struct hr_copier *copier);
int hr_table_move_text(hr_table *table, struct hr_copier *copier);

/* Turns a string column that has rows into a large_string. Any error leaves it fit only to free. */
int hr_table_widen_offsets(hr_table *table, size_t index, struct hr_copier *copier);

/* The bytes that the values and bitmaps of so many rows take. */
uint64_t hr_table_values_size(const hr_table *table, uint64_t rows);

/* Makes it ready to be shown. */
void hr_table_seal(hr_table *table);

#endif
