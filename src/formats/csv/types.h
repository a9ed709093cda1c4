/*
 * Chooses each column's type and notation from its traits. A guess takes the first type that holds
 * every value as it was meant. A column that has two readings stays text.
 */
#ifndef HR_FORMATS_CSV_TYPES_H
#define HR_FORMATS_CSV_TYPES_H

#include "formats/csv/layout.h"
#include "formats/csv/parse/grid.h"

/* After the survey. Returns whether more rows could settle a column that cannot change later. */
bool hr_csv_types_start(struct hr_csv_layout *layout, bool may_widen);

enum hr_csv_change {
    HR_NO_CHANGE,
    HR_NEW_SPELLINGS, /* values that fitted before are read as they were */
    HR_NEW_MEANINGS
};

/* After the traits of the columns that may widen have grown. */
enum hr_csv_change hr_csv_types_update(struct hr_csv_layout *layout);

/* For a column that cannot widen. Returns whether the value has shown more of its notation. */
bool hr_csv_types_learn(const struct hr_csv_layout *layout, struct hr_csv_column_state *column,
                        struct hr_csv_field value);

/* Adds the notes and warnings about the types as they are now. */
void hr_csv_types_explain(struct hr_csv_layout *layout);

#endif
