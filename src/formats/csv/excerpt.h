/* A file's text, made fit for a message: in quotes, short, and with no byte that a terminal obeys.
 */
#ifndef HR_FORMATS_CSV_EXCERPT_H
#define HR_FORMATS_CSV_EXCERPT_H

#include "parse/cursor.h"

struct hr_excerpt {
    char text[80];
};

struct hr_excerpt hr_excerpt(struct hr_cursor text);
struct hr_excerpt hr_excerpt_of(const char *text);

#endif
