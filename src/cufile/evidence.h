/*
 * Tells which path cuFile took. No call says so, but cuFile counts each GPU's operations by path.
 * The counters are the whole process's, so a window around a transfer also holds whatever else ran
 * in it: it proves DMA only if nothing in it went any other way.
 */
#ifndef HR_CUFILE_EVIDENCE_H
#define HR_CUFILE_EVIDENCE_H

#include "cufile/handle.h"
#include "gpu/context.h"
#include "headrace/report.h"
#include "storage/operation.h"

/* Both are needed to switch the counters on. */
void hr_evidence_prepare(void); /* before cuFileDriverOpen */
void hr_evidence_start(void);   /* after it */

/* Whether the layout of that version's counters is known. */
bool hr_evidence_knows_version(int version);

/* Call these around each cuFile call, so that a window shows whether cuFile counted them all. */
void hr_evidence_call_started(enum hr_direction direction);
void hr_evidence_call_ended(enum hr_direction direction, uint64_t moved);

enum hr_counter {
    HR_COUNTER_BYTES,
    HR_COUNTER_OPERATIONS,
    HR_COUNTER_NVFS,
    HR_COUNTER_P2P,
    HR_COUNTER_POSIX,
    HR_COUNTER_UNALIGNED,
    HR_COUNTER_INDIRECT, /* dynamic routing, holes and inline data, which may pass the host */
    HR_COUNTER_ERRORS,
    HR_COUNTER_COUNT
};

/* The counters of one direction at one moment. */
struct hr_cufile_reading {
    const char *obstacle; /* if not NULL, the rest means nothing */
    uint64_t this_gpu[HR_COUNTER_COUNT];
    uint64_t all_gpus[HR_COUNTER_COUNT];
    uint64_t batches[HR_COUNTER_COUNT]; /* entries, which are not counted by GPU or direction */
    uint64_t handles;                   /* ever registered; it falls only in a reset */
    /*
     * The bytes that cuFile has counted, less those that our calls have moved. Only uncounted work
     * can lower it from what it last was with no call of ours running.
     */
    int64_t surplus;
    int64_t surplus_at_rest;
};

/* cuFile must be open. */
void hr_evidence_take(const struct hr_context *context, enum hr_direction direction,
                      struct hr_cufile_reading *reading);

struct hr_cufile_verdict {
    hr_route route;
    const char *doubt;       /* a static clause, for HR_ROUTE_CUFILE_UNVERIFIED */
    hr_cufile_counts counts; /* how far this GPU's counters rose */
};

/* For a transfer that did `work` between the readings. A pure function. */
struct hr_cufile_verdict hr_evidence_judge(const struct hr_cufile_reading *before,
                                           const struct hr_cufile_reading *after,
                                           const struct hr_cufile_work *work);

void hr_cufile_counts_add(hr_cufile_counts *sum, const hr_cufile_counts *more);

#endif
