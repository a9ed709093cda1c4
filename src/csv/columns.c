/* Gives the columns their first types, from the sample. */
#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"
#include "csv/notation.h"
#include "csv/survey.h"

struct rows {
    const struct hr_csv_grid *grid;
    uint32_t first;
    uint32_t count;
    struct hr_csv_field *fields; /* room for a column */
};

static struct hr_csv_fields column_of(const struct rows *rows, uint32_t position)
{
    for (uint32_t i = 0; i < rows->count; i++) {
        rows->fields[i] = hr_csv_field_at(rows->grid, rows->first + i, position);
    }
    return (struct hr_csv_fields){rows->fields, rows->count};
}

/* Columns that are not wanted give evidence too, so that the choice of columns changes no value. */
static int settle_notation(struct hr_csv_layout *layout, const struct rows *rows)
{
    struct hr_csv_type *types = calloc(layout->name_count, sizeof *types);
    if (types == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < layout->name_count; i++) {
        types[i].kind = HR_COLUMN_STRING;
    }
    for (size_t i = 0; i < layout->column_count; i++) {
        types[layout->columns[i].position] = layout->columns[i].type;
    }
    struct hr_csv_evidence evidence = {0};
    for (uint32_t i = 0; i < layout->name_count; i++) {
        if (hr_csv_notation_is_open(layout, types[i])) {
            hr_csv_notation_weigh(layout, i, types[i], column_of(rows, i), &evidence);
        }
    }
    free(types);
    int rc = hr_csv_notation_settle(layout, &evidence);
    return rc < 0 ? rc : 0;
}

/* Whether most of a text column looks like something else, and not because it has codes. */
static bool is_surprising(const struct hr_csv_rules *rules, struct hr_csv_fields fields)
{
    size_t looks[HR_LOOKS_TEXT + 1] = {0};
    size_t count = hr_min(fields.count, HR_TELLING_ROWS);
    for (size_t i = 0; i < count; i++) {
        looks[hr_csv_look_of(rules, fields.items[i])]++;
    }
    size_t most =
        hr_max(looks[HR_LOOKS_BOOL], hr_max(looks[HR_LOOKS_NUMBER], looks[HR_LOOKS_TIME]));
    return 2 * most > count - looks[HR_LOOKS_NULL];
}

/* The climb ends at whichever value refuses its last type, which is not the odd one out. */
static struct hr_csv_field odd_one_out(const struct hr_csv_rules *rules,
                                       struct hr_csv_fields fields)
{
    struct hr_csv_type type = HR_LOWEST_TYPE;
    size_t i = 0;
    for (; i + 1 < fields.count; i++) {
        type = hr_csv_climb(rules, rules->notation, type,
                            (struct hr_csv_fields){&fields.items[i], 1}, NULL);
        if (type.kind == HR_COLUMN_STRING) {
            break;
        }
    }
    return fields.items[i];
}

static void guess_type(const struct hr_csv_survey *survey, const struct rows *rows,
                       struct hr_csv_wanted *column)
{
    struct hr_csv_layout *layout = survey->layout;
    const struct hr_csv_rules *rules = &layout->rules;
    struct hr_csv_fields fields = column_of(rows, column->position);
    column->type = hr_csv_climb(rules, rules->notation, column->type, fields, NULL);
    column->may_widen = survey->may_widen;
    if (column->type.kind == HR_COLUMN_STRING && is_surprising(rules, fields)) {
        struct hr_csv_field culprit = odd_one_out(rules, fields);
        if (!hr_csv_is_code(rules, culprit)) {
            hr_csv_warn_of_text(layout, column->position, culprit);
        }
    }
    /* Where the type is final, only text is safe for a column that has shown nothing. */
    if (column->type.kind == HR_COLUMN_STRING ||
        (column->type.kind == HR_COLUMN_NULL && !column->may_widen)) {
        column->type = (struct hr_csv_type){HR_COLUMN_STRING, layout->string_width, 0, 0, true};
    }
}

int hr_csv_survey_types(struct hr_csv_survey *survey)
{
    struct hr_csv_layout *layout = survey->layout;
    const struct hr_csv_grid *grid = &survey->sample->grid;
    hr_csv_notation_start(layout, survey->options);
    /* The reading stops at a row that is not sound, and says why. */
    struct rows rows = {.grid = grid, .first = survey->first_row};
    while (rows.first + rows.count < grid->row_count &&
           hr_csv_row_is_sound(grid, rows.first + rows.count)) {
        rows.count++;
    }
    rows.fields = calloc(rows.count + 1, sizeof *rows.fields);
    int rc = rows.fields != NULL ? settle_notation(layout, &rows) : hr_fail_no_memory();
    survey->is_in_doubt = rc == -EBADMSG;
    for (size_t i = 0; rc == 0 && i < layout->column_count; i++) {
        if (layout->columns[i].may_widen) {
            guess_type(survey, &rows, &layout->columns[i]);
        }
    }
    free(rows.fields);
    return rc;
}
