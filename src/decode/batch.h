/*
 * The compressed extents that are read together, and then decoded together.
 *
 *   add, add_part, ... -> start -> wait -> conclude -> clear
 *
 * The thread that drives the call makes these calls. Between start and the end of wait, workers
 * read the batch and hand it to the GPU or to each other.
 */
#ifndef HR_DECODE_BATCH_H
#define HR_DECODE_BATCH_H

#include "base/parallel.h"
#include "codec/gpu/decoder.h"
#include "decode/decoding.h"
#include "decode/workspace.h"
#include "engine/step.h"
#include "gpu/fence.h"

/* What the batches of one decoding share. */
struct hr_batch_common {
    struct hr_call *call;
    struct hr_decoding_job job;
    const struct hr_gpu_decoder *decoder; /* NULL if the host decodes everything */
    const struct hr_kernels *kernels;
    const struct hr_kernels *copy_kernels;
    struct hr_job_group jobs;
    atomic_bool is_abandoned;
};

/* What a batch knows of a stream, beside its hr_coded. */
struct hr_stream_origin {
    const hr_file *file;
    uint64_t label;
    uint32_t first_part;
    uint32_t part_count; /* 0 if it goes whole to its destination */
};

/* Zero at first, but for `common`. */
struct hr_batch {
    struct hr_batch_common *common;

    /*
     * An address in the workspace counts from the start of its section, but for the streams'
     * sources once it has started. The sections follow each other in this order.
     */
    struct hr_array streams;
    struct hr_array origins;
    struct hr_array parts; /* their sources count from the start of their stream */
    struct hr_extents extents;
    uint64_t size;
    uint64_t decoded_size;
    struct hr_batch_sections {
        uint64_t window; /* the compressed bytes */
        uint64_t tables;
        uint64_t decoded; /* the streams that have parts */
        uint64_t scratch;
    } sections;

    /* From the start on. */
    struct hr_workspace *workspace; /* NULL if the host decodes streams that are in memory */
    bool is_on_gpu;
    bool has_workers; /* or else the driving thread does all that the host has to */
    bool is_reading;
    struct hr_background_step read;
    struct hr_fence fence;

    /* For the host's threads. */
    struct hr_loop_run on_host;
    bool is_posted;

    struct hr_first_error error; /* unless it is the read's */
};

#define HR_SECTION_ALIGNMENT 256

static inline uint64_t hr_section_size(uint64_t used)
{
    return hr_align_up(used, HR_SECTION_ALIGNMENT);
}

/* batch.c */

/* The size of its workspace, on the GPU or on the host. */
uint64_t hr_batch_memory(const struct hr_batch *batch, bool on_gpu);

/* No less than what the extent would add to that. */
uint64_t hr_batch_memory_for(const struct hr_batch_common *common,
                             const struct hr_coded_extent *extent, bool has_parts);

/* If `destination` is NULL, its parts follow. */
int hr_batch_add(struct hr_batch *batch, const struct hr_coded_extent *extent,
                 const char *destination);

/* To the last stream, within which the rows must lie. */
int hr_batch_add_part(struct hr_batch *batch, struct hr_rows rows, const char *destination);

/*
 * Takes over the workspace, whose context says where it is decoded. Its read is one of `sharers`
 * that divide the connections and their threads. Errors are left for conclude.
 */
void hr_batch_start(struct hr_batch *batch, struct hr_workspace *workspace, bool has_workers,
                    unsigned sharers);

/* These return false if the deadline comes first. */
bool hr_batch_wait_for_read(struct hr_batch *batch, uint64_t deadline);
bool hr_batch_wait(struct hr_batch *batch, uint64_t spin, uint64_t deadline);

/* Has the host decode what the GPU declined, counts it in the call, and gives its first error. */
int hr_batch_conclude(struct hr_batch *batch, struct hr_decoding_blame *blame);

/* Makes it empty, unless it has been started and not waited for. */
void hr_batch_clear(struct hr_batch *batch);
void hr_batch_free(struct hr_batch *batch);

/* on_gpu.c */

/* As hr_module_load, for the kernels of copies.cu. */
const struct hr_kernels *hr_copy_kernels_for(const struct hr_context *context,
                                             const char **obstacle);

/*
 * Copies a pinned table by one of those kernels, since a copy that waits for this stream would hold
 * up the reads' copies behind it. Without `kernels` it is a plain copy, of any memory.
 */
int hr_queue_table_copy(const struct hr_kernels *kernels, void *host, uint64_t device, size_t size,
                        bool to_host, CUstream stream);

/* Queues the decoding and sets the fence, after which the workspace's table has the faults. */
int hr_batch_queue_on_gpu(struct hr_batch *batch);

/* on_host.c. These decode the streams whose fault is HR_FAULT_DECLINED, and may fail the batch. */

/* The workers do it, and then open `on_host.is_done`. */
void hr_batch_post_on_host(struct hr_batch *batch);

/* The calling thread does it, with workers joining in. */
void hr_batch_decode_on_host(struct hr_batch *batch);

#endif
