/*
 * The columns that a call needs, with one type each for all files.
 *
 *   begin -> unite each file -> finish
 */
#ifndef HR_DATASET_COLUMNS_H
#define HR_DATASET_COLUMNS_H

#include "base/text.h"
#include "dataset/files.h"
#include "dataset/partitions.h"
#include "headrace/columnar.h"

struct hr_dataset_column {
    char *name;
    bool may_be_member;
    struct hr_schema tree; /* empty until some file has the column */
    const char *witness;   /* the name of the file that gave it its type */
    size_t file_count;     /* of those that store it */

    /* From finishing. */
    uint32_t key;   /* the partition that stands in where a file lacks it, or HR_NO_FIELD */
    uint32_t field; /* in the schemas */
};

/* Zeroed, it is empty. */
struct hr_columns {
    struct hr_array list; /* the result's, and after finishing those that only the filter needs */
    size_t result_count;
    struct hr_schema result;
    struct hr_schema all; /* it starts as `result` does */

    /* Its own. */
    struct hr_array filtered;
    bool takes_all;
    size_t file_count;
    struct hr_text offer; /* the first file's names, for a message */
};

static inline struct hr_dataset_column *hr_column_at(const struct hr_columns *columns, size_t index)
{
    return (struct hr_dataset_column *)columns->list.items + index;
}

int hr_columns_begin(struct hr_columns *columns, const hr_columnar_options *options);

int hr_columns_unite(struct hr_columns *columns, const struct hr_dataset_file *file);

/*
 * Whether it was wrong to rule files out by their folders: the others lack a column that was asked
 * for, or the filter's keys turn out to be columns that files store.
 */
bool hr_columns_need_all_files(const struct hr_columns *columns,
                               const struct hr_partitions *partitions);

/* In place of uniting: takes the types from the `all` of other columns. */
int hr_columns_adopt(struct hr_columns *columns, const struct hr_schema *layout);

int hr_columns_finish(struct hr_columns *columns, const struct hr_partitions *partitions);

/* NULL if there is none. */
const struct hr_dataset_column *hr_columns_find(const struct hr_columns *columns, const char *name);

/* Sets the file's `sources`. One is HR_NO_FIELD where the file stores no values. */
int hr_columns_match(const struct hr_columns *columns, struct hr_dataset_file *file);

void hr_columns_free(struct hr_columns *columns);

#endif
