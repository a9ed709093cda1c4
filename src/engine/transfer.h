/*
 * One read or write, from its arguments to its report. It does not choose threads: blocking.c and
 * request.c drive it through these steps, in this order.
 *
 *   accept -> (its fence clears) -> prepare -> advance, on many threads -> quiesce -> conclude
 *
 * An accepted transfer may skip to quiesce, and must be concluded.
 */
#ifndef HR_ENGINE_TRANSFER_H
#define HR_ENGINE_TRANSFER_H

#include "call/exit_guard.h"
#include "engine/sharing.h"
#include "engine/stream_order.h"
#include "plan/extents.h"
#include "routes/cufile/cufile.h"
#include "routes/mirrors/read.h"
#include "routes/pinned.h"
#include "source/file.h"
#include "storage/mapping.h"

struct hr_transfer_arguments {
    enum hr_direction direction;
    hr_file *file;
    void *buffer;
    size_t size;
    uint64_t offset;
    const hr_options *options; /* may be NULL */
    bool has_ranges;           /* in place of the offset */
    const hr_ranges *ranges;
    bool spans_allocations; /* the buffer is only the span of the ranges' own buffers */
    hr_file_list *files;    /* in place of both */
    bool is_submit;
    const struct hr_settings *settings; /* in place of the options', for a part of something */
};

static inline struct hr_transfer_arguments hr_arguments_at(enum hr_direction direction,
                                                           hr_file *file, const void *buffer,
                                                           size_t size, uint64_t offset,
                                                           const hr_options *options)
{
    return (struct hr_transfer_arguments){.direction = direction,
                                          .file = file,
                                          .buffer = (void *)buffer,
                                          .size = size,
                                          .offset = offset,
                                          .options = options};
}

static inline struct hr_transfer_arguments hr_arguments_of(enum hr_direction direction,
                                                           hr_file *file, const void *buffer,
                                                           size_t size, const hr_ranges *ranges,
                                                           const hr_options *options)
{
    struct hr_transfer_arguments arguments =
        hr_arguments_at(direction, file, buffer, size, 0, options);
    arguments.has_ranges = true;
    arguments.ranges = ranges;
    return arguments;
}

struct hr_transfer {
    /* Fixed by accept. */
    enum hr_direction direction;
    hr_file *file;    /* the driver keeps it open until quiesce has returned */
    const char *path; /* the file's; a driver that closes that before concluding replaces it */
    struct hr_extent extent; /* with ranges, from 0 and as long as all of them */
    struct hr_range_list list;
    hr_file_list *files;
    bool has_urls; /* with files, like the next */
    pthread_t caller;
    hr_options options;
    struct hr_settings settings;
    struct hr_memory memory;
    uint64_t siblings_size; /* as in the facts */
    unsigned threads;
    uint64_t started;
    uint64_t trace_range;

    struct hr_fence fence; /* the work that it must follow */
    bool is_blocking;      /* so the caller's own thread quiesces it */
    struct hr_job job;
    struct hr_list watch_link;
    struct hr_job_group lone_group; /* for the job of one that was stopped while watched */
    struct hr_exit_guard live;

    /* Fixed by prepare. */
    struct hr_source_facts facts;
    struct hr_plan plan;
    struct hr_arena_client staging;
    struct hr_mapping mapping;
    int first_route; /* or HR_NO_ROUTE */

    atomic_size_t next_chunk;
    struct hr_sharing sharing;
    struct hr_gds gds;
    struct hr_resident resident;
    struct hr_order order;
    struct hr_drawn drawn;
    _Atomic(const char *) kernel_obstacle;
    _Atomic uint64_t route_bytes[HR_MAX_ROUTES];
    _Atomic uint64_t staged_bytes;
    _Atomic uint64_t ring_bytes;
    _Atomic hr_reasons reasons;
    _Atomic CUresult pin_error;
    int direct_refusal;
    int ring_refusal;

    _Atomic enum hr_outcome outcome;
    struct hr_saved_error error;
};

/* Checks and copies the arguments and sets the fence. An error here is complete with its path. */
int hr_transfer_accept(struct hr_transfer *transfer, const struct hr_transfer_arguments *arguments);

/* Gathers the facts and makes the plan. False if it failed or was stopped. */
bool hr_transfer_prepare(struct hr_transfer *transfer);

/* Moves the next chunk, or batch of them. False once there are none left to start. */
bool hr_transfer_advance(struct hr_transfer *transfer);

/*
 * The same for a worker. Behind a stalled chunk it stays in its turn, so that the pool sees it as
 * stalled too, and not as busy with one idle turn after another.
 */
bool hr_transfer_take_turn(struct hr_transfer *transfer);

/* Once no thread advances it, waits until nothing touches the caller's memory. */
void hr_transfer_quiesce(struct hr_transfer *transfer);

/* Settles the outcome. Returns 0 with `report` filled, or the error with its cause alone. */
int hr_transfer_conclude(struct hr_transfer *transfer, hr_report *report);

/* Calls on_outcome unless that has been done. No other thread may be able to fail the transfer. */
void hr_transfer_tell_outcome(struct hr_transfer *transfer);

/* Parts of those steps, for explaining a transfer without running it. */

/* Checks and copies the arguments, but leaves the memory taken for the host's. */
int hr_transfer_describe(struct hr_transfer *transfer,
                         const struct hr_transfer_arguments *arguments);

/* Gathers the facts and makes the plan; the second makes it from the facts as they stand. */
int hr_transfer_plan(struct hr_transfer *transfer);
int hr_transfer_make_plan(struct hr_transfer *transfer);

/* The first needs the file and the plan. The second gives the number of sentences. */
void hr_transfer_collect_reasons(struct hr_transfer *transfer);
size_t hr_transfer_write_reasons(const struct hr_transfer *transfer,
                                 char sentences[HR_MAX_REASONS][HR_REASON_MAX]);

/* Lets exit() cancel it, until hr_exit_guard_remove. */
void hr_transfer_go_live(struct hr_transfer *transfer);

/* Sets the fence, for a transfer whose accept left that to hr_order_submit. */
int hr_transfer_set_fence(struct hr_transfer *transfer);

/* The part of prepare that changes the file, which a stream-ordered write leaves for its turn. */
int hr_transfer_reserve(const struct hr_transfer *transfer);

void hr_transfer_set_staging(struct hr_transfer *transfer);

/* The route by which the bytes that were counted under `route` turned out to have gone. */
int hr_transfer_final_route(const struct hr_transfer *transfer, int route);

/* The rest are thread-safe. */

bool hr_transfer_uses_ring(const struct hr_transfer *transfer);

/* Stops it with the calling thread's error. Not after quiesce, except by the concluding thread.
 * Returns whether that is the error that it will report. */
bool hr_transfer_fail(struct hr_transfer *transfer);

/* Stops it. Returns whether cancellation is its outcome. */
bool hr_transfer_cancel(struct hr_transfer *transfer);

static inline bool hr_transfer_is_running(const struct hr_transfer *transfer)
{
    return atomic_load(&transfer->outcome) == HR_OUTCOME_RUNNING;
}

static inline bool hr_transfer_writes_in_order(const struct hr_transfer *transfer)
{
    return transfer->direction == HR_WRITE && transfer->file->local.may_be_upload;
}

uint64_t hr_transfer_progress(const struct hr_transfer *transfer);

/* "read" or "write", for messages. */
const char *hr_direction_name(enum hr_direction direction);

/* Checks and copies a caller's options. Leaves `options` alone if they are NULL. */
int hr_options_copy(const hr_options *given, hr_options *options);

/* Fails unless `report` is NULL or has room for this version's fields. */
int hr_report_check(const hr_report *report);

#endif
