#include "observe/check/result.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

struct entry {
    hr_finding finding;
    char *strings; /* all of the finding's, in one block */
    bool doubts_verdict;
};

struct hr_check_result {
    struct entry *entries;
    size_t count;
    size_t capacity;
    hr_verdict verdict;
};

hr_check_result *hr_check_result_new(void)
{
    return calloc(1, sizeof(hr_check_result));
}

static bool make_room(hr_check_result *result)
{
    if (result->count < result->capacity) {
        return true;
    }
    size_t capacity = hr_max(64, 2 * result->capacity);
    struct entry *entries = reallocarray(result->entries, capacity, sizeof *entries);
    if (entries == NULL) {
        return false;
    }
    result->entries = entries;
    result->capacity = capacity;
    return true;
}

/* Points the finding at copies of its strings, and returns their block or NULL. */
static char *copy_strings(hr_finding *finding)
{
    const char **members[] = {&finding->subject, &finding->value, &finding->meaning,
                              &finding->remedy,  &finding->gpu,   &finding->origin};
    size_t size = 1;
    for (size_t i = 0; i < HR_COUNT_OF(members); i++) {
        size += *members[i] != NULL ? strlen(*members[i]) + 1 : 0;
    }
    char *block = malloc(size);
    char *next = block;
    for (size_t i = 0; block != NULL && i < HR_COUNT_OF(members); i++) {
        if (*members[i] != NULL) {
            size_t bytes = strlen(*members[i]) + 1;
            *members[i] = memcpy(next, *members[i], bytes);
            next += bytes;
        }
    }
    return block;
}

void hr_note_finding(struct hr_survey *survey, hr_finding finding)
{
    hr_check_result *result = survey->result;
    char *strings = make_room(result) ? copy_strings(&finding) : NULL;
    if (strings == NULL) {
        survey->out_of_memory = true;
        return;
    }
    finding.topic = survey->topic;
    result->entries[result->count++] = (struct entry){.finding = finding, .strings = strings};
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
        survey->result->entries[survey->result->count - 1].doubts_verdict = true;
    }
}

static const hr_finding *first_with(const hr_check_result *result, hr_finding_status status)
{
    for (size_t i = 0; i < result->count; i++) {
        const struct entry *entry = &result->entries[i];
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
    return index < result->count ? &result->entries[index].finding : NULL;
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
    for (size_t i = 0; i < result->count; i++) {
        free(result->entries[i].strings);
    }
    free(result->entries);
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
