/* Makes the tables that the parsers read. */
#ifndef HR_FORMATS_CSV_RULES_H
#define HR_FORMATS_CSV_RULES_H

#include "formats/csv/parse/rules.h"
#include "headrace/csv.h"

/* Fills in all but the dialect and the moves. */
int hr_csv_rules_start(struct hr_csv_rules *rules, const hr_csv_options *options);

/* Call after a change to anything that bears on where fields end, such as the width. */
void hr_csv_rules_set_moves(struct hr_csv_rules *rules);

#endif
