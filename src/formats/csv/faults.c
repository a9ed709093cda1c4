#include "formats/csv/faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/csv/excerpt.h"
#include "table/type.h"

#define NO_QUOTING "if its quotes are plain text, set quote to none"
#define NOT_UTF8 "is not UTF-8; set encoding to the file's, such as windows-1252 or shift_jis"

static bool is_utf8(struct hr_cursor text)
{
    for (size_t step = 1; text.at < text.end; text.at += step) {
        step = *text.at < 0x80 ? 1 : hr_utf8_sequence(text.at, (uint64_t)(text.end - text.at));
        if (step == 0) {
            return false;
        }
    }
    return true;
}

int hr_csv_fail_unfinished(uint64_t line, enum hr_csv_state state, bool blames_file_end)
{
    if (state == HR_IN_FIELD && blames_file_end) {
        return hr_fail_format("the row on line %" PRIu64 " ends in an escape with nothing after it",
                              line);
    }
    if (blames_file_end) {
        return hr_fail_format(
            "the row on line %" PRIu64 " has a quote that is never closed; " NO_QUOTING, line);
    }
    return hr_fail_format("the row on line %" PRIu64 " is longer than the limit of %d MiB%s", line,
                          HR_CSV_MAX_ROW_BYTES >> 20,
                          state == HR_IN_QUOTES ? ", perhaps because a quote is never closed" : "");
}

int hr_csv_fail_footer(void)
{
    return hr_fail_format("the lines for skip_footer are longer than the limit of %d MiB",
                          HR_CSV_MAX_ROW_BYTES >> 20);
}

static const char *remedy_for_row(const struct hr_csv_rules *rules, uint32_t field_count,
                                  struct hr_cursor text)
{
    if (!is_utf8(text)) {
        return "it " NOT_UTF8;
    }
    if (rules->escape == 0 &&
        memmem(text.at, (size_t)(text.end - text.at), (uint8_t[]){'\\', rules->quote}, 2) != NULL) {
        return "if a backslash comes before a quote that is plain text, set escape";
    }
    if (hr_peek(text) == '#') {
        return "if it is a comment, set comment to #";
    }
    if (field_count < rules->dialect.width) {
        return "set pad_short_rows to fill such rows with nulls, skip_footer for lines below the "
               "table, or delimiter if that is wrong";
    }
    if (field_count <= rules->dialect.width + rules->dialect.spare_fields) {
        return "if the delimiter at the end of the first rows starts a column, turn "
               "trailing_separator off";
    }
    if (field_count == rules->dialect.width + 1 && text.end[-1] == rules->dialect.delimiter) {
        return "if its last delimiter starts no column, set trailing_separator";
    }
    if (rules->dialect.width == 1 && field_count == 2 && rules->dialect.delimiter == ',') {
        return "set decimal or thousands for commas in numbers, another delimiter for commas in "
               "text, or skip_rows for lines above the table";
    }
    return "quote a value that has the delimiter in it, or set quote, delimiter, or skip_rows for "
           "lines "
           "above the table, with names if the header lacks some";
}

int hr_csv_fail_row(uint64_t line, const struct hr_csv_rules *rules, uint32_t field_count,
                    struct hr_cursor text)
{
    return hr_fail_format("line %" PRIu64 " has %" PRIu32 " field%s where the table has %" PRIu32
                          ": %s; %s",
                          line, field_count, field_count == 1 ? "" : "s", rules->dialect.width,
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
                      !is_utf8(field.text) ? NOT_UTF8
                                           : "has several lines, and goes on after its closing "
                                             "quote; double a quote that is inside "
                                             "quotes, set escape, or, " NO_QUOTING);
}

int hr_csv_fail_value(uint64_t line, uint32_t position, const char *name, struct hr_csv_field field,
                      struct hr_type type, bool is_guess)
{
    if (!is_utf8(field.text)) {
        return fail_field(line, position, name, field, NOT_UTF8);
    }
    const char *options = "null_values";
    if (hr_is_number_kind(type.kind)) {
        options = "null_values, decimal or thousands";
    } else if (hr_is_time_kind(type.kind)) {
        options = "null_values or day_first";
    }
    char fault[200];
    snprintf(fault, sizeof fault, "does not fit %s%s; give another in dtypes, or set %s",
             hr_type_name(type).text,
             is_guess ? ", the type that was guessed from the first rows" : "", options);
    return fail_field(line, position, name, field, fault);
}
