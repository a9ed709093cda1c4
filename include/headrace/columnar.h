/* Reads Parquet and ORC into tables, on the host or a GPU. */
#ifndef HEADRACE_COLUMNAR_H
#define HEADRACE_COLUMNAR_H

#include "input.h"
#include "table.h"

typedef enum hr_literal_kind {
    HR_LITERAL_ANY = 0,      /* text, which is taken as the column's type demands */
    HR_LITERAL_NULL = 1,     /* it has no text */
    HR_LITERAL_BOOL = 2,     /* true or false */
    HR_LITERAL_NUMBER = 3,   /* such as -5, 0.25, 1e30, inf or nan, with any number of digits */
    HR_LITERAL_STRING = 4,   /* UTF-8 or any other bytes */
    HR_LITERAL_MOMENT = 5,   /* 2024-01-31, or 2024-01-31T12:30:00.5 with or without +01:00 */
    HR_LITERAL_TIME = 6,     /* 12:30:00.5 */
    HR_LITERAL_DURATION = 7, /* a number of seconds */
} hr_literal_kind;

/* A value that a column is compared with. It is text, so that no digit is lost. */
typedef struct hr_literal {
    hr_literal_kind kind;
    const char *text;
    size_t length; /* 0 if the text ends in a zero */
} hr_literal;

typedef enum hr_comparison {
    HR_EQUAL = 0,
    HR_NOT_EQUAL = 1,
    HR_LESS = 2,
    HR_LESS_OR_EQUAL = 3,
    HR_GREATER = 4,
    HR_GREATER_OR_EQUAL = 5,
    HR_IN = 6, /* this and the next take any number of values, and the others one */
    HR_NOT_IN = 7,
} hr_comparison;

/* It holds for the same rows as in pyarrow. */
typedef struct hr_condition {
    const char *column;
    hr_comparison comparison;
    unsigned alternative; /* a row is kept if it meets all the conditions of any alternative */
    const hr_literal *values;
    size_t value_count;
} hr_condition;

/* Row groups or stripes of one file, which any process can read by themselves. */
typedef struct hr_part {
    const char *path;    /* NULL for an input that has none */
    const char *folders; /* those of its path that give columns */
    uint64_t file_size;
    uint64_t first_group;
    uint64_t group_count;
} hr_part;

/* The caller owns it and all that it points to, and starts it with HR_COLUMNAR_OPTIONS_INIT. */
typedef struct hr_columnar_options {
    size_t size; /* sizeof(hr_columnar_options) */

    const char *const *columns; /* in the order wanted, or NULL for all */
    size_t column_count;
    const hr_condition *filters;
    size_t filter_count;

    uint64_t batch_bytes; /* about the size of a scan's tables, or 0 for the default */

    /*
     * "s", "ms", "us" or "ns", for Parquet's INT96 and ORC's timestamps. NULL is "ns", but a read
     * turns to "us" if a value lies outside the years 1677 to 2262.
     */
    const char *timestamp_unit;
    uint64_t flags;

    /* NULL, or from hr_scan_next_parts: one for each input, which stands for the part's path. */
    const hr_part *parts;
    /* NULL, or from hr_scan_layout. It gives the types of `columns` and of the filters' columns. */
    const void *layout;
    size_t layout_size;
} hr_columnar_options;

#define HR_COLUMNAR_OPTIONS_INIT                                                                   \
    {sizeof(hr_columnar_options), NULL, 0, NULL, 0, 0, NULL, 0, NULL, NULL, 0}

/* Folders with names such as year=2024 give no columns. */
#define HR_COLUMNAR_NO_PARTITIONS 1U
/* One path is a list of one. The folders of a list's files give columns, and a lone file's do not.
 */
#define HR_COLUMNAR_IS_LIST 2U

/*
 * Read all inputs into one table on `device`, which the caller frees. `columnar`, `options` and
 * `report` may be NULL. Thread-safe. Errors: those of hr_open and hr_read; -EBADMSG for a damaged
 * or encrypted file, and for files whose types disagree; -EINVAL for a column that no file has, or
 * a filter that does not suit its column; -ENOENT for a pattern or a folder with no files.
 */
HR_API int hr_read_parquet(const hr_input *inputs, size_t count, int device,
                           const hr_columnar_options *columnar, const hr_options *options,
                           hr_table **table, hr_report *report);
HR_API int hr_read_orc(const hr_input *inputs, size_t count, int device,
                       const hr_columnar_options *columnar, const hr_options *options,
                       hr_table **table, hr_report *report);

typedef struct hr_scan hr_scan;

/*
 * Read the footers, to read the rows in batches in bounded memory. The scan holds a copy of the
 * options' override, and nothing of `columnar`. The caller ends it with hr_scan_close. Thread-safe.
 * Errors: those of hr_read_parquet.
 */
HR_API int hr_scan_parquet(const hr_input *inputs, size_t count, int device,
                           const hr_columnar_options *columnar, const hr_options *options,
                           hr_scan **scan);
HR_API int hr_scan_orc(const hr_input *inputs, size_t count, int device,
                       const hr_columnar_options *columnar, const hr_options *options,
                       hr_scan **scan);

/* Where its batches are. Thread-safe; cannot fail. */
HR_API int hr_scan_device(const hr_scan *scan);

/* A table with its columns and no rows, on the host. The scan owns it. Thread-safe; cannot fail. */
HR_API hr_table *hr_scan_schema(const hr_scan *scan);

/*
 * Waits for the next batch, which has at least one row and which the caller frees. Returns HR_END
 * after the last. Of `options` only on_progress counts. One thread at a time. Errors: those of
 * hr_read_parquet. Any is final.
 */
HR_API int hr_scan_next(hr_scan *scan, const hr_options *options, hr_table **table,
                        hr_report *report);

/*
 * In place of hr_scan_next: tells which whole groups would make the next batch, and reads none of
 * their rows. The parts are the scan's until its next call. Returns HR_END after the last. One
 * thread at a time. Errors: those of hr_scan_next, and -EINVAL once that has been called.
 */
HR_API int hr_scan_next_parts(hr_scan *scan, const hr_options *options, const hr_part **parts,
                              size_t *count);

/*
 * The types of its columns, as bytes with which another process of this version reads its parts
 * alike. The scan owns them. Thread-safe; cannot fail.
 */
HR_API const void *hr_scan_layout(const hr_scan *scan, size_t *size);

/*
 * Makes the rest of the scan an Arrow stream, as hr_batches_export does. The stream takes the scan
 * over, unless this fails. Errors: -EINVAL, -ENOMEM.
 */
HR_API int hr_scan_export_stream(hr_scan *scan, struct ArrowArrayStream *stream,
                                 struct ArrowDeviceArrayStream *device_stream);

/* Frees it, or ignores NULL. Tables that the caller holds stay valid. Call it once. */
HR_API void hr_scan_close(hr_scan *scan);

#endif
