/* All that is settled about a table's files before their rows are read. */
#ifndef HR_FORMATS_CSV_LAYOUT_H
#define HR_FORMATS_CSV_LAYOUT_H

#include "formats/csv/columns.h"
#include "formats/csv/remarks.h"
#include "formats/csv/sample.h"

/* One input. */
struct hr_csv_part {
    struct hr_csv_text text;
    struct hr_csv_dialect dialect; /* its width is 0 if it has neither a header nor rows */
    bool has_header;
    uint64_t data_start;
    struct hr_csv_column_state **columns; /* one for each field */
};

/* Zero at first, but for the parts' texts. */
struct hr_csv_layout {
    struct hr_csv_part *parts;
    size_t part_count;
    const struct hr_csv_part *current; /* the one that an error is about */
    struct hr_csv_columns columns;
    struct hr_csv_rules rules; /* with the current part's dialect */
    uint8_t string_width;      /* of the offsets in a column that is guessed to be text */
    uint32_t sampled_flags;    /* the traits that the samples' columns show each other */
    struct hr_csv_remarks notes;
    struct hr_csv_remarks warnings;
};

/* Surveys each part, and gives the wanted columns their first types. The first's sample is open. */
int hr_csv_layout_make(struct hr_csv_layout *layout, struct hr_csv_sample *first,
                       const hr_csv_options *options, bool is_scan);

/* Makes the columns' positions those of a part. */
void hr_csv_layout_place(struct hr_csv_layout *layout, const struct hr_csv_part *part);

/* Makes the rules and the columns' positions those of a part. */
void hr_csv_layout_enter(struct hr_csv_layout *layout, const struct hr_csv_part *part);

/* For remarks: the current part's name if there are several, or else NULL. */
static inline const char *hr_csv_layout_file(const struct hr_csv_layout *layout)
{
    return layout->part_count > 1 ? layout->current->text.origin->name : NULL;
}

#define HR_CSV_NOTE(layout, ...)                                                                   \
    hr_csv_remark(&(layout)->notes, hr_csv_layout_file(layout), __VA_ARGS__)
#define HR_CSV_WARN(layout, ...)                                                                   \
    hr_csv_remark(&(layout)->warnings, hr_csv_layout_file(layout), __VA_ARGS__)

/* For a row of which hr_csv_row_looks_merged holds. */
void hr_csv_warn_of_merged_row(struct hr_csv_layout *layout, struct hr_cursor row);

/* Frees all that hr_csv_layout_make has made. */
void hr_csv_layout_clear(struct hr_csv_layout *layout);

#endif
