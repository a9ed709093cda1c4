/* The settings that cuFile would run with, where each comes from, and those that do nothing. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "cufile/library.h"
#include "observe/check/topics.h"

#define COMPAT_KEY "properties.allow_compat_mode"
#define COMPAT_VARIABLE "CUFILE_ALLOW_COMPAT_MODE"
#define PATH_VARIABLE "CUFILE_ENV_PATH_JSON"
#define LOG_VARIABLE "CUFILE_LOGFILE_PATH"
#define FIRST_TO_IGNORE_COMPAT_VARIABLE 1170

static const char use_compat_key[] = "Set " COMPAT_KEY " in cufile.json instead.";

static const struct {
    const char *key;
    const char *meaning;
} meanings[] = {
    {"logging.dir", "The folder of cuFile's log."},
    {"logging.file", "The path of cuFile's log."},
    {"logging.level", "How much cuFile logs."},
    {"profile.cufile_stats", "How much cuFile counts; 3 tells the paths apart."},
    {"execution.parallel_io", "Whether cuFile splits large requests among its threads."},
    {"execution.max_io_threads", "cuFile's threads for each GPU."},
    {"execution.max_io_queue_depth", "How many parts can wait for those threads."},
    {"execution.min_io_threshold_size_kb", "The size above which a request is split."},
    {"execution.max_request_parallelism", "The most parts that a request is split into."},
    {COMPAT_KEY, "Whether cuFile copies through host memory where GDS fails."},
    {"properties.force_compat_mode", "Whether cuFile always copies through host memory."},
    {"properties.use_pci_p2pdma", "Whether cuFile tries the kernel's P2PDMA."},
    {"properties.max_direct_io_size_kb", "The largest operation that cuFile gives the storage."},
    {"properties.max_device_cache_size_kb", "The GPU memory for cuFile's bounce buffers."},
    {"properties.per_buffer_cache_size_kb", "The size of each bounce buffer."},
    {"properties.max_device_pinned_mem_size_kb", "The GPU memory that a process can register."},
    {"properties.io_batchsize", "The most operations in a batch."},
    {"properties.io_priority", "The priority of cuFile's streams."},
    {"miscellaneous.skip_topology_detection", "Whether cuFile skips mapping the PCI tree."},
    {"miscellaneous.stream_memops_bypass", "Whether cuFile avoids stream memory operations."},
};

static const char *meaning_of(const char *key)
{
    for (size_t i = 0; i < HR_COUNT_OF(meanings); i++) {
        if (strcmp(key, meanings[i].key) == 0) {
            return meanings[i].meaning;
        }
    }
    return "Left to cuFile, which ignores the names that it does not know.";
}

/* The output gets pasted into bug reports, and this key guards access to memory over RDMA. */
static const char *unless_secret(const char *name, const char *value)
{
    return strcasestr(name, "dc_key") != NULL ? "(hidden)" : value;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value != NULL && *value != '\0' ? value : NULL;
}

static bool honours_compat_variable(const struct hr_survey *survey)
{
    return survey->cufile_error.code == 0 && hr_cufile.version < FIRST_TO_IGNORE_COMPAT_VARIABLE;
}

static void note_file(struct hr_survey *survey)
{
    bool is_chosen = variable(PATH_VARIABLE) != NULL;
    hr_finding finding = {.status = HR_FINDING_OK,
                          .subject = "file",
                          .value = survey->config.path,
                          .meaning = "It overrides the defaults, and variables override it.",
                          .origin = is_chosen ? PATH_VARIABLE : "default"};
    if (survey->config_error.code < 0) {
        finding.status = HR_FINDING_PROBLEM;
        finding.meaning = hr_survey_format(survey, "%s. The settings below leave the file out.",
                                           survey->config_error.cause);
        finding.remedy = "Correct it. It is JSON with comments, but without trailing commas.";
    } else if (!survey->config.has_file) {
        finding.status = is_chosen ? HR_FINDING_WARNING : HR_FINDING_INFO;
        finding.meaning = "There is no such file, so cuFile uses its built-in defaults. Those "
                          "below are the documented ones, from which some releases differ.";
        finding.remedy = is_chosen ? "Correct " PATH_VARIABLE ", or unset it." : NULL;
    }
    hr_note_finding(survey, finding);
}

static void note_entry(struct hr_survey *survey, const struct hr_cufile_entry *entry)
{
    hr_finding finding = {.status = HR_FINDING_INFO,
                          .subject = entry->key,
                          .value = unless_secret(entry->key, entry->value),
                          .meaning = meaning_of(entry->key),
                          .origin = entry->origin};
    bool is_log_file = strcmp(entry->key, "logging.file") == 0;
    if (is_log_file && strcmp(entry->origin, "file") != 0) {
        finding.subject = LOG_VARIABLE; /* The key is only Headrace's name for the variable. */
    } else if (is_log_file) {
        finding.status = HR_FINDING_WARNING;
        finding.meaning = "cuFile has no such key.";
        finding.remedy = "Set logging.dir or " LOG_VARIABLE " instead.";
    } else if (hr_has_word(entry->key, ".", "use_compat_mode")) {
        finding.status = HR_FINDING_WARNING;
        finding.meaning = "cuFile ignores this key, although gdscheck prints that name.";
        finding.remedy = use_compat_key;
    } else if (strcmp(entry->key, COMPAT_KEY) == 0 && variable(COMPAT_VARIABLE) != NULL &&
               honours_compat_variable(survey)) {
        finding.value = variable(COMPAT_VARIABLE);
        finding.origin = COMPAT_VARIABLE;
    }
    hr_note_finding(survey, finding);
}

static void note_compat_variable(struct hr_survey *survey)
{
    const char *value = variable(COMPAT_VARIABLE);
    if (value == NULL || honours_compat_variable(survey)) {
        return;
    }
    hr_note(survey, survey->cufile_error.code == 0 ? HR_FINDING_WARNING : HR_FINDING_UNKNOWN,
            COMPAT_VARIABLE, value, "From 1.17 on, cuFile ignores this variable.", use_compat_key);
}

static bool is_reported(const struct hr_cufile_config *config, const char *name)
{
    for (size_t i = 0; i < config->count; i++) {
        if (strcmp(config->entries[i].origin, name) == 0) {
            return true;
        }
    }
    return strcmp(name, PATH_VARIABLE) == 0 || strcmp(name, COMPAT_VARIABLE) == 0;
}

static void note_other_variables(struct hr_survey *survey)
{
    for (char **entry = environ; entry != NULL && *entry != NULL; entry++) {
        if (!hr_starts_with(*entry, "CUFILE_")) {
            continue;
        }
        const char *name = hr_survey_format(survey, "%.*s", (int)strcspn(*entry, "="), *entry);
        const char *value = variable(name);
        if (value != NULL && !is_reported(&survey->config, name)) {
            hr_note_finding(survey, (hr_finding){.status = HR_FINDING_INFO,
                                                 .subject = name,
                                                 .value = unless_secret(name, value),
                                                 .meaning = meaning_of(name),
                                                 .origin = name});
        }
    }
}

void hr_examine_cufile_settings(struct hr_survey *survey)
{
    note_file(survey);
    for (size_t i = 0; i < survey->config.count; i++) {
        note_entry(survey, &survey->config.entries[i]);
    }
    note_other_variables(survey);
    note_compat_variable(survey);
}
