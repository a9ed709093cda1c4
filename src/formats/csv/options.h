/* Checks what a caller has asked for, as far as that needs no file. */
#ifndef HR_FORMATS_CSV_OPTIONS_H
#define HR_FORMATS_CSV_OPTIONS_H

#include "headrace/csv.h"

/* Copies them, or gives the defaults for NULL. */
int hr_csv_options_copy(const hr_csv_options *given, hr_csv_options *options);

#endif
