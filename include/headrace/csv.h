/*
 * Reads delimited text into columns: with kernels on a GPU, and with the same parsers on threads
 * for the host. A fault in the file has the kind HR_ERROR_FORMAT, and names its line.
 */
#ifndef HEADRACE_CSV_H
#define HEADRACE_CSV_H

#include "input.h"
#include "table.h"

#define HR_CSV_MAX_COLUMNS 1000000
#define HR_CSV_MAX_ROW_BYTES (64 << 20)
#define HR_CSV_MAX_BATCH_BYTES (1 << 30)

/* Leaves an option to be found from the start of the file. */
#define HR_CSV_GUESS (-1)

/* As the position beside a name in `columns`: if no file has it, it is all nulls. */
#define HR_CSV_ABSENT (SIZE_MAX / 2)

/* Picks a column: by its name, or by its position from 0 if that is NULL. */
typedef struct hr_csv_column {
    const char *name;
    size_t position;
    const char *type; /* Arrow's name, one from hr_csv_reading, or NULL */
    /*
     * The type is a guess, as from another file. So it refuses what a guessed one would, such as
     * 007 for an integer, but does not widen.
     */
    bool is_guess;
} hr_csv_column;

/* A row with too few fields is an error, unless this fills it with nulls. */
#define HR_CSV_PAD_SHORT_ROWS 0x1U
/* For hr_read_csv: keep the first types, as a scan does. */
#define HR_CSV_FIXED_TYPES 0x2U
/* `nrows` is a limit even if it is 0. */
#define HR_CSV_LIMIT_ROWS 0x4U
/* No warning where lines inside quotes look like rows. */
#define HR_CSV_TRUST_QUOTES 0x8U

/* For `thousands`: not even 1,234,567 is a number. */
#define HR_CSV_NO_THOUSANDS (-2)

/* The caller owns it and all that it points to, and starts it with HR_CSV_OPTIONS_INIT. */
typedef struct hr_csv_options {
    size_t size; /* sizeof(hr_csv_options) */

    /* ASCII characters. 0 is none, for the quote and the comment. */
    int delimiter;
    int quote;   /* never guessed */
    int comment; /* starts a line that is skipped */
    int decimal;
    int thousands; /* 0 takes a comma or a point where a column shows that it can only be that */

    /* 1, 0 or HR_CSV_GUESS. */
    int header;
    int trailing_separator; /* rows may end in a delimiter that starts no column */
    int skip_spaces;        /* those at the start of a field are not part of it */
    int keep_blank_lines;   /* as nulls, in a file of one column; the guess is no, with a warning */
    int day_first;          /* in dates such as 01/02/2024 */

    int64_t skip_rows; /* lines above the header; HR_CSV_GUESS skips titles */
    const char
        *encoding; /* as iconv names it, for a file with no byte-order mark; NULL for UTF-8 */
    uint64_t flags;

    const char *const *names; /* for all of the file's columns, in place of the header's */
    size_t name_count;
    const hr_csv_column *columns; /* those to read, in this order; NULL for all */
    size_t column_count;
    const hr_csv_column *types; /* types for columns, whether or not they are read */
    size_t type_count;
    const char *default_type; /* for the others; NULL to guess each */
    /* In place of NA, NULL and so on. These count in string columns too, unless they are quoted. */
    const char *const *null_values;
    size_t null_value_count;

    uint64_t sample_bytes; /* how much the guesses look at; 0 for 256 KiB */
    uint64_t batch_bytes;  /* how much text is parsed at a time; 0 to suit the device */

    /* The part of one plain UTF-8 file to read. Each end is one of the file's, or is from
     * hr_csv_probe. */
    uint64_t start;
    uint64_t end;

    uint64_t nrows;       /* the most rows to read from all inputs; 0 for no limit */
    uint32_t skip_footer; /* lines at the end of each input */
    int escape;           /* takes the special meaning from the next character; 0 for none */
} hr_csv_options;

/* clang-format off */
#define HR_CSV_OPTIONS_INIT {sizeof(hr_csv_options), HR_CSV_GUESS, '"', HR_CSV_GUESS, HR_CSV_GUESS, \
    0, HR_CSV_GUESS, HR_CSV_GUESS, HR_CSV_GUESS, HR_CSV_GUESS, HR_CSV_GUESS, HR_CSV_GUESS, NULL, 0, \
    NULL, 0, NULL, 0, NULL, 0, NULL, NULL, 0, 0, 0, 0, HR_TO_THE_END, 0, 0, 0}
/* clang-format on */

/*
 * Reads the file into one table on `device`, a GPU or HR_DEVICE_HOST, and waits. It may be
 * compressed with gzip, Zstd, bzip2 or LZ4. A value that does not fit a guessed type widens its
 * column, which may take a second reading; the report counts both. `csv`, `options` and `report`
 * may be NULL. The caller frees the table. Thread-safe. Errors: -EINVAL for a bad option, the kind
 * HR_ERROR_FORMAT, and those of hr_buffer_alloc and hr_read.
 */
HR_API int hr_read_csv(hr_file *file, int device, const hr_csv_options *csv,
                       const hr_options *options, hr_table **table, hr_report *report);

/*
 * The same for the rows of all inputs in order, with their columns matched by name. A pipe's bytes
 * are kept in memory while a type may widen. Errors: also those of hr_open, and -ENOENT for a
 * pattern or a folder with no files.
 */
HR_API int hr_read_csv_inputs(const hr_input *inputs, size_t count, int device,
                              const hr_csv_options *csv, const hr_options *options,
                              hr_table **table, hr_report *report);

typedef struct hr_csv_scan hr_csv_scan;

/*
 * Settles the dialect and the types, to read the file in batches in bounded memory. It holds a
 * reference to the file and a copy of the options' override, and nothing of `csv`. The caller ends
 * it with hr_csv_close. Thread-safe. Errors: those of hr_read_csv.
 */
HR_API int hr_csv_open(hr_file *file, int device, const hr_csv_options *csv,
                       const hr_options *options, hr_csv_scan **scan);

/* The same for inputs, as in hr_read_csv_inputs. The types suit the start of each. */
HR_API int hr_csv_open_inputs(const hr_input *inputs, size_t count, int device,
                              const hr_csv_options *csv, const hr_options *options,
                              hr_csv_scan **scan);

/* Where its batches are. Thread-safe; cannot fail. */
HR_API int hr_csv_device(const hr_csv_scan *scan);

/* A table with its columns and no rows, on the host. The scan owns it. Thread-safe; cannot fail. */
HR_API hr_table *hr_csv_schema(const hr_csv_scan *scan);

/*
 * Waits for the next batch, which has at least one row and which the caller frees. Returns HR_END
 * after the last. Its warnings are those that its rows have given rise to. Of `options` only
 * on_progress counts. One thread at a time. Errors: those of hr_read_csv, also for a value that
 * does not fit its column. Any is final.
 */
HR_API int hr_csv_next(hr_csv_scan *scan, const hr_options *options, hr_table **table,
                       hr_report *report);

/*
 * Makes the rest of the scan an Arrow stream, as hr_batches_export does. Warnings after the
 * schema's are lost. The stream takes the scan over, unless this fails. Errors: -EINVAL, -ENOMEM.
 */
HR_API int hr_csv_export_stream(hr_csv_scan *scan, struct ArrowArrayStream *stream,
                                struct ArrowDeviceArrayStream *device_stream);

/* One of a scan's files. The scan owns it, so later versions may add members. */
typedef struct hr_csv_file {
    const char *path;       /* NULL for an input that has none, or is a pipe */
    uint64_t size;          /* of the text that can be cut; 0 if it must be read whole */
    const bool *has_column; /* for each of the schema's */
    bool has_header;
} hr_csv_file;

/* The files that have rows or a header, in order. NULL past the last. Thread-safe. */
HR_API const hr_csv_file *hr_csv_file_at(const hr_csv_scan *scan, size_t index);

/*
 * A column's type with the spelling of its values, as the `type` with which another process of this
 * version reads it alike. The scan owns it. NULL past the last. Thread-safe.
 */
HR_API const char *hr_csv_reading(const hr_csv_scan *scan, size_t column);

/* Where a stretch of the file can be cut, if it starts outside quotes [0] or inside them [1]. */
typedef struct hr_csv_cuts {
    uint64_t last[2];       /* the offset of its last place between rows, or 0 if there is none */
    bool ends_in_quotes[2]; /* which of the two holds for the stretch after it */
} hr_csv_cuts;

/*
 * Looks at the lines that start from `start` up to `end`, so that many processes can find where to
 * cut one file. The stretch from 0 starts outside quotes. Only a scan of one plain UTF-8 file has
 * cuts. It does not move the scan. One thread at a time. Errors: those of hr_read_csv.
 */
HR_API int hr_csv_probe(hr_csv_scan *scan, uint64_t start, uint64_t end, const hr_options *options,
                        hr_csv_cuts *cuts);

/* Stops reading, or ignores NULL. Tables that the caller holds stay valid. Call it once. */
HR_API void hr_csv_close(hr_csv_scan *scan);

#endif
