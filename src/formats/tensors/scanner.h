/* A place in a header's text, and the first fault found there. Both formats' parsers build on it.
 */
#ifndef HR_FORMATS_TENSORS_SCANNER_H
#define HR_FORMATS_TENSORS_SCANNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* After a fault it stands at the end and takes nothing more, so callers need to check only once. */
struct hr_scanner {
    char *start;
    char *at;
    char *end;         /* where there is a zero */
    const char *fault; /* a static clause */
    size_t fault_at;
};

static inline struct hr_scanner hr_scanner_of(char *text, size_t length)
{
    return (struct hr_scanner){.start = text, .at = text, .end = text + length};
}

/* Returns false. */
bool hr_scan_fail(struct hr_scanner *scanner, const char *fault);

/* These skip white space first. */
char hr_scan_peek(struct hr_scanner *scanner);
bool hr_scan_take(struct hr_scanner *scanner, char wanted);
bool hr_scan_take_word(struct hr_scanner *scanner, const char *word);
bool hr_scan_expect(struct hr_scanner *scanner, char wanted, const char *fault);
void hr_scan_expect_end(struct hr_scanner *scanner);

/* Decimal digits alone, up to 2^63-1. */
int64_t hr_scan_count(struct hr_scanner *scanner);

/* Turns a fault into a format error about `subject`, which starts at `offset` in its file. */
int hr_scan_check(const struct hr_scanner *scanner, const char *subject, uint64_t offset);

#endif
