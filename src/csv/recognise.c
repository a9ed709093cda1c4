#include "csv/recognise.h"

#include "base/utf8.h"
#include "formats/head.h"

static int read_head(struct hr_csv_input *input, const hr_csv_options *options)
{
    struct hr_head head;
    int rc = hr_head_read(input->file, input->series, &head);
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
static int open_sample(struct hr_csv_sample *sample, struct hr_csv_input *input)
{
    int rc = hr_csv_sample_open(sample, input);
    if (rc == 0) {
        rc = hr_csv_sample_load(sample, HR_CSV_USUAL_SAMPLE);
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
    input->has_utf8 = bytes.in_utf8 > 0;
    if (!hr_looks_like_windows_1252(bytes)) {
        return 0;
    }
    input->encoding = HR_LAST_RESORT_ENCODING;
    hr_csv_sample_close(sample);
    return open_sample(sample, input);
}

int hr_csv_recognise(struct hr_csv_input *input, const hr_csv_options *options,
                     struct hr_csv_sample *sample)
{
    int rc = read_head(input, options);
    return rc < 0 ? rc : open_sample(sample, input);
}
