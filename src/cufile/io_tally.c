#include "cufile/io_tally.h"

#include "base/sysfile.h"

struct hr_io_tally hr_io_tally_take(enum hr_direction direction)
{
    const char *key = direction == HR_READ ? "rchar:" : "wchar:";
    struct hr_io_tally tally = {0};
    uint64_t read_so_far = 0;
    /* Sandboxes may show zeros for ever. A true tally has at least the readings before the last. */
    tally.is_kept = hr_sysfile_field("/proc/self", "io", key, &tally.process) &&
                    hr_sysfile_field("/proc/thread-self", "io", key, &tally.thread) &&
                    hr_sysfile_field("/proc/thread-self", "io", "rchar:", &read_so_far) &&
                    read_so_far > 0;
    return tally;
}

enum hr_answer hr_io_tally_includes(const struct hr_io_tally *before, enum hr_direction direction,
                                    uint64_t nbytes)
{
    struct hr_io_tally after = hr_io_tally_take(direction);
    if (!before->is_kept || !after.is_kept) {
        return HR_ANSWER_UNKNOWN;
    }
    if (after.thread - before->thread >= nbytes) {
        return HR_ANSWER_YES;
    }
    /* cuFile may hand the work to threads of its own. */
    return after.process - before->process < nbytes ? HR_ANSWER_NO : HR_ANSWER_UNKNOWN;
}
