/* Makes the tables that the parsers read. */
#ifndef HR_CSV_RULES_H
#define HR_CSV_RULES_H

#include "csv/parse/rules.h"

/* Fills in the powers of ten and the spellings of null, which are the usual ones for NULL. */
int hr_csv_rules_start(struct hr_csv_rules *rules, const char *const *nulls, size_t null_count);

/* Call after a change to anything that bears on where fields end, such as the width. */
void hr_csv_rules_set_moves(struct hr_csv_rules *rules);

#endif
