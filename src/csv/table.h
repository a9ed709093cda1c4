/*
 * A table as its maker sees it. All columns share one block for their values and one for their
 * text, since a GPU's allocations are slow.
 */
#ifndef HR_CSV_TABLE_H
#define HR_CSV_TABLE_H

#include <stdatomic.h>

#include "csv/engine.h"
#include "csv/type.h"

struct hr_table_column {
    hr_column shown; /* its validity is set only when the table is sealed */
    struct hr_csv_type type;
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
int hr_table_describe(hr_table *table, size_t index, const char *name, struct hr_csv_type type);

/* Either may be NULL. */
int hr_table_annotate(hr_table *table, const char *notes, const char *warnings);

/*
 * Move what it holds to a new block: for `capacity` rows, or for each column's text_capacity. After
 * -ENOMEM it is as it was, and after another error it can only be freed. Without an engine they use
 * hr_copy.
 */
int hr_table_move_values(hr_table *table, uint64_t capacity, struct hr_csv_engine *engine);
int hr_table_move_text(hr_table *table, struct hr_csv_engine *engine);

/* Makes it ready to be shown. */
void hr_table_seal(hr_table *table);

#endif
