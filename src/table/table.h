/*
 * A table as its maker sees it. It is either assembled from finished buffers, or flat and grown in
 * place. Then all columns share one block for their values and one for their text, since a GPU's
 * allocations are slow.
 */
#ifndef HR_TABLE_TABLE_H
#define HR_TABLE_TABLE_H

#include <stdatomic.h>

#include "table/schema.h"

/* Copies that are queued in order with a reader's kernels, between any kinds of memory. */
struct hr_copier {
    int (*copy)(struct hr_copier *copier, void *to, const void *from, size_t size);
    int (*wait)(struct hr_copier *copier);
};

struct hr_table_column {
    hr_column shown; /* its validity is set only when the table is sealed */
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
    struct hr_array blocks; /* of struct hr_block, if it was assembled */
    char *notes;            /* NULL for none, as are the warnings */
    char *warnings;
    struct hr_schema schema;
    size_t count; /* of the columns at the top */
    /* Those columns, and then the children of each field in turn. */
    const hr_column **listed;
    struct hr_table_column columns[]; /* one for each field of the schema */
};

/* It copies the schema, and has no rows or buffers. */
int hr_table_new(int device, const struct hr_schema *schema, hr_table **table);

/* The index in the schema of one of the table's columns. */
static inline uint32_t hr_table_field_of(const hr_table *table, const hr_column *column)
{
    return (uint32_t)((const struct hr_table_column *)column - table->columns);
}

/* Makes a column show the name and type that its field now has. */
int hr_table_show_type(hr_table *table, uint32_t index);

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
