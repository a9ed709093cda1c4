/* The cuFile library that this process would use. */
#include "cufile/evidence.h"
#include "cufile/library.h"
#include "observe/check/mounts.h"
#include "observe/check/topics.h"

#define FIRST_WITH_COUNTERS 1150

static void note_library(struct hr_survey *survey)
{
    if (survey->cufile_error.code < 0) {
        hr_note(survey, HR_FINDING_PROBLEM, "library", "not usable",
                hr_survey_format(survey, "GDS needs NVIDIA's library, but %s.",
                                 survey->cufile_error.cause),
                "Install it with the CUDA toolkit or with `pip install nvidia-cufile`, and put "
                "the folder of libcufile.so.0 in LD_LIBRARY_PATH.");
        return;
    }
    int version = hr_cufile.version;
    const char *value =
        hr_survey_format(survey, "%s at %s", hr_cufile.version_name, hr_cufile.path);
    if (hr_evidence_knows_version(version)) {
        hr_note(survey, HR_FINDING_OK, "library", value,
                "It has the counters that prove which path a transfer took.", NULL);
    } else if (version >= FIRST_WITH_COUNTERS) {
        hr_note(
            survey, HR_FINDING_WARNING, "library", value,
            "It is newer than this Headrace, which cannot read its counters and so cannot prove "
            "which path a transfer took.",
            "Install a newer Headrace, or an older cuFile.");
    } else {
        hr_note(survey, HR_FINDING_WARNING, "library", value,
                "It lacks the counters that prove which path a transfer took.",
                "Install cuFile 1.15 or later.");
    }
}

static void note_udev(struct hr_survey *survey)
{
    const char *remedy = survey->in_container ? "Mount the host's /run/udev, read-only, in the "
                                                "container."
                                              : "Run udev. In a container, mount the host's "
                                                "/run/udev read-only.";
    if (survey->has_udev) {
        hr_note(survey, HR_FINDING_OK, "/run/udev", "present",
                "cuFile identifies block devices by udev's records.", NULL);
    } else if (survey->cufile_error.code == 0 && hr_cufile.version / 10 == 115 &&
               hr_mounts_find_user_rdma(survey->mounts) == NULL) {
        hr_note(survey, HR_FINDING_PROBLEM, "/run/udev", "missing",
                "cuFile 1.15 refuses every file when /run/udev is missing.", remedy);
    } else {
        hr_note(survey, HR_FINDING_WARNING, "/run/udev", "missing",
                "Without udev's records, cuFile refuses files on block devices.", remedy);
    }
}

void hr_examine_cufile(struct hr_survey *survey)
{
    note_library(survey);
    note_udev(survey);
}
