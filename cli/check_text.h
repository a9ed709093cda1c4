/* The check's result, for people. */
#ifndef HEADRACE_CLI_CHECK_TEXT_H
#define HEADRACE_CLI_CHECK_TEXT_H

#include <headrace/check.h>

/* Prints the findings by topic, then the verdict. Takes the character set from the environment. */
void print_check_text(const hr_check_result *result, const hr_verdict *verdict);

#endif
