/* The errors for faults in a file. Each names the line, and the option that would settle it. */
#ifndef HR_FORMATS_CSV_FAULTS_H
#define HR_FORMATS_CSV_FAULTS_H

#include "formats/csv/parse/grid.h"

/* A row that has not ended: at the end of the file, or else within the limit. */
int hr_csv_fail_unfinished(uint64_t line, enum hr_csv_state state, bool blames_file_end);

/* The lines that skip_footer counts are too long. */
int hr_csv_fail_footer(void);

/* A row that is not sound. `text` is its start. */
int hr_csv_fail_row(uint64_t line, const struct hr_csv_rules *rules, uint32_t field_count,
                    struct hr_cursor text);

/* A field that is no string. `name` may be NULL. */
int hr_csv_fail_string(uint64_t line, uint32_t position, const char *name,
                       struct hr_csv_field field);

/* A field that does not fit a type which cannot change. */
int hr_csv_fail_value(uint64_t line, uint32_t position, const char *name, struct hr_csv_field field,
                      struct hr_type type, bool is_guess);

#endif
