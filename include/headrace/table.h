/*
 * Columns in Arrow's layout, on the host or a GPU. A table never changes, and its data is visible
 * to every stream. All of these calls are thread-safe.
 */
#ifndef HEADRACE_TABLE_H
#define HEADRACE_TABLE_H

#include "arrow.h"
#include "memory.h"

typedef struct hr_table hr_table;

typedef enum hr_column_kind {
    HR_COLUMN_NULL = 0, /* no buffers: every value is missing */
    HR_COLUMN_BOOL = 1, /* a bit each, as in `validity` */
    HR_COLUMN_INT = 2,
    HR_COLUMN_UINT = 3,
    HR_COLUMN_FLOAT = 4,         /* a missing one is NaN; in other kinds it is 0 */
    HR_COLUMN_DECIMAL = 5,       /* an integer of 16 or 32 bytes, over 10^scale */
    HR_COLUMN_DATE = 6,          /* days since 1970 */
    HR_COLUMN_TIMESTAMP = 7,     /* seconds since 1970 times 10^scale, on a clock with no zone */
    HR_COLUMN_TIMESTAMP_UTC = 8, /* the same in UTC */
    HR_COLUMN_STRING = 9,        /* offsets into `text`, one more than there are rows */
    HR_COLUMN_BINARY = 10,       /* the same, for any bytes */
    HR_COLUMN_FIXED_BINARY = 11, /* `width` bytes each */
    HR_COLUMN_TIME = 12,         /* seconds since midnight times 10^scale */
    HR_COLUMN_DURATION = 13,     /* seconds times 10^scale */
    HR_COLUMN_LIST = 14,         /* offsets into its one child, one more than there are rows */
    HR_COLUMN_MAP = 15,          /* a list whose child is a struct of a key and a value */
    HR_COLUMN_STRUCT = 16,       /* no values; each child has as many rows as it has */
    HR_COLUMN_UNION = 17,        /* the same, but a byte for each row says which child counts */
} hr_column_kind;

/* The table owns it, so later versions may add members. Its buffers are on the table's device. */
typedef struct hr_column {
    const char *name; /* UTF-8, and unique in the table */
    const char *type; /* Arrow's name, such as "int64" or "timestamp[us]" */
    hr_column_kind kind;
    unsigned width; /* the bytes in one of `values` */
    unsigned scale;
    uint64_t null_count;
    const void *validity; /* a bit each, lowest first, set if there is a value; NULL if all are */
    const void *values;
    const char *text; /* UTF-8 */
    uint64_t text_size;
    uint64_t length; /* its rows: the table's, unless it lies within a list */
    size_t child_count;
    const struct hr_column *const *children;
} hr_column;

/* Another reference, which needs an hr_table_free of its own. Cannot fail. */
HR_API hr_table *hr_table_retain(hr_table *table);

/* Gives up a reference, or ignores NULL. For the last, CUDA may wait for the GPU's queued work. */
HR_API void hr_table_free(hr_table *table);

/* The next six cannot fail. What they return is the table's. */

HR_API int hr_table_device(const hr_table *table);
HR_API uint64_t hr_table_row_count(const hr_table *table);
HR_API size_t hr_table_column_count(const hr_table *table);

/* NULL past the last. */
HR_API const hr_column *hr_table_column(const hr_table *table, size_t index);

/* What was assumed about its file: sentences, each ending in a line feed. */
HR_API const char *hr_table_notes(const hr_table *table);

/* Likewise, what its user may not expect, such as numbers that were left as text. */
HR_API const char *hr_table_warnings(const hr_table *table);

/*
 * A copy in host memory, or another reference if it is there already. The caller frees it.
 * Errors: -ENOMEM, and those of hr_copy.
 */
HR_API int hr_table_to_host(hr_table *table, hr_table **copy);

#define HR_ALL_COLUMNS SIZE_MAX

/*
 * Shares one column, or HR_ALL_COLUMNS as a struct array, without a copy. Either result may be
 * NULL. The caller releases each as Arrow says, before or after it frees the table.
 * Errors: -EINVAL for a bad index, -ENOMEM.
 */
HR_API int hr_table_export(hr_table *table, size_t column, struct ArrowSchema *schema,
                           struct ArrowDeviceArray *array);

/* The same as a stream of one batch. Errors: -EINVAL unless it is on the host, -ENOMEM. */
HR_API int hr_table_export_stream(hr_table *table, struct ArrowArrayStream *stream);

/* Tables with the same columns, one after another. The caller starts it with HR_BATCHES_INIT. */
typedef struct hr_batches {
    size_t size;      /* sizeof(hr_batches) */
    hr_table *schema; /* any table with those columns */
    /*
     * Hands over the next table, or returns HR_END. After a failure it returns a negative errno,
     * and points `*message` at text that lasts until the thread calls the library again.
     */
    int (*next)(void *user_data, hr_table **table, const char **message);
    void (*release)(void *user_data); /* may be NULL */
    void *user_data;
    int64_t device; /* where the tables are */
} hr_batches;

#define HR_BATCHES_INIT {sizeof(hr_batches), NULL, NULL, NULL, NULL, HR_DEVICE_HOST}

/*
 * Makes them an Arrow stream: `stream`, for which tables on a GPU are copied to the host, or else
 * `device_stream`. The other is NULL. Its consumer's threads call `next`, one at a time, and its
 * release calls `release`. A failure of `next` is final.
 * Errors: -EINVAL, -ENOMEM. Then `release` is not called.
 */
HR_API int hr_batches_export(const hr_batches *batches, struct ArrowArrayStream *stream,
                             struct ArrowDeviceArrayStream *device_stream);

#endif
