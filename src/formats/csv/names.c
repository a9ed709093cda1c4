/* Names a part's columns, and matches them with those of the parts before it. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "formats/csv/faults.h"
#include "formats/csv/parse/characters.h"
#include "formats/csv/survey.h"

static int read_name(const struct hr_csv_grid *grid, uint32_t row, uint32_t position, char **name)
{
    const struct hr_csv_rules *rules = grid->rules;
    struct hr_csv_field field = hr_csv_field_at(grid, row, position);
    field.text =
        field.quoting == HR_UNQUOTED && rules->escape == 0 ? hr_trim(field.text) : field.text;
    if (memchr(field.text.at, '\0', (size_t)(field.text.end - field.text.at)) != NULL) {
        return hr_fail_format("line %" PRIu64
                              " has a zero byte, so it is no text, as an archive is not, or needs "
                              "encoding to be set, such as utf-16le",
                              hr_csv_line_of_row(grid, row));
    }
    uint64_t length = hr_measure_string(field, rules->quote, rules->escape, false);
    if (length == HR_NO_STRING) {
        return hr_csv_fail_string(hr_csv_line_of_row(grid, row), position, NULL, field);
    }
    *name = calloc(1, length + 1);
    if (*name == NULL) {
        return hr_fail_no_memory();
    }
    hr_copy_string(field, rules->quote, rules->escape, length, (uint8_t *)*name);
    return 0;
}

/* Its own name may still repeat another's. */
static int enter_own_name(const struct hr_csv_survey *survey, struct hr_csv_columns *own,
                          uint32_t position)
{
    struct hr_csv_column_state **column = &survey->part->columns[position];
    if (survey->options->names != NULL) {
        return hr_csv_columns_enter(own, survey->options->names[position], column);
    }
    char *name = NULL;
    char usual[16];
    snprintf(usual, sizeof usual, "f%" PRIu32, position);
    int rc = survey->part->has_header && position >= survey->has_row_names
                 ? read_name(&survey->sample->grid, survey->first_row - 1,
                             position - survey->has_row_names, &name)
                 : 0;
    if (rc == 0) {
        rc = hr_csv_columns_enter(own, name != NULL && *name != '\0' ? name : usual, column);
    }
    free(name);
    return rc;
}

/* The second a becomes a_1, unless some column has that name. `suffixes` has each one's last. */
static int rename_repeat(struct hr_csv_survey *survey, struct hr_csv_columns *own,
                         uint32_t position, uint32_t *suffixes)
{
    struct hr_csv_column_state **column = &survey->part->columns[position];
    char *name = NULL;
    do {
        free(name);
        if (asprintf(&name, "%s_%" PRIu32, (*column)->name, ++suffixes[(*column)->position]) < 0) {
            return hr_fail_no_memory();
        }
    } while (hr_csv_columns_find(own, name) != NULL);
    hr_csv_remark_on_column(&survey->layout->notes, name,
                            "has that name because its own repeats another.");
    int rc = hr_csv_columns_enter(own, name, column);
    free(name);
    return rc;
}

static int name_fields(struct hr_csv_survey *survey, struct hr_csv_columns *own, uint32_t width)
{
    uint32_t *suffixes = calloc(width, sizeof *suffixes);
    int rc = suffixes != NULL ? 0 : hr_fail_no_memory();
    for (uint32_t i = 0; rc == 0 && i < width; i++) {
        rc = enter_own_name(survey, own, i);
    }
    for (uint32_t i = 0; rc == 0 && i < width; i++) {
        if (survey->part->columns[i]->position != HR_CSV_NO_POSITION) {
            rc = rename_repeat(survey, own, i, suffixes);
        } else {
            survey->part->columns[i]->position = i;
        }
    }
    free(suffixes);
    return rc;
}

/* A file that shares no name with the others is more likely misread than another table. */
static int match_columns(struct hr_csv_survey *survey, uint32_t width)
{
    struct hr_csv_columns *all = &survey->layout->columns;
    struct hr_csv_column_state **columns = survey->part->columns;
    size_t known = all->all.count;
    for (uint32_t i = 0; i < width; i++) {
        int rc = hr_csv_columns_enter(all, columns[i]->name, &columns[i]);
        if (rc != 0) {
            return rc;
        }
        columns[i]->file_count++;
    }
    if (known > 0 && all->all.count == known + width) {
        return hr_fail_format("it has none of the columns of the files before it: its first is %s, "
                              "and theirs %s; leave it out, or set header, delimiter or names",
                              hr_excerpt_of(columns[0]->name).text,
                              hr_excerpt_of(hr_csv_column_at(&all->all, 0)->name).text);
    }
    return all->all.count <= HR_CSV_MAX_COLUMNS
               ? 0
               : hr_fail_format("the files have over %d columns", HR_CSV_MAX_COLUMNS);
}

int hr_csv_survey_names(struct hr_csv_survey *survey)
{
    uint32_t width = survey->layout->rules.dialect.width;
    if (survey->options->names != NULL && survey->options->name_count != width) {
        return hr_fail_argument("it has %" PRIu32 " columns, and names has %zu", width,
                                survey->options->name_count);
    }
    if (width == 0) {
        return 0;
    }
    survey->part->columns = (struct hr_csv_column_state **)calloc(width, sizeof(void *));
    struct hr_csv_columns own = {0};
    int rc = survey->part->columns != NULL ? name_fields(survey, &own, width) : hr_fail_no_memory();
    if (rc == 0) {
        rc = match_columns(survey, width);
    }
    hr_csv_columns_free(&own);
    return rc;
}
