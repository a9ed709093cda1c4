#include "formats/csv/layout.h"

#include "base/arith.h"
#include "base/error.h"
#include "formats/csv/rules.h"
#include "formats/csv/survey.h"
#include "formats/csv/types.h"

/* Of all parts together. */
#define LARGEST_SAMPLE (64 * HR_MIB)

static int take_survey(struct hr_csv_survey *survey)
{
    struct hr_csv_layout *layout = survey->layout;
    const struct hr_csv_text *text = &survey->part->text;
    if (text->codec != NULL) {
        HR_CSV_NOTE(layout, "It is compressed with %s.", text->codec->name);
    }
    if (text->encoding.name[0] != '\0') {
        HR_CSV_NOTE(layout, "Its encoding is %s.", text->encoding.name);
    }
    layout->rules.dialect = (struct hr_csv_dialect){0};
    int rc = hr_csv_survey_dialect(survey);
    if (rc == 0) {
        rc = hr_csv_survey_header(survey);
    }
    if (rc == 0) {
        rc = hr_csv_survey_names(survey);
    }
    if (rc == 0) {
        hr_csv_survey_values(survey);
        survey->part->dialect = layout->rules.dialect;
    }
    return rc;
}

/* `*is_whole` tells whether a larger sample would show nothing more. */
static int survey_parts(struct hr_csv_layout *layout, struct hr_csv_sample *first,
                        const hr_csv_options *options, uint64_t bytes, bool may_widen,
                        bool *is_whole)
{
    /* With no rows to read, the types are those that a scan would have. */
    uint64_t rows_left = options->nrows > 0 ? options->nrows : UINT64_MAX;
    *is_whole = true;
    int rc = hr_csv_rules_start(&layout->rules, options);
    for (size_t i = 0; rc == 0 && i < layout->part_count; i++) {
        struct hr_csv_part *part = &layout->parts[i];
        struct hr_csv_sample own = {0};
        struct hr_csv_survey survey = {
            layout, part, options, i > 0 ? &own : first, bytes, .rows_left = rows_left};
        layout->current = part;
        rc = i > 0 ? hr_csv_sample_open(&own, &part->text, options) : 0;
        if (rc == 0) {
            rc = take_survey(&survey);
        }
        *is_whole &= survey.rows_left == 0 || hr_csv_sample_has_all(survey.sample);
        /* The rest of this part may have all of nrows, and later ones can still widen a type. */
        rows_left = *is_whole || !may_widen || options->nrows == UINT64_MAX ? survey.rows_left : 0;
        hr_csv_sample_close(&own);
        if (i > 0) {
            hr_origin_rest(part->text.origin);
        }
    }
    if (rc == 0) {
        layout->current = layout->parts;
    }
    if (rc == 0 && layout->columns.all.count == 0) {
        return hr_fail_format(layout->current->text.is_empty ? "it is empty"
                                                             : "it has no header and no rows");
    }
    return rc;
}

/* Text of an unknown size starts with narrow offsets, which widen if it comes to that. */
static uint8_t width_of_offsets(const struct hr_csv_layout *layout, const hr_csv_options *options)
{
    uint64_t size = 0;
    for (size_t i = 0; i < layout->part_count; i++) {
        size += layout->parts[i].text.origin->size;
    }
    return hr_min(size, options->end - options->start) > INT32_MAX ? sizeof(int64_t)
                                                                   : sizeof(int32_t);
}

static void note_missing_columns(struct hr_csv_layout *layout)
{
    size_t files = 0;
    for (size_t i = 0; i < layout->part_count; i++) {
        files += layout->parts[i].dialect.width > 0;
    }
    for (size_t i = 0; i < layout->columns.wanted.count; i++) {
        const struct hr_csv_column_state *column = hr_csv_column_at(&layout->columns.wanted, i);
        if (column->file_count < files) {
            hr_csv_remark_on_column(&layout->notes, column->name,
                                    "is in %zu of the %zu files, and null in the rest.",
                                    column->file_count, files);
        }
    }
}

int hr_csv_layout_make(struct hr_csv_layout *layout, struct hr_csv_sample *first,
                       const hr_csv_options *options, bool is_scan)
{
    bool may_widen = !is_scan && (options->flags & HR_CSV_FIXED_TYPES) == 0;
    for (uint64_t bytes = options->sample_bytes > 0 ? options->sample_bytes : HR_CSV_USUAL_SAMPLE;;
         bytes *= 16) {
        bool is_whole;
        int rc =
            survey_parts(layout, first, options, bytes, may_widen && options->nrows > 0, &is_whole);
        if (rc == 0) {
            rc = hr_csv_columns_pick(&layout->columns, options);
        }
        if (rc != 0) {
            return rc;
        }
        layout->string_width = is_scan ? sizeof(int32_t) : width_of_offsets(layout, options);
        /* In a file sorted by date, the first day above 12 may be far down. */
        if (!hr_csv_types_start(layout, may_widen) || is_whole || options->sample_bytes > 0 ||
            bytes * layout->part_count >= LARGEST_SAMPLE) {
            note_missing_columns(layout);
            hr_csv_layout_enter(layout, layout->parts);
            return 0;
        }
        hr_csv_layout_clear(layout);
    }
}

void hr_csv_layout_enter(struct hr_csv_layout *layout, const struct hr_csv_part *part)
{
    layout->current = part;
    layout->rules.dialect = part->dialect;
    hr_csv_rules_set_moves(&layout->rules);
    hr_csv_layout_place(layout, part);
}

void hr_csv_layout_place(struct hr_csv_layout *layout, const struct hr_csv_part *part)
{
    for (size_t i = 0; i < layout->columns.wanted.count; i++) {
        hr_csv_column_at(&layout->columns.wanted, i)->position = HR_CSV_NO_POSITION;
    }
    for (uint32_t i = 0; i < part->dialect.width; i++) {
        part->columns[i]->position = i;
    }
}

void hr_csv_warn_of_merged_row(struct hr_csv_layout *layout, struct hr_cursor row)
{
    HR_CSV_WARN(layout,
                "Quotes join lines that could be rows of their own, first in %s; set quote to "
                "none, or to '%c' to confirm it.",
                hr_excerpt(row).text, layout->rules.quote);
}

void hr_csv_layout_clear(struct hr_csv_layout *layout)
{
    for (size_t i = 0; i < layout->part_count; i++) {
        free((void *)layout->parts[i].columns);
        layout->parts[i] = (struct hr_csv_part){.text = layout->parts[i].text};
    }
    hr_csv_columns_free(&layout->columns);
    free(layout->notes.text.data);
    free(layout->warnings.text.data);
    layout->notes = layout->warnings = (struct hr_csv_remarks){0};
}
