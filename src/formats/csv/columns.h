/* The columns of all of a table's files, by name, and those that the options pick. */
#ifndef HR_FORMATS_CSV_COLUMNS_H
#define HR_FORMATS_CSV_COLUMNS_H

#include "base/array.h"
#include "formats/csv/excerpt.h"
#include "formats/csv/parse/traits.h"
#include "headrace/csv.h"

#define HR_CSV_NO_POSITION UINT32_MAX

struct hr_csv_column_state {
    char *name;
    struct hr_csv_traits traits;
    struct hr_excerpt stranger; /* the value that has made it text */
    int64_t typed_lead;         /* the values seen that are no mere text, less those that are */
    size_t file_count;          /* of those that have it */
    uint32_t position;          /* in the file that is being read */

    /* For one that is wanted. */
    bool is_wanted;
    bool is_guessed; /* by this call */
    bool may_widen;
    bool is_shared;    /* other processes read other rows of it, and must read them alike */
    bool is_unsettled; /* a value that fits may still change its reading */
    struct hr_type type;
    struct hr_notation notation;
    const hr_csv_column *typing; /* only while the options are being applied */
};

/* Zero at first. */
struct hr_csv_columns {
    void *tree;          /* and no hash table, since a file could choose names that all collide */
    struct hr_array all; /* pointers, in the order in which the files bring them */
    struct hr_array wanted; /* the same, in the table's order */
};

static inline struct hr_csv_column_state *hr_csv_column_at(const struct hr_array *list,
                                                           size_t index)
{
    return ((struct hr_csv_column_state **)list->items)[index];
}

/* NULL if there is none. */
struct hr_csv_column_state *hr_csv_columns_find(const struct hr_csv_columns *columns,
                                                const char *name);

/* Gives the column of that name, which is added if it is new. */
int hr_csv_columns_enter(struct hr_csv_columns *columns, const char *name,
                         struct hr_csv_column_state **column);

/* Lists the wanted ones, with any types that are given. */
int hr_csv_columns_pick(struct hr_csv_columns *columns, const hr_csv_options *options);

struct hr_csv_reading_text {
    char text[64];
};

/* A type for hr_csv_columns_pick that also carries the notation. */
struct hr_csv_reading_text hr_csv_column_reading(const struct hr_csv_column_state *column);

void hr_csv_columns_free(struct hr_csv_columns *columns);

#endif
