/* A transfer's dealings with cuFile: whether to use it, its chunks, and the verdict on them. */
#ifndef HR_ROUTES_CUFILE_CUFILE_H
#define HR_ROUTES_CUFILE_CUFILE_H

#include <stdatomic.h>

#include "cufile/evidence.h"
#include "cufile/mount.h"
#include "plan/plan.h"

struct hr_transfer;

/* Zero at first. */
struct hr_gds {
    char obstacle[HR_REASON_MAX]; /* why GDS is ruled out, as a clause, or "" */
    bool is_barred;               /* by an obstacle that is no guess */
    bool is_explained;            /* the transfer will not run */
    struct hr_mount_use use;
    struct hr_range probed; /* moved before the plan was made; for a pack, only its length counts */

    bool is_probing;
    bool awaits_verdict;
    atomic_bool has_failed; /* cuFile refused the file, or a call */
    struct hr_cufile_reading before;
    _Atomic uint64_t calls;
    _Atomic uint64_t call_bytes;
    _Atomic uint64_t batch_entries;
    _Atomic uint64_t registered_bytes;
    atomic_bool saw_posix;
    _Atomic(const char *) why_given_up; /* in mid-transfer, or NULL */
    struct hr_cufile_verdict verdict;
};

/* Whether the settings rule out the other routes for GPU memory. */
bool hr_gds_is_demanded(const struct hr_settings *settings);

/* With require_gds, fails with every obstacle that is certain without loading cuFile. */
int hr_gds_check(struct hr_transfer *transfer);

/* Sets in the facts how far to plan for cuFile, as far as can be told without loading it. */
int hr_gds_choose(struct hr_transfer *transfer);

/* Adds a clause to the report's account of why GDS is ruled out. Ignores NULL. */
void hr_gds_add_obstacle(struct hr_transfer *transfer, const char *clause);

/* Sends later transfers on the handle straight to the other routes. Thread-safe. */
void hr_gds_set_aside(const struct hr_transfer *transfer, const char *cause);

/* What the next four return where the other routes have to do the work instead. */
#define HR_GDS_DECLINED 1

/* For a plan with cuFile's chunks: opens cuFile. */
int hr_gds_open(struct hr_transfer *transfer);

/* Then registers the file and starts the evidence. */
int hr_gds_begin(struct hr_transfer *transfer);

/* Thread-safe. */
int hr_gds_move(struct hr_transfer *transfer, const struct hr_chunk *chunk);

/* The last step of that, for calls that moved `nbytes` or else failed with `rc`. Thread-safe. */
int hr_gds_account(struct hr_transfer *transfer, int rc, uint64_t nbytes,
                   const struct hr_cufile_work *work);

/* The verdict on what has moved so far. Thread-safe. */
struct hr_cufile_verdict hr_gds_judge(struct hr_transfer *transfer);

/* Makes it the report's, once cuFile is to move no more. With require_gds, any but gds fails. */
int hr_gds_settle(struct hr_transfer *transfer, struct hr_cufile_verdict verdict);

/* Once no chunk moves, judges and settles, if that is still to do. */
int hr_gds_end(struct hr_transfer *transfer);

#endif
