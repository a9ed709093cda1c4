#include "observe/check/result.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

struct entry {
    hr_finding finding;
    bool doubts_verdict;
};

struct hr_check_result {
    struct hr_array entries;
    struct hr_array strings; /* that the findings point to */
    hr_verdict verdict;
};

static struct entry *entry_at(const hr_check_result *result, size_t index)
{
    return (struct entry *)result->entries.items + index;
}

hr_check_result *hr_check_result_new(void)
{
    return calloc(1, sizeof(hr_check_result));
}

void hr_note_finding(struct hr_survey *survey, hr_finding finding)
{
    const char **strings[] = {&finding.subject, &finding.value, &finding.meaning,
                              &finding.remedy,  &finding.gpu,   &finding.origin};
    for (size_t i = 0; i < HR_COUNT_OF(strings); i++) {
        if (*strings[i] != NULL) {
            char *copy = strdup(*strings[i]);
            *strings[i] = copy;
            survey->out_of_memory |= hr_array_keep(&survey->result->strings, copy) != 0;
        }
    }
    struct entry *entry =
        survey->out_of_memory ? NULL : hr_array_add(&survey->result->entries, sizeof *entry);
    if (entry == NULL) {
        survey->out_of_memory = true;
        return;
    }
    finding.topic = survey->topic;
    *entry = (struct entry){.finding = finding};
}

void hr_note(struct hr_survey *survey, hr_finding_status status, const char *subject,
             const char *value, const char *meaning, const char *remedy)
{
    hr_note_finding(survey, (hr_finding){.status = status,
                                         .subject = subject,
                                         .value = value,
                                         .meaning = meaning,
                                         .remedy = remedy});
}

void hr_note_unreadable(struct hr_survey *survey, const char *subject, const char *path)
{
    hr_note(survey, HR_FINDING_UNKNOWN, subject, "unknown",
            hr_survey_format(survey, "/%s is missing, unreadable or malformed.", path),
            "Run the check where it can be read, such as outside the container.");
}

void hr_doubt_verdict(struct hr_survey *survey)
{
    if (!survey->out_of_memory) {
        entry_at(survey->result, survey->result->entries.count - 1)->doubts_verdict = true;
    }
}

static const hr_finding *first_with(const hr_check_result *result, hr_finding_status status)
{
    for (size_t i = 0; i < result->entries.count; i++) {
        const struct entry *entry = entry_at(result, i);
        if (entry->finding.status == status &&
            (status != HR_FINDING_UNKNOWN || entry->doubts_verdict)) {
            return &entry->finding;
        }
    }
    return NULL;
}

void hr_draw_verdict(hr_check_result *result)
{
    const hr_finding *problem = first_with(result, HR_FINDING_PROBLEM);
    const hr_finding *doubt = first_with(result, HR_FINDING_UNKNOWN);
    if (problem != NULL) {
        result->verdict = (hr_verdict){HR_GDS_IMPOSSIBLE, problem->meaning, problem};
    } else if (doubt != NULL) {
        result->verdict = (hr_verdict){HR_GDS_UNKNOWN, doubt->meaning, doubt};
    } else {
        result->verdict = (hr_verdict){
            HR_GDS_POSSIBLE,
            "The GPU, its driver, cuFile, the kernel and at least one file system are ready.",
            first_with(result, HR_FINDING_WARNING)};
    }
}

const hr_finding *hr_check_finding(const hr_check_result *result, size_t index)
{
    return index < result->entries.count ? &entry_at(result, index)->finding : NULL;
}

const hr_verdict *hr_check_verdict(const hr_check_result *result)
{
    return &result->verdict;
}

void hr_check_free(hr_check_result *result)
{
    if (result == NULL) {
        return;
    }
    hr_array_free_kept(&result->strings);
    free(result->entries.items);
    free(result);
}

const char *hr_finding_status_name(int status)
{
    static const char *const names[] = {
        [HR_FINDING_OK] = "ok",           [HR_FINDING_INFO] = "info",
        [HR_FINDING_WARNING] = "warning", [HR_FINDING_PROBLEM] = "problem",
        [HR_FINDING_UNKNOWN] = "unknown",
    };
    return status >= 0 && (size_t)status < HR_COUNT_OF(names) ? names[status] : NULL;
}
