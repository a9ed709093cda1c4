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
#include "formats/head.h"

#define MAX_REMARKS_SIZE 4096
#define USUAL_SAMPLE (256 * HR_KIB)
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

static int recognise_file(struct hr_csv_input *input, const hr_csv_options *options)
{
    struct hr_head head;
    int rc = hr_head_read(input->file, &head);
    if (rc < 0) {
        return rc;
    }
    input->file_size = head.file_size;
    if (options->encoding != NULL) {
        rc = hr_encoding_from_name(options->encoding, &input->encoding);
    } else if (!input->encoding.is_last_resort) {
        input->encoding = hr_encoding_from_head((const uint8_t *)head.bytes, head.length);
    }
    bool may_be_impostor = !hr_csv_is_decoded(input) && (head.length > 0 || options->names == NULL);
    return rc == 0 && may_be_impostor ? hr_head_refuse_impostor_of_text(&head, "CSV") : rc;
}

/* Text that has some UTF-8 is taken for that, and any fault in it is found where it is. */
static int open_sample(struct hr_csv_survey *survey, struct hr_csv_input *input)
{
    struct hr_csv_sample *sample = &survey->sample;
    int rc = hr_csv_sample_open(sample, input);
    if (rc == 0) {
        rc = hr_csv_sample_load(sample, USUAL_SAMPLE);
    }
    if (rc < 0 || input->encoding.is_given || hr_csv_is_decoded(input)) {
        return rc;
    }
    struct hr_cursor text = {hr_csv_sample_bytes(sample),
                             hr_csv_sample_bytes(sample) + sample->size};
    for (int i = 0; i < HR_UTF8_MAX && text.end > text.at && text.end[-1] >= 0x80; i++) {
        if (*--text.end >= 0xC0) {
            break; /* the sample may have cut that character */
        }
    }
    struct hr_high_bytes bytes = hr_count_high_bytes(text);
    survey->layout->has_utf8 = bytes.in_utf8 > 0;
    if (!hr_looks_like_windows_1252(bytes)) {
        return 0;
    }
    input->encoding = HR_LAST_RESORT_ENCODING;
    hr_csv_sample_close(sample);
    return open_sample(survey, input);
}

static int take_survey(struct hr_csv_survey *survey, struct hr_csv_input *input, uint64_t text_size)
{
    struct hr_csv_layout *layout = survey->layout;
    const hr_csv_options *options = survey->options;
    int rc = hr_csv_rules_start(&layout->rules, options->null_values, options->null_count);
    if (rc == 0) {
        rc = recognise_file(input, options);
    }
    if (rc == 0) {
        rc = open_sample(survey, input);
    }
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

int hr_csv_layout_make(struct hr_csv_layout *layout, struct hr_csv_input *input,
                       const hr_csv_options *options, bool may_widen, uint64_t text_size)
{
    /* In a file sorted by date, the first day above 12 may be far down. */
    for (uint64_t bytes = options->sample_bytes > 0 ? options->sample_bytes : USUAL_SAMPLE;;
         bytes *= 16) {
        struct hr_csv_survey survey = {
            .layout = layout, .options = options, .sample_bytes = bytes, .may_widen = may_widen};
        int rc = take_survey(&survey, input, text_size);
        bool has_seen_all = hr_csv_sample_has_all(&survey.sample);
        hr_csv_sample_close(&survey.sample);
        if (!survey.is_in_doubt || has_seen_all || options->sample_bytes > 0 ||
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
