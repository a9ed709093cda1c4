/* Collects the findings, and draws the verdict from them. */
#ifndef HR_OBSERVE_CHECK_RESULT_H
#define HR_OBSERVE_CHECK_RESULT_H

#include "observe/check/survey.h"

/* NULL if memory has run out. */
hr_check_result *hr_check_result_new(void);

/* Adds a copy of the finding, under the survey's topic. */
void hr_note_finding(struct hr_survey *survey, hr_finding finding);

/* The same for the usual members. A problem's meaning may become the verdict's reason. */
void hr_note(struct hr_survey *survey, hr_finding_status status, const char *subject,
             const char *value, const char *meaning, const char *remedy);

/* Notes that `path`, under the root, cannot be read or makes no sense. */
void hr_note_unreadable(struct hr_survey *survey, const char *subject, const char *path);

/* Says that the verdict depends on the last finding, which is unknown. */
void hr_doubt_verdict(struct hr_survey *survey);

/* Call it once, after the last finding. */
void hr_draw_verdict(hr_check_result *result);

#endif
