#include "formats/tensors/scanner.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"

bool hr_scan_fail(struct hr_scanner *scanner, const char *fault)
{
    if (scanner->fault == NULL) {
        scanner->fault = scanner->at == scanner->end ? "it ends too early" : fault;
        scanner->fault_at = (size_t)(scanner->at - scanner->start);
    }
    scanner->at = scanner->end;
    return false;
}

char hr_scan_peek(struct hr_scanner *scanner)
{
    char *at = scanner->at;
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') {
        at++;
    }
    scanner->at = at;
    return *at;
}

bool hr_scan_take(struct hr_scanner *scanner, char wanted)
{
    bool is_there = hr_scan_peek(scanner) == wanted;
    scanner->at += is_there;
    return is_there;
}

bool hr_scan_take_word(struct hr_scanner *scanner, const char *word)
{
    bool is_there = hr_scan_peek(scanner) == *word && strncmp(scanner->at, word, strlen(word)) == 0;
    scanner->at += is_there ? strlen(word) : 0;
    return is_there;
}

bool hr_scan_expect(struct hr_scanner *scanner, char wanted, const char *fault)
{
    return hr_scan_take(scanner, wanted) || hr_scan_fail(scanner, fault);
}

void hr_scan_expect_end(struct hr_scanner *scanner)
{
    hr_scan_peek(scanner);
    if (scanner->at != scanner->end) {
        hr_scan_fail(scanner, "something follows the closing brace");
    }
}

int64_t hr_scan_count(struct hr_scanner *scanner)
{
    char first = hr_scan_peek(scanner);
    char *at = scanner->at;
    int64_t value = 0;
    for (; *at >= '0' && *at <= '9'; at++) {
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, *at - '0', &value)) {
            return hr_scan_fail(scanner, "a number is larger than 2^63-1");
        }
    }
    bool is_padded = first == '0' && at - scanner->at > 1;
    if (at == scanner->at || is_padded || *at == '.' || *at == 'e' || *at == 'E') {
        return hr_scan_fail(scanner, "a whole number that is not negative was expected");
    }
    scanner->at = at;
    return value;
}

int hr_scan_check(const struct hr_scanner *scanner, const char *subject, uint64_t offset)
{
    return scanner->fault == NULL
               ? 0
               : hr_fail_format("%s is malformed at byte %" PRIu64 ": %s", subject,
                                offset + scanner->fault_at, scanner->fault);
}
