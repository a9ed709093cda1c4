/* All that is settled about a file before its rows are read, and what a late value may change. */
#ifndef HR_CSV_LAYOUT_H
#define HR_CSV_LAYOUT_H

#include "csv/sample.h"

struct hr_csv_wanted {
    uint32_t position;
    struct hr_csv_type type;
    bool may_widen;
    bool has_met_stranger; /* a value of another sort, for which it will end as text */
};

/* Zeroed, it is empty. */
struct hr_csv_layout {
    struct hr_csv_rules rules;
    uint64_t data_start;
    bool knows_decimal;
    uint8_t string_width; /* of the offsets in a column that is guessed to be text */
    char **names;         /* one for each of the rules' width */
    size_t name_count;
    struct hr_csv_wanted *columns;
    size_t column_count;
    struct hr_text notes;
    struct hr_text warnings;
};

/*
 * Fills an empty one. `may_widen` is whether guessed types can change later, and `text_size` how
 * much text a table may get.
 */
int hr_csv_layout_make(struct hr_csv_layout *layout, struct hr_csv_sample *sample,
                       const hr_csv_options *options, bool may_widen, uint64_t text_size);

void hr_csv_layout_free(struct hr_csv_layout *layout);

/* Adds a sentence to the notes or the warnings, unless there are very many. */
void hr_csv_remark(struct hr_text *remarks, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Warns that a column is text because of one value. */
void hr_csv_warn_of_text(struct hr_csv_layout *layout, uint32_t position,
                         struct hr_csv_field culprit);

#endif
