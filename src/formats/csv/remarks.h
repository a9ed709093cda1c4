/* The sentences that say what was assumed about a table's files. */
#ifndef HR_FORMATS_CSV_REMARKS_H
#define HR_FORMATS_CSV_REMARKS_H

#include "base/text.h"

/* Zero at first; free the text's data. */
struct hr_csv_remarks {
    struct hr_text text; /* each ends in a line feed */
    bool is_full;        /* so it takes no more about columns */
};

/* Adds one, unless it has been made already, perhaps of another file. `file` may be NULL. */
void hr_csv_remark(struct hr_csv_remarks *remarks, const char *file, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same for one that could be made of every column, and so is left out if there are many. */
void hr_csv_remark_on_column(struct hr_csv_remarks *remarks, const char *name, const char *format,
                             ...) __attribute__((format(printf, 3, 4)));

#endif
