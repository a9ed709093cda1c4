/* The side of a queue that its owner sees, and what all the queues of one call share. */
#ifndef HR_COMPUTE_DEVICE_H
#define HR_COMPUTE_DEVICE_H

#include "base/pool.h"
#include "call/call.h"
#include "compute/queue.h"
#include "compute/scratch.h"
#include "gpu/fence.h"

/* The CUDA streams that queues choose from. One more is for those that run in order. */
#define HR_COMPUTE_STREAMS 12

struct hr_compute_device {
    struct hr_call *call;
    struct hr_context *context; /* NULL for the host */
    struct hr_scratch scratch;
    struct hr_job_group jobs;
    unsigned threads;
    unsigned stream_users[HR_COMPUTE_STREAMS + 1];
};

/* Zero at first, but for `device`. */
struct hr_queue {
    struct hr_compute_device *device;

    /* For its owner to set. */
    bool is_in_order; /* its work follows that of earlier such queues; set it only when idle */
    bool may_reserve;
    bool must_reserve; /* nobody else will give memory back */
    bool is_urgent;    /* little else is left to do, so its kernels should end soon at any cost */
    uint64_t rows;     /* as in hr_scratch_request */

    bool has_reserved;
    bool was_late;
    struct hr_array regions;
    struct hr_region spare; /* the part of the last of those that is not allocated yet */

    /* While it has work on a GPU. */
    bool is_busy;
    unsigned stream;
    struct hr_fence fence;
    struct hr_array tables; /* of workspaces, for their pinned memory */
    size_t tables_used;     /* of the last */
    struct hr_array downloads;
    struct hr_array decompressions; /* of struct hr_decompression */
};

struct hr_decompression {
    hr_codec codec;
    struct hr_coded *streams;
    size_t count;
};

/* Calls `work` with the queue's stream, and with the context entered. */
int hr_queue_on_stream(struct hr_queue *queue, int (*work)(const void *argument, CUstream stream),
                       const void *argument);

int hr_queue_load(const struct hr_queue *queue, const struct hr_module *module,
                  const struct hr_kernels **kernels);

/* Returns HR_FENCE_PENDING until its work is done. Nothing may be queued in between. */
int hr_queue_poll(struct hr_queue *queue);
int hr_queue_wait(struct hr_queue *queue);

/* Waits for its work, drops the results, and gives its memory back. */
void hr_queue_free(struct hr_queue *queue);

/* Has the host decode those streams whose fault is HR_FAULT_DECLINED. */
int hr_decompress_declined(struct hr_queue *queue, struct hr_decompression decompression);

#endif
