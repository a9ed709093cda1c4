/*
 * Reads units in batches, and decodes some while it reads the next, in bounded memory. It runs as
 * steps of a call, and everything but the reads happens on the thread that drives that.
 *
 *   read -> advance, wait, advance, ... -> place
 *
 * Batches advance side by side, and are placed in their order. Errors have their cause alone.
 */
#ifndef HR_COLUMNAR_PIPELINE_H
#define HR_COLUMNAR_PIPELINE_H

#include "base/range.h"
#include "columnar/data_file.h"
#include "columnar/segments.h"

struct hr_unit_batch;

/* What `advance` returns, unless it is an error or HR_NO_ROOM. After that it is called again. */
enum {
    HR_ADVANCE_AGAIN = 2, /* once the queue has done its work */
    HR_ADVANCE_PLACE = 3, /* the segments have been measured, and are sound */
};

struct hr_unit_kind {
    int (*advance)(struct hr_unit_batch *batch);
    void (*free_state)(void *state); /* may be NULL */
    /* Each is a batch alone, which starts once all before it are placed, and holds up all after. */
    bool runs_in_turn;
};

/* The least that is decoded by itself. It starts a struct of its kind's own, from malloc. */
struct hr_unit {
    const struct hr_unit_kind *kind;
    struct hr_data_file *file; /* may be NULL if it has no ranges */
    /* Within the file, which the pipeline checks. It sets each `position` to where that arrives. */
    struct hr_range *ranges;
    size_t range_count;
    uint64_t scratch_size; /* about what it needs beside those */
};

/* Units of one kind, in the order in which they were added. */
struct hr_unit_batch {
    struct hr_unit **units;
    size_t count;
    struct hr_queue *queue;
    struct hr_segments segments; /* each one's origin is its unit */
    unsigned stage;              /* 0 at first; this and the next are the kind's own */
    void *state;
    const struct hr_unit *blamed; /* for the kind to set when it fails */
};

struct hr_pipeline;

struct hr_pipeline_job {
    int device;
    uint64_t size;         /* about the bytes that will be read */
    uint64_t scratch_size; /* about the sum of the units' */
    uint64_t spared;       /* of the call's decode_memory, what the caller needs for itself */
    const char *path;      /* for traces */
    /* NULL, or the only builder, if its expected rows are exact. It lends what it has yet to fill.
     */
    struct hr_builder *lender;
};

/* The caller has an exit guard for the call. */
int hr_pipeline_begin(struct hr_call *call, const struct hr_pipeline_job *job,
                      struct hr_pipeline **pipeline);

/* Says that the units from here on fill no field past so many of the lender's rows. */
void hr_pipeline_reach(struct hr_pipeline *pipeline, uint64_t rows);

/* Takes the unit over, also if it fails. It may wait for earlier ones. After a failure, finish. */
int hr_pipeline_add(struct hr_pipeline *pipeline, struct hr_unit *unit);

/*
 * Appends `rows` copies of a value to a field, or nulls if `value` is NULL. The value is as the
 * field holds it, with a byte for a boolean. Nulls also go to the descendants that need them.
 */
int hr_pipeline_add_constant(struct hr_pipeline *pipeline, struct hr_builder *builder,
                             uint32_t field, uint64_t rows, const void *value, size_t size);

/*
 * Does the rest unless `rc` is an error, waits until nothing touches the builders, and frees the
 * pipeline, which may be NULL. Returns the first error, and sets `*blamed` if a unit has failed: to
 * its file, or to NULL if it is no one file's fault.
 */
int hr_pipeline_finish(struct hr_pipeline *pipeline, int rc, const struct hr_data_file **blamed);

#endif
