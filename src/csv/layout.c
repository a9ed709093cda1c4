#include "csv/layout.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/utf8.h"
#include "csv/excerpt.h"
#include "csv/rules.h"
#include "csv/survey.h"

#define MAX_REMARKS_SIZE 4096
#define LARGEST_SAMPLE (64 * HR_MIB)

void hr_csv_remark(struct hr_text *remarks, const char *format, ...)
{
    char sentence[HR_REASON_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    if (remarks->length < MAX_REMARKS_SIZE) {
        hr_text_add(remarks, sentence);
        hr_text_add(remarks, "\n");
    }
}

void hr_csv_warn_of_text(struct hr_csv_layout *layout, uint32_t position,
                         struct hr_csv_field culprit)
{
    hr_csv_remark(&layout->warnings,
                  "Column %s is read as text because of the value %s; null_values, thousands, "
                  "decimal, comment, skip_rows or dtypes may settle that.",
                  hr_excerpt_of(layout->names[position]).text, hr_excerpt(culprit.text).text);
}

static int take_survey(struct hr_csv_survey *survey, uint64_t text_size)
{
    struct hr_csv_layout *layout = survey->layout;
    const hr_csv_options *options = survey->options;
    const struct hr_csv_input *input = survey->sample->feed.input;
    int rc = hr_csv_rules_start(&layout->rules, options->null_values, options->null_value_count);
    if (rc < 0) {
        return rc;
    }
    if (input->encoding.is_last_resort) {
        hr_csv_remark(&layout->warnings, "It is not UTF-8, so it is read as Windows-1252; set "
                                         "encoding to confirm or change that.");
    } else if (hr_csv_is_decoded(input)) {
        hr_csv_remark(&layout->notes, "Its encoding is %s.", input->encoding.name);
    }
    text_size =
        hr_min(text_size, input->file_size) * (hr_csv_is_decoded(input) ? HR_MAX_EXPANSION : 1);
    layout->string_width = text_size > INT32_MAX ? sizeof(int64_t) : sizeof(int32_t);

    uint32_t header = HR_CSV_NO_ROW;
    rc = hr_csv_survey_dialect(survey);
    if (rc == 0) {
        rc = hr_csv_survey_header(survey, &header);
    }
    if (rc == 0) {
        rc = hr_csv_survey_names(survey, header);
    }
    return rc < 0 ? rc : hr_csv_survey_types(survey);
}

int hr_csv_layout_make(struct hr_csv_layout *layout, struct hr_csv_sample *sample,
                       const hr_csv_options *options, bool may_widen, uint64_t text_size)
{
    /* In a file sorted by date, the first day above 12 may be far down. */
    for (uint64_t bytes = options->sample_bytes > 0 ? options->sample_bytes : HR_CSV_USUAL_SAMPLE;;
         bytes *= 16) {
        struct hr_csv_survey survey = {.layout = layout,
                                       .options = options,
                                       .sample = sample,
                                       .sample_bytes = bytes,
                                       .may_widen = may_widen};
        int rc = take_survey(&survey, text_size);
        if (!survey.is_in_doubt || hr_csv_sample_has_all(sample) || options->sample_bytes > 0 ||
            bytes >= LARGEST_SAMPLE) {
            return rc;
        }
        hr_csv_layout_free(layout);
    }
}

void hr_csv_layout_free(struct hr_csv_layout *layout)
{
    for (size_t i = 0; i < layout->name_count; i++) {
        free(layout->names[i]);
    }
    free((void *)layout->names);
    free(layout->columns);
    free(layout->notes.data);
    free(layout->warnings.data);
    memset(layout, 0, sizeof *layout);
}
