#include "csv/faults.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "csv/encoding.h"
#include "csv/excerpt.h"
#include "csv/type.h"

#define NO_QUOTING "if its quotes are plain text, set quote to none"

int hr_csv_fail_unfinished(uint64_t line, enum hr_csv_state state, bool blames_file_end)
{
    if (state == HR_IN_QUOTES && blames_file_end) {
        return hr_fail_format(
            "the row on line %" PRIu64 " has a quote that is never closed; " NO_QUOTING, line);
    }
    return hr_fail_format("the row on line %" PRIu64 " is longer than the limit of %d MiB%s", line,
                          HR_CSV_MAX_ROW_BYTES >> 20,
                          state == HR_IN_QUOTES ? ", perhaps because a quote is never closed" : "");
}

static const char *remedy_for_row(const struct hr_csv_rules *rules, uint32_t field_count,
                                  struct hr_cursor text)
{
    if (hr_peek(text) == '#') {
        return "if it is a comment, set comment to #";
    }
    if (field_count < rules->width) {
        return "set pad_short_rows to fill such rows with nulls, or delimiter if that is wrong";
    }
    if (field_count <= rules->width + rules->spare_fields) {
        return "if the delimiter at the end of the first rows starts a column, turn "
               "trailing_separator off";
    }
    if (field_count == rules->width + 1 && text.end[-1] == rules->delimiter) {
        return "if its last delimiter starts no column, set trailing_separator";
    }
    if (rules->width == 1 && field_count == 2 && rules->delimiter == ',') {
        return "set decimal for decimal commas, or skip_rows for lines above the table";
    }
    return "quote a value that has the delimiter in it, or set delimiter, or skip_rows for lines "
           "above the table, with names if the header lacks some";
}

int hr_csv_fail_row(uint64_t line, const struct hr_csv_rules *rules, uint32_t field_count,
                    struct hr_cursor text)
{
    return hr_fail_format("line %" PRIu64 " has %" PRIu32 " field%s where the table has %" PRIu32
                          ": %s; %s",
                          line, field_count, field_count == 1 ? "" : "s", rules->width,
                          hr_excerpt(text).text, remedy_for_row(rules, field_count, text));
}

static int fail_field(uint64_t line, uint32_t position, const char *name, struct hr_csv_field field,
                      const char *fault)
{
    return hr_fail_format("line %" PRIu64 ", column %" PRIu32 "%s%s%s: %s %s", line, position + 1,
                          name != NULL ? " (" : "", name != NULL ? hr_excerpt_of(name).text : "",
                          name != NULL ? ")" : "", hr_excerpt(field.text).text, fault);
}

int hr_csv_fail_string(uint64_t line, uint32_t position, const char *name,
                       struct hr_csv_field field)
{
    return fail_field(line, position, name, field,
                      hr_count_high_bytes(field.text).invalid > 0
                          ? "is not UTF-8; set encoding to the file's, such as windows-1252"
                          : "goes on after its closing quote; double a quote that is inside "
                            "quotes, or, " NO_QUOTING);
}

int hr_csv_fail_value(uint64_t line, uint32_t position, const char *name, struct hr_csv_field field,
                      struct hr_csv_type type)
{
    const char *options = "null_values";
    if (hr_is_number_kind(type.kind)) {
        options = "null_values, decimal or thousands";
    } else if (hr_is_time_kind(type.kind)) {
        options = "null_values or day_first";
    }
    char fault[200];
    snprintf(fault, sizeof fault, "does not fit %s%s; give another in dtypes, or set %s",
             hr_csv_type_name(type).text,
             type.is_guess ? ", the type that was guessed from the first rows" : "", options);
    return fail_field(line, position, name, field, fault);
}
