/* Names the columns, and finds those that the options pick. */
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "csv/excerpt.h"
#include "csv/faults.h"
#include "csv/parse/characters.h"
#include "csv/rules.h"
#include "csv/survey.h"
#include "csv/type.h"

/* A tree of these, since a file could choose names that all fall into one bucket of a hash table.
 */
struct listing {
    const char *name;
    uint32_t position;
    uint32_t last_suffix;
    bool is_picked;
    const hr_csv_column *typing;
};

struct directory {
    void *tree;
    struct listing *entries; /* by position */
};

static int compare_entries(const void *one, const void *other)
{
    return strcmp(((const struct listing *)one)->name, ((const struct listing *)other)->name);
}

static struct listing *find(const struct directory *directory, const char *name)
{
    struct listing **found =
        tfind(&(struct listing){.name = name}, &directory->tree, compare_entries);
    return found != NULL ? *found : NULL;
}

static int enter(struct directory *directory, const struct hr_csv_layout *layout, uint32_t position)
{
    struct listing *entry = &directory->entries[position];
    *entry = (struct listing){.name = layout->names[position], .position = position};
    return tsearch(entry, &directory->tree, compare_entries) != NULL ? 0 : hr_fail_no_memory();
}

static int read_name(const struct hr_csv_grid *grid, uint32_t row, uint32_t position, char **name)
{
    struct hr_csv_field field = hr_csv_field_at(grid, row, position);
    field.text = field.quoting == HR_UNQUOTED ? hr_trim(field.text) : field.text;
    uint64_t length;
    if (memchr(field.text.at, '\0', (size_t)(field.text.end - field.text.at)) != NULL) {
        return hr_fail_format("line %" PRIu64 " has a zero byte, so it is no text, or needs "
                              "encoding to be set",
                              hr_csv_line_of_row(grid, row));
    }
    if (!hr_measure_string(field, grid->rules->quote, false, &length)) {
        return hr_csv_fail_string(hr_csv_line_of_row(grid, row), position, NULL, field);
    }
    *name = calloc(1, length + 1);
    if (*name == NULL) {
        return hr_fail_no_memory();
    }
    hr_copy_string(field, grid->rules->quote, length, (uint8_t *)*name);
    return 0;
}

static int first_name(const struct hr_csv_survey *survey, uint32_t header, uint32_t position,
                      char **name)
{
    if (survey->options->names != NULL) {
        *name = strdup(survey->options->names[position]);
        return *name != NULL ? 0 : hr_fail_no_memory();
    }
    int rc = header != HR_CSV_NO_ROW ? read_name(&survey->sample->grid, header, position, name) : 0;
    if (rc == 0 && (*name == NULL || **name == '\0')) {
        free(*name);
        if (asprintf(name, "f%" PRIu32, position) < 0) {
            *name = NULL;
            return hr_fail_no_memory();
        }
    }
    return rc;
}

/* The second a becomes a_1, unless some column has that name. */
static int rename_repeat(struct directory *directory, struct hr_csv_layout *layout,
                         struct listing *original, uint32_t position)
{
    do {
        char *name;
        if (asprintf(&name, "%s_%" PRIu32, original->name, ++original->last_suffix) < 0) {
            return hr_fail_no_memory();
        }
        free(layout->names[position]);
        layout->names[position] = name;
    } while (find(directory, layout->names[position]) != NULL);
    hr_csv_remark(&layout->notes, "Column %" PRIu32 " repeats a name, and is called %s.",
                  position + 1, hr_excerpt_of(layout->names[position]).text);
    return enter(directory, layout, position);
}

static int name_columns(const struct hr_csv_survey *survey, uint32_t header,
                        struct directory *directory)
{
    struct hr_csv_layout *layout = survey->layout;
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < layout->name_count; i++) {
        rc = first_name(survey, header, i, &layout->names[i]);
        rc = rc < 0 ? rc : enter(directory, layout, i);
    }
    for (uint32_t i = 0; rc == 0 && i < layout->name_count; i++) {
        struct listing *original = find(directory, layout->names[i]);
        if (original != NULL && original->position != i) {
            rc = rename_repeat(directory, layout, original, i);
        }
    }
    return rc;
}

static int resolve(const struct directory *directory, const struct hr_csv_layout *layout,
                   const hr_csv_column *column, struct listing **entry)
{
    if (column->name == NULL && column->position >= layout->name_count) {
        return hr_fail_argument("it has %zu columns, so none at position %zu", layout->name_count,
                                column->position);
    }
    *entry = column->name != NULL ? find(directory, column->name)
                                  : &directory->entries[column->position];
    if (*entry != NULL) {
        return 0;
    }
    char known[3 * sizeof(struct hr_excerpt) + 16] = "";
    for (size_t i = 0; i < 4 && i < layout->name_count; i++) {
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i > 0 ? ", " : "",
                 i < 3 ? hr_excerpt_of(layout->names[i]).text : "...");
    }
    return hr_fail_argument("it has no column %s; it has %s", hr_excerpt_of(column->name).text,
                            known);
}

static int want(const struct hr_csv_survey *survey, struct listing *entry,
                const hr_csv_column *pick, struct hr_csv_wanted *wanted)
{
    if (entry->is_picked) {
        return hr_fail_argument("column %s is asked for twice", hr_excerpt_of(entry->name).text);
    }
    entry->is_picked = true;
    const hr_csv_column *typing = pick != NULL && pick->type != NULL ? pick : entry->typing;
    const char *type = typing != NULL ? typing->type : survey->options->default_type;
    *wanted = (struct hr_csv_wanted){entry->position, HR_LOWEST_TYPE, .may_widen = type == NULL};
    int rc = type != NULL ? hr_csv_type_parse(type, &wanted->type) : 0;
    wanted->type.is_guess = type == NULL || (typing != NULL && typing->is_guess);
    return rc;
}

static int pick_columns(const struct hr_csv_survey *survey, const struct directory *directory)
{
    const hr_csv_options *options = survey->options;
    struct hr_csv_layout *layout = survey->layout;
    struct listing *entry;
    for (size_t i = 0; i < options->type_count; i++) {
        int rc = resolve(directory, layout, &options->types[i], &entry);
        if (rc != 0) {
            return rc;
        }
        entry->typing = options->types[i].type != NULL ? &options->types[i] : NULL;
    }
    layout->column_count = options->columns != NULL ? options->column_count : layout->name_count;
    layout->columns = calloc(layout->column_count + 1, sizeof *layout->columns);
    int rc = layout->columns != NULL ? 0 : hr_fail_no_memory();
    for (size_t i = 0; rc == 0 && i < layout->column_count; i++) {
        const hr_csv_column *pick = options->columns != NULL ? &options->columns[i] : NULL;
        rc = resolve(directory, layout, pick != NULL ? pick : &(hr_csv_column){.position = i},
                     &entry);
        if (rc == 0) {
            rc = want(survey, entry, pick, &layout->columns[i]);
        }
    }
    return rc;
}

static void keep(void *entry)
{
    (void)entry;
}

int hr_csv_survey_names(struct hr_csv_survey *survey, uint32_t header)
{
    struct hr_csv_layout *layout = survey->layout;
    struct hr_csv_rules *rules = &layout->rules;
    size_t given = survey->options->name_count;
    if (rules->pads_short_rows && given > rules->width) {
        rules->width = (uint32_t)given;
        hr_csv_rules_set_moves(rules);
    }
    if (survey->options->names != NULL && given != rules->width) {
        return hr_fail_argument("it has %" PRIu32 " columns, and names has %zu", rules->width,
                                given);
    }
    layout->names = (char **)calloc(rules->width, sizeof *layout->names);
    struct directory directory = {.entries = calloc(rules->width, sizeof *directory.entries)};
    int rc = layout->names != NULL && directory.entries != NULL ? 0 : hr_fail_no_memory();
    if (rc == 0) {
        layout->name_count = rules->width;
        rc = name_columns(survey, header, &directory);
    }
    if (rc == 0) {
        rc = pick_columns(survey, &directory);
    }
    tdestroy(directory.tree, keep);
    free(directory.entries);
    return rc;
}
