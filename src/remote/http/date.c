#include "remote/http/date.h"

#include <string.h>

#include "base/clock.h"
#include "remote/http/curl.h"

static uint64_t to_nanoseconds(time_t seconds)
{
    return seconds > 0 ? (uint64_t)seconds * HR_SECOND : 0;
}

uint64_t hr_parse_http_date(const char *text)
{
    return to_nanoseconds(hr_curl.getdate(text, NULL));
}

bool hr_parse_iso_date(const char *text, uint64_t *time)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (rest == NULL) {
        return false;
    }
    /* One with no zone is in UTC. */
    bool has_zone = strptime(rest + strspn(rest, ".0123456789"), "%z", &parts) != NULL;
    long offset = has_zone ? parts.tm_gmtoff : 0;
    *time = to_nanoseconds(timegm(&parts) - offset);
    return true;
}
