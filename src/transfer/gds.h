/* A transfer's dealings with cuFile: whether to use it, its chunks, and the verdict on them. */
#ifndef HR_TRANSFER_GDS_H
#define HR_TRANSFER_GDS_H

#include <stdatomic.h>

#include "cufile/evidence.h"
#include "transfer/plan.h"

struct hr_transfer;

/* Zero at first. */
struct hr_gds {
    char obstacle[HR_REASON_MAX]; /* why GDS is ruled out, as a clause, or "" */
    struct hr_cufile_reading before;
    _Atomic uint64_t calls;
    _Atomic uint64_t call_bytes;
    _Atomic uint64_t batch_entries;
    _Atomic uint64_t registered_bytes;
    _Atomic uint64_t aligned_bytes;
    atomic_bool saw_posix;
    atomic_bool gave_up;
    struct hr_cufile_verdict verdict;
};

/* Whether the settings rule out the other routes for GPU memory. */
bool hr_gds_is_demanded(const struct hr_settings *settings);

/* With require_gds, fails with every obstacle that shows without loading cuFile. */
int hr_gds_check(struct hr_transfer *transfer);

/* How far to plan for cuFile, as far as can be told without loading it. */
enum hr_cufile_use hr_gds_choose(struct hr_transfer *transfer);

/* What the next two return where the other routes have to do the work instead. */
#define HR_GDS_DECLINED 1

/* For a plan with cuFile's chunks: opens cuFile, registers the file and starts the evidence. */
int hr_gds_begin(struct hr_transfer *transfer);

/* Thread-safe. */
int hr_gds_move(struct hr_transfer *transfer, const struct hr_chunk *chunk);

/* Once no chunk moves, gives the verdict on cuFile's bytes. With require_gds, any but gds fails. */
int hr_gds_end(struct hr_transfer *transfer);

#endif
