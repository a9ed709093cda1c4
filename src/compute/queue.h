/*
 * Kernels, copies and decompression in order, with scratch memory, on a GPU or the host. A GPU
 * does the work later, and the host's threads before each call returns. So whoever queues work may
 * look at its results only after the pipeline has waited for it.
 *
 * One thread at a time. Addresses are the device's, and errors have their cause alone.
 */
#ifndef HR_COMPUTE_QUEUE_H
#define HR_COMPUTE_QUEUE_H

#include "codec/coded.h"
#include "compute/task.h"
#include "gpu/module.h"

struct hr_queue;

struct hr_task_kernel {
    const struct hr_module *module;
    unsigned index; /* among its names */
    void (*on_host)(void *task, uint32_t part);
};

/* Returned in place of 0 while earlier batches hold the memory. */
#define HR_NO_ROOM 1

bool hr_queue_is_on_gpu(const struct hr_queue *queue);

/*
 * Sets memory aside for the allocations that follow, or returns HR_NO_ROOM. `size` should be about
 * the sum of their hr_scratch_size. Beyond that they still succeed, but may pass the call's limit.
 */
int hr_queue_reserve(struct hr_queue *queue, uint64_t size);

static inline uint64_t hr_scratch_size(uint64_t size)
{
    return (size + HR_SLACK + 15) / 16 * 16;
}

/* Scratch memory with any contents, aligned to 16 bytes. It lasts as long as the batch. */
int hr_queue_alloc(struct hr_queue *queue, uint64_t size, uint64_t *address);

/* Copies a small table to new scratch memory. `host` is free again on return. */
int hr_queue_upload(struct hr_queue *queue, const void *host, size_t size, uint64_t *address);

/* Copies one back, from an aligned address. `host` must last until the wait. */
int hr_queue_download(struct hr_queue *queue, void *host, uint64_t address, size_t size);

/*
 * Runs `count` tasks of `task_size` bytes, which lie on the device, in any order. Each has one
 * part, or as many as `parts` says, which is on the host.
 */
int hr_queue_run(struct hr_queue *queue, const struct hr_task_kernel *kernel, uint64_t tasks,
                 size_t task_size, size_t count, const uint32_t *parts);

/* Uploads the tasks first. They are free again on return. */
int hr_queue_submit(struct hr_queue *queue, const struct hr_task_kernel *kernel, const void *tasks,
                    size_t task_size, size_t count, const uint32_t *parts);

/* Also downloads them again, with what the kernel has written. They must last until the wait. */
int hr_queue_exchange(struct hr_queue *queue, const struct hr_task_kernel *kernel, void *tasks,
                      size_t task_size, size_t count);

/* The scratch memory that hr_queue_decompress takes for it. */
uint64_t hr_queue_decompress_size(const struct hr_queue *queue, hr_codec codec,
                                  const struct hr_coded *stream);

/*
 * May lessen that, by a look at the streams, which need no destinations yet. If it sets
 * `*is_queued`, they must last until the wait.
 */
int hr_queue_survey(struct hr_queue *queue, hr_codec codec, struct hr_coded *streams, size_t count,
                    bool *is_queued);

/*
 * `streams` is on the host and must last until the wait, after which each has its fault. Then, if
 * hr_queue_was_late, the host has only just decoded some that the GPU declined, and the kernels
 * that were queued behind this must be run again.
 */
int hr_queue_decompress(struct hr_queue *queue, hr_codec codec, struct hr_coded *streams,
                        size_t count);
bool hr_queue_was_late(const struct hr_queue *queue);

#endif
