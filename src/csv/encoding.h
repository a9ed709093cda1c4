/* Tells which encoding a file has. */
#ifndef HR_CSV_ENCODING_H
#define HR_CSV_ENCODING_H

#include <stddef.h>

#include "csv/parse/cursor.h"

struct hr_encoding {
    char name[48]; /* iconv's, or "" for UTF-8 */
    bool is_given;
    bool is_last_resort; /* Windows-1252, only because it is not UTF-8 */
};

#define HR_LAST_RESORT_ENCODING ((struct hr_encoding){"windows-1252", false, true})

int hr_encoding_from_name(const char *name, struct hr_encoding *encoding);

/* Finds UTF-16 or UTF-32 from a file's first bytes. Otherwise it gives UTF-8. */
struct hr_encoding hr_encoding_from_head(const uint8_t *head, size_t size);

/* What text has besides ASCII. */
struct hr_high_bytes {
    size_t in_utf8;
    size_t invalid;
    size_t unlike_western; /* of the invalid: rare in Windows-1252, or in a long run */
};

struct hr_high_bytes hr_count_high_bytes(struct hr_cursor text);

static inline bool hr_looks_like_windows_1252(struct hr_high_bytes bytes)
{
    return bytes.in_utf8 == 0 && 2 * bytes.unlike_western < bytes.invalid;
}

#endif
