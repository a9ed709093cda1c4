/* The words in a report. */
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "transfer/reason.h"

static const char *const route_names[] = {
    [HR_ROUTE_BUFFERED] = "buffered",
    [HR_ROUTE_ODIRECT] = "odirect",
};

#define CHECK_LENGTH(name, sentence)                                                               \
    _Static_assert(sizeof(sentence) <= HR_REASON_MAX, #name " is too long for a report");
HR_REASONS(CHECK_LENGTH)

#define SENTENCE(name, sentence) (sentence),
static const char *const sentences[] = {HR_REASONS(SENTENCE)};

const char *hr_route_name(int route)
{
    return route >= 0 && (size_t)route < HR_COUNT_OF(route_names) ? route_names[route] : NULL;
}

void hr_report_set_reasons(hr_report *report, uint32_t reasons,
                           const char *const details[HR_REASON_COUNT])
{
    report->reason_count = 0;
    for (int reason = 0; reason < HR_REASON_COUNT; reason++) {
        if ((reasons >> reason & 1) == 0 || report->reason_count == HR_MAX_REASONS) {
            continue;
        }
        char *text = report->reasons[report->reason_count++];
        if (details[reason] != NULL) {
            snprintf(text, HR_REASON_MAX, "%s %s.", sentences[reason], details[reason]);
        } else {
            memcpy(text, sentences[reason], strlen(sentences[reason]) + 1);
        }
    }
}
