/* The words in a report. */
#include <string.h>

#include "base/arith.h"
#include "call/reason.h"

static const char *const route_names[] = {
    [HR_ROUTE_BUFFERED] = "buffered",
    [HR_ROUTE_ODIRECT] = "odirect",
    [HR_ROUTE_GDS] = "gds",
    [HR_ROUTE_CUFILE_COMPAT] = "cufile_compat",
    [HR_ROUTE_CUFILE_UNVERIFIED] = "cufile_unverified",
    [HR_ROUTE_RESIDENT] = "resident",
    [HR_ROUTE_REMOTE] = "remote",
    [HR_ROUTE_MEMORY] = "memory",
};

#define CHECK_LENGTH(name, sentence)                                                               \
    _Static_assert(sizeof(sentence) <= HR_REASON_MAX / 2, #name " is too long for a report");
HR_REASONS(CHECK_LENGTH)

#define SENTENCE(name, sentence) (sentence),
static const char *const openings[] = {HR_REASONS(SENTENCE)};

const char *hr_route_name(int route)
{
    return route >= 0 && (size_t)route < HR_COUNT_OF(route_names) ? route_names[route] : NULL;
}

/* By hand, because snprintf's time shows in a small read. */
static void write_sentence(char sentence[HR_REASON_MAX], const char *opening, const char *detail)
{
    char *end = stpcpy(sentence, opening);
    if (detail != NULL) {
        *end++ = ' ';
        end = mempcpy(end, detail, strnlen(detail, HR_REASON_MAX - 2 - (size_t)(end - sentence)));
        memcpy(end, ".", 2);
    }
}

size_t hr_write_reasons(hr_reasons reasons, const char *const details[HR_REASON_COUNT],
                        char sentences[HR_MAX_REASONS][HR_REASON_MAX])
{
    size_t count = 0;
    for (; reasons != 0 && count < HR_MAX_REASONS; reasons &= reasons - 1) {
        int reason = __builtin_ctzll(reasons);
        write_sentence(sentences[count++], openings[reason], details[reason]);
    }
    return count;
}

hr_reasons hr_reasons_with_details(void)
{
    hr_reasons reasons = 0;
    for (int reason = 0; reason < HR_REASON_COUNT; reason++) {
        reasons |= (hr_reasons)(strchr(openings[reason], '\0')[-1] == ':') << reason;
    }
    return reasons;
}
