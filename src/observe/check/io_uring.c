/* Whether O_DIRECT transfers can use io_uring. GDS does not depend on it. */
#include "base/clock.h"
#include "observe/check/topics.h"
#include "storage/ring.h"

/* The values of kernel.io_uring_disabled, which came with Linux 6.6. */
enum {
    ALLOWED = 0,
    ONLY_FOR_GROUP = 1,
    DISABLED = 2
};

static const char subject[] = "queued I/O";

/* An empty batch sets a ring up exactly as a transfer would. Returns the refusal's errno, or 0. */
static int try_ring(void)
{
    uint64_t start = hr_now();
    hr_ring_run(-1, HR_READ, NULL, 0);
    return hr_ring_refusal_since(start);
}

static void note_refusal(struct hr_survey *survey, const char *value, const char *remedy)
{
    hr_note(survey, HR_FINDING_WARNING, subject, value,
            "Where io_uring is refused, O_DIRECT runs on threads, which may cost more CPU time.",
            remedy);
}

void hr_examine_io_uring(struct hr_survey *survey)
{
    bool is_this_machine = *survey->root == '\0';
    int refusal = is_this_machine ? try_ring() : 0;
    long policy;
    if (!hr_survey_number(survey, "proc/sys/kernel", "io_uring_disabled", &policy)) {
        policy = -1;
    }
    if (is_this_machine && refusal == 0) {
        hr_note(survey, HR_FINDING_OK, subject, "available",
                "O_DIRECT transfers can keep several operations in flight on each thread.", NULL);
    } else if (refusal == ENOPKG) {
        note_refusal(
            survey, "no liburing",
            "Install liburing 2. If Headrace was built without its header, build it again.");
    } else if (policy == ONLY_FOR_GROUP) {
        note_refusal(survey, "restricted by sysctl",
                     "Join the group in kernel.io_uring_group, or set kernel.io_uring_disabled "
                     "to 0.");
    } else if (policy == DISABLED) {
        note_refusal(survey, "disabled by sysctl", "Set kernel.io_uring_disabled to 0.");
    } else if (is_this_machine) {
        note_refusal(survey, hr_survey_format(survey, "refused: %s", hr_errno_text(refusal)),
                     "Allow the io_uring system calls in the seccomp profile. Before Linux 5.12, "
                     "also raise the limit on locked memory.");
    } else {
        hr_note(survey, HR_FINDING_UNKNOWN, subject, "unknown",
                policy == ALLOWED ? "The sysctl allows it, but a seccomp filter may not."
                                  : "Only an attempt shows whether the kernel allows it.",
                "Run the check on that machine itself.");
    }
}
