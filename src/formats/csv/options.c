#include "formats/csv/options.h"

#include <ctype.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/sized.h"
#include "base/text.h"

#define MAX_SAMPLE_BYTES (256 * HR_MIB)

static int check_marks(const hr_csv_options *options)
{
    enum {
        IN_ROWS,
        IN_NUMBERS /* these may equal the delimiter, since a number can be quoted */
    };
    const struct {
        const char *name;
        int value;
        bool may_be_guessed;
        bool may_be_none;
        int place;
        const char *forbidden;
    } marks[] = {{"delimiter", options->delimiter, true, false, IN_ROWS, ""},
                 {"quote", options->quote, false, true, IN_ROWS, " \t+-.,"},
                 {"comment", options->comment, true, true, IN_ROWS, " \t"},
                 {"escape", options->escape != options->quote ? options->escape : 0, false, true,
                  IN_ROWS, " \t+-.,"},
                 {"decimal", options->decimal, true, false, IN_NUMBERS, " \t+-"},
                 {"thousands", options->thousands != HR_CSV_NO_THOUSANDS ? options->thousands : 0,
                  false, true, IN_NUMBERS, "+-"}};
    for (size_t i = 0; i < HR_COUNT_OF(marks); i++) {
        int value = marks[i].value;
        if ((value == HR_CSV_GUESS && marks[i].may_be_guessed) ||
            (value == 0 && marks[i].may_be_none)) {
            continue;
        }
        if (value <= 0 || value >= 0x80 || isalnum(value) || value == '\n' || value == '\r' ||
            strchr(marks[i].forbidden, value) != NULL) {
            return hr_fail_argument("%s must be an ASCII mark that has no other meaning there",
                                    marks[i].name);
        }
        for (size_t other = 0; other < i; other++) {
            bool could_meet =
                marks[other].place == marks[i].place || marks[other].value == options->quote;
            if (marks[other].value == value && could_meet) {
                return hr_fail_argument("%s and %s must differ", marks[other].name, marks[i].name);
            }
        }
    }
    return 0;
}

static int check_lists(const hr_csv_options *options)
{
    if ((options->names == NULL) != (options->name_count == 0) ||
        options->name_count > HR_CSV_MAX_COLUMNS) {
        return hr_fail_argument("names must have from 1 to %d items", HR_CSV_MAX_COLUMNS);
    }
    for (size_t i = 0; options->names != NULL && i < options->name_count; i++) {
        if (options->names[i] == NULL || !hr_utf8_is_valid(options->names[i], false)) {
            return hr_fail_argument("name %zu is not UTF-8", i + 1);
        }
    }
    if ((options->columns == NULL && options->column_count > 0) ||
        (options->types == NULL && options->type_count > 0) ||
        (options->null_values == NULL && options->null_value_count > 0)) {
        return hr_fail_argument("a list in the CSV options is NULL, but has a count");
    }
    return 0;
}

static int check_numbers(const hr_csv_options *options)
{
    const int choices[] = {options->header, options->trailing_separator, options->skip_spaces,
                           options->keep_blank_lines, options->day_first};
    for (size_t i = 0; i < HR_COUNT_OF(choices); i++) {
        if (choices[i] < HR_CSV_GUESS || choices[i] > 1) {
            return hr_fail_argument("a choice in the CSV options is not 1, 0 or HR_CSV_GUESS");
        }
    }
    if (options->skip_rows < HR_CSV_GUESS) {
        return hr_fail_argument("skip_rows cannot be negative");
    }
    const uint64_t known =
        HR_CSV_PAD_SHORT_ROWS | HR_CSV_FIXED_TYPES | HR_CSV_LIMIT_ROWS | HR_CSV_TRUST_QUOTES;
    if ((options->flags & ~known) != 0) {
        return hr_fail_argument("the CSV options have a flag that this version does not know");
    }
    if (options->batch_bytes > HR_CSV_MAX_BATCH_BYTES || options->sample_bytes > MAX_SAMPLE_BYTES) {
        return hr_fail_argument("batch_bytes may be at most 1 GiB, and sample_bytes 256 MiB");
    }
    return options->start <= options->end ? 0 : hr_fail_argument("the start is after the end");
}

int hr_csv_options_copy(const hr_csv_options *given, hr_csv_options *options)
{
    *options = (hr_csv_options)HR_CSV_OPTIONS_INIT;
    int rc = given != NULL ? hr_sized_read(&hr_sized_csv_options, given, options) : 0;
    if (rc == 0) {
        rc = check_marks(options);
    }
    if (rc == 0) {
        rc = check_lists(options);
    }
    if (options->nrows == 0 && (options->flags & HR_CSV_LIMIT_ROWS) == 0) {
        options->nrows = UINT64_MAX;
    }
    return rc < 0 ? rc : check_numbers(options);
}
