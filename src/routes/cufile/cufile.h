/* The route through cuFile: its state in a transfer, its chunks, and the verdict on them. */
#ifndef HR_ROUTES_CUFILE_CUFILE_H
#define HR_ROUTES_CUFILE_CUFILE_H

#include "cufile/evidence.h"
#include "routes/cufile/choice.h"

struct hr_gds {
    struct hr_transfer *transfer;
    struct hr_gds_choice choice;
    bool is_probing;
    bool has_probed; /* a probe has moved some bytes, and taken them out of the extents */
    bool awaits_verdict;
    atomic_bool has_failed;             /* cuFile refused the file, or a call */
    _Atomic(const char *) why_given_up; /* why the run left cuFile midway, or NULL */

    /* The evidence. */
    struct hr_cufile_reading before;
    _Atomic uint64_t nbytes;
    _Atomic uint64_t calls;
    _Atomic uint64_t call_bytes;
    _Atomic uint64_t batch_entries;
    _Atomic uint64_t registered_bytes;
    atomic_bool saw_posix;
};

/* Any function that moves or prepares returns HR_DECLINED if the other routes must do the work. */

/* Opens cuFile. */
int hr_gds_open(struct hr_gds *gds);

/* Once it is open, registers the file and starts the evidence. */
int hr_gds_attach(struct hr_gds *gds);

/*
 * Opens and attaches, and keeps the run out of cuFile's compatibility mode. On a mount that is not
 * known yet, one task goes through cuFile alone, and its evidence decides the route of the rest.
 */
int hr_gds_start(struct hr_gds *gds);

/* Thread-safe. */
int hr_gds_move(struct hr_gds *gds, const struct hr_chunk *chunk);

/* Counts calls that moved `nbytes`, or judges their failure `rc`. Thread-safe. */
int hr_gds_account(struct hr_gds *gds, int rc, uint64_t nbytes, const struct hr_cufile_work *work);

/* The verdict on what has moved so far. Thread-safe. */
struct hr_cufile_verdict hr_gds_judge(struct hr_gds *gds);

/* Tallies the verdict, once cuFile is to move no more. With require_gds, any but gds fails. */
int hr_gds_settle(struct hr_gds *gds, struct hr_cufile_verdict verdict);

/* Sends later calls on the handle straight to the other routes. Thread-safe. */
void hr_gds_set_aside(const struct hr_transfer *transfer, const char *cause);

/* For an explanation with cuFile's chunks: the route that they should be found to take, and why. */
hr_route hr_gds_predict(const struct hr_transfer *transfer, bool is_registered);

#endif
