/*
 * Evidence from the kernel, for a cuFile without counters. Linux tallies the bytes that pass
 * through read and write calls. The compatibility mode makes such calls; nvidia-fs and the RDMA
 * file systems are driven by ioctl, which the tally leaves out.
 */
#ifndef HR_CUFILE_IO_TALLY_H
#define HR_CUFILE_IO_TALLY_H

#include "cufile/platform.h"
#include "storage/operation.h"

struct hr_io_tally {
    bool is_kept;
    uint64_t process;
    uint64_t thread; /* of the calling thread */
};

struct hr_io_tally hr_io_tally_take(enum hr_direction direction);

/*
 * Whether `nbytes`, which this thread has had moved since `before`, went through read or write
 * calls. Unknown if other threads' calls could account for them.
 */
enum hr_answer hr_io_tally_includes(const struct hr_io_tally *before, enum hr_direction direction,
                                    uint64_t nbytes);

#endif
