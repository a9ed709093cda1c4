/* Parses sizes with units, in integers so that neither the locale nor rounding has a say. */
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "headrace/settings.h"

static const struct {
    const char *name;
    uint64_t bytes;
} units[] = {
    {"", 1},
    {"B", 1},
    {"K", HR_KIB},
    {"KiB", HR_KIB},
    {"kB", 1000},
    {"M", HR_MIB},
    {"MiB", HR_MIB},
    {"MB", 1000000},
    {"G", HR_GIB},
    {"GiB", HR_GIB},
    {"GB", 1000000000},
    {"T", HR_TIB},
    {"TiB", HR_TIB},
    {"TB", 1000000000000},
};

/* Appends the digits at `*text` to `*number`, and multiplies `*scale` by ten for each. */
static bool take_digits(const char **text, uint64_t *number, uint64_t *scale)
{
    const char *start = *text;
    for (; **text >= '0' && **text <= '9'; (*text)++) {
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, **text - '0', number) ||
            (scale != NULL && __builtin_mul_overflow(*scale, 10, scale))) {
            return false;
        }
    }
    return *text != start;
}

static bool parse(const char *text, uint64_t *bytes)
{
    uint64_t digits = 0;
    uint64_t divisor = 1;
    if (!take_digits(&text, &digits, NULL)) {
        return false;
    }
    if (*text == '.') {
        text++;
        if (!take_digits(&text, &digits, &divisor)) {
            return false;
        }
    }
    text += strspn(text, " ");
    for (size_t i = 0; i < HR_COUNT_OF(units); i++) {
        uint64_t scaled;
        if (strcasecmp(text, units[i].name) == 0 &&
            !__builtin_mul_overflow(digits, units[i].bytes, &scaled)) {
            *bytes = scaled / divisor;
            return units[i].bytes > 1 || scaled % divisor == 0;
        }
    }
    return false;
}

int hr_parse_size(const char *text, uint64_t *bytes)
{
    if (text == NULL || bytes == NULL) {
        return hr_fail_argument("hr_parse_size was given NULL");
    }
    if (!parse(text, bytes)) {
        return hr_fail_argument("'%.64s' is not a size such as 4096, 4MiB or 1.5GB", text);
    }
    return 0;
}
