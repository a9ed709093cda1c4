/* What the files of the pipeline share. */
#ifndef HR_COLUMNAR_PIPELINE_STATE_H
#define HR_COLUMNAR_PIPELINE_STATE_H

#include "base/thread.h"
#include "columnar/pipeline.h"
#include "columnar/tuning.h"
#include "compute/device.h"
#include "decode/reading.h"

enum phase {
    READING,
    READY, /* to advance */
    WAITING,
    MEASURED,
    PLACING,
    DONE
};

struct source {
    hr_file *handle;
    const struct hr_data_file *file;
};

struct batch {
    struct hr_unit_batch shown;
    struct hr_array units;
    struct hr_queue queue;
    enum phase phase;
    bool is_placed_next; /* once its queue is done */
    uint64_t size;
    uint64_t scratch_size;

    struct hr_array handles; /* of struct source, for the files that it reads */
    struct hr_extents extents;
    struct hr_background_step read;
    bool is_reading;
    uint64_t window_size;
    struct hr_region window;
};

struct hr_pipeline {
    struct hr_compute_device device;
    struct hr_pipeline_job job;
    unsigned fork_generation;
    bool may_spin;
    size_t file_share; /* of the descriptors, for one batch */
    bool has_failed;
    const struct hr_data_file *blamed; /* for that; NULL if it is no one file's fault */

    struct batch *filling; /* or NULL */
    struct batch *in_flight[HR_UNIT_BATCHES_IN_FLIGHT + HR_MAX_READS_IN_FLIGHT];
    size_t count;
    uint64_t size_so_far; /* of the batches that have started */
    struct hr_stretch stretch;
    uint64_t last_progress;
    uint64_t rows;      /* that the units reach */
    uint64_t next_loan; /* the time for it, or HR_NEVER */
};

/* In a child that on_progress forked, everything belongs to threads that do not exist. */
static inline bool is_stranded(const struct hr_pipeline *pipeline)
{
    return pipeline->fork_generation != hr_fork_generation();
}

static inline struct hr_unit *unit_at(const struct batch *batch, size_t index)
{
    return ((struct hr_unit **)batch->units.items)[index];
}

static inline hr_file *handle_at(const struct batch *batch, size_t index)
{
    return ((struct source *)batch->handles.items)[index].handle;
}

/* pipeline_reads.c */

void hr_pipeline_free_batch(struct hr_pipeline *pipeline, struct batch *batch);

int hr_pipeline_blame(struct hr_pipeline *pipeline, const struct hr_data_file *file, int rc);

/* Blames the file that is known to be at fault, or the batch's only one, or none. */
int hr_pipeline_blame_batch(struct hr_pipeline *pipeline, const struct batch *batch, int rc);

/* The engine reads files with mirrors one after another, whereas batches run side by side. */
bool hr_pipeline_can_read_too(const struct hr_pipeline *pipeline, const struct batch *batch,
                              const hr_file *handle);

int hr_pipeline_add_ranges(struct batch *batch, struct hr_unit *unit, hr_file *handle);

/* The last unit's file has its handle at hand, which spares opening it again. */
int hr_pipeline_find_handle(const struct hr_pipeline *pipeline, const struct hr_unit *unit,
                            hr_file **handle);

/* Gives the ranges their addresses, and fetches those that are in memory. */
int hr_pipeline_fill_window(struct hr_pipeline *pipeline, const struct batch *batch);

/* How many such batches may be read at once. */
unsigned hr_pipeline_reads_for(const struct hr_pipeline *pipeline, const struct batch *batch);

int hr_pipeline_start_read(struct hr_pipeline *pipeline, struct batch *batch);

int hr_pipeline_end_read(struct batch *batch);

/* pipeline_drive.c */

/* Moves the batches on, or waits a little if none can move. */
int hr_pipeline_drive(struct hr_pipeline *pipeline, bool may_wait);

int hr_pipeline_start_batch(struct hr_pipeline *pipeline);

#endif
