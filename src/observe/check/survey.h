/*
 * One run of the check: it reads the machine's files and collects the findings.
 *
 * The survey owns all memory that these functions return, until it ends. If memory runs out they
 * return harmless results and the check fails at its end, so that no topic has to handle that.
 */
#ifndef HR_OBSERVE_CHECK_SURVEY_H
#define HR_OBSERVE_CHECK_SURVEY_H

#include "base/array.h"
#include "base/error.h"
#include "base/text.h"
#include "cufile/platform.h"
#include "headrace/check.h"

struct hr_survey {
    const char *root;
    const char *topic; /* of the findings noted from now on */
    hr_check_result *result;
    struct hr_array scratch; /* all that these functions have returned */
    bool out_of_memory;

    /* What several topics need, gathered before the first. */
    bool has_procfs; /* without it, a missing file says nothing about the machine */
    bool in_container;
    bool has_udev;
    enum hr_nvidia_fs nvidia_fs;
    enum hr_answer kernel_p2pdma;
    bool is_arm; /* where cuFile takes Grace's C2C link in the place of P2PDMA */
    struct hr_cufile_config config;
    struct hr_saved_error config_error; /* its code is 0 if there is none */
    struct hr_saved_error cufile_error; /* likewise, from loading the library */
    const struct hr_pci *pci;
    const struct hr_mounts *mounts;
};

struct hr_names {
    const char **items;
    size_t count;
    bool is_readable;
};

/* Zeroed. NULL if memory has run out. */
void *hr_survey_alloc(struct hr_survey *survey, size_t count, size_t size);

const char *hr_survey_format(struct hr_survey *survey, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));

/* Such as "256 MiB". */
const char *hr_survey_format_size(struct hr_survey *survey, uint64_t bytes);

/* Paths are relative to the root. Where there is a `folder` too, `name` is relative to that. */

/* With a mode as for access(2). */
bool hr_survey_can_access(struct hr_survey *survey, const char *path, int mode);
bool hr_survey_has(struct hr_survey *survey, const char *folder, const char *name);

/* A regular file's bytes, with a terminator. NULL if it cannot be read, but not if it is empty. */
char *hr_survey_bytes(struct hr_survey *survey, const char *folder, const char *name,
                      size_t *length);

/* The same, less trailing white space. NULL also if it holds a NUL byte. */
char *hr_survey_text(struct hr_survey *survey, const char *folder, const char *name);

/* False unless the whole file is one number, in decimal or with 0x. */
bool hr_survey_number(struct hr_survey *survey, const char *folder, const char *name, long *number);

/* The rest of the line that starts with `key`, less leading blanks. NULL if there is none. */
const char *hr_survey_field(struct hr_survey *survey, const char *folder, const char *name,
                            const char *key);

/* A symbolic link's target, or NULL. */
char *hr_survey_link(struct hr_survey *survey, const char *folder, const char *name);

/* A folder's entries, sorted. */
struct hr_names hr_survey_list(struct hr_survey *survey, const char *path);

/* The findings, which check.c collects. */

/* Adds a copy of the finding, under the survey's topic. */
void hr_note_finding(struct hr_survey *survey, hr_finding finding);

/* The same for the usual members. A problem's meaning may become the verdict's reason. */
void hr_note(struct hr_survey *survey, hr_finding_status status, const char *subject,
             const char *value, const char *meaning, const char *remedy);

/* Notes that `path`, under the root, cannot be read or makes no sense. */
void hr_note_unreadable(struct hr_survey *survey, const char *subject, const char *path);

/* Says that the verdict depends on the last finding, which is unknown. */
void hr_doubt_verdict(struct hr_survey *survey);

#endif
