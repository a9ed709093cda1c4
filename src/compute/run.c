/* Runs a kernel's tasks, on a GPU or on the host's threads. */
#include "base/parallel.h"
#include "compute/device.h"
#include "gpu/bits.cuh"

#define HOST_PARTS_A_TURN 16

struct run {
    const struct hr_task_kernel *kernel;
    struct hr_task_job job;
    size_t task_size;
    uint32_t *sums; /* one more than there are tasks; NULL if each has one part */
    uint64_t parts;
    const struct hr_kernels *kernels;
};

static bool run_parts(void *argument, size_t first, size_t end)
{
    const struct run *run = argument;
    size_t index =
        run->sums != NULL ? hr_last_at_most(run->sums, run->job.count, (uint32_t)first) : first;
    for (size_t i = first; i < end; i++) {
        while (run->sums != NULL ? run->sums[index + 1] <= i : index < i) {
            index++;
        }
        run->kernel->on_host((void *)(run->job.tasks + (index * run->task_size)),
                             run->sums != NULL ? (uint32_t)i - run->sums[index] : 0);
    }
    return true;
}

static int launch(const void *argument, CUstream stream)
{
    const struct run *run = argument;
    return hr_launch(run->kernels->functions[run->kernel->index], run->parts, HR_TEAM_THREADS,
                     &run->job, stream);
}

static int start(struct hr_queue *queue, struct run *run)
{
    struct hr_compute_device *device = queue->device;
    if (run->parts > INT32_MAX) {
        return hr_fail_format("it claims more values than can be decoded at once");
    }
    if (device->context == NULL) {
        size_t grain = hr_clamp(run->parts / device->threads / 16, 1, HOST_PARTS_A_TURN);
        hr_parallel_for(&(struct hr_loop){run_parts, run, run->parts, grain}, &device->jobs,
                        device->threads);
        return 0;
    }
    int rc = hr_queue_load(queue, run->kernel->module, &run->kernels);
    if (rc == 0 && run->sums != NULL) {
        rc = hr_queue_upload(queue, run->sums, run->job.count * sizeof *run->sums, &run->job.sums);
    }
    return rc != 0 ? rc : hr_queue_on_stream(queue, launch, run);
}

int hr_queue_run(struct hr_queue *queue, const struct hr_task_kernel *kernel, uint64_t tasks,
                 size_t task_size, size_t count, const uint32_t *parts)
{
    struct run run = {kernel, {tasks, 0, (uint32_t)count}, task_size, .parts = count};
    if (parts != NULL) {
        run.sums = calloc(count + 1, sizeof *run.sums);
        if (run.sums == NULL) {
            return hr_fail_no_memory();
        }
        run.parts = 0;
        for (size_t i = 0; i < count; i++) {
            run.parts += parts[i];
            run.sums[i + 1] = (uint32_t)run.parts;
        }
    }
    int rc = run.parts > 0 ? start(queue, &run) : 0;
    free(run.sums);
    return rc;
}

int hr_queue_submit(struct hr_queue *queue, const struct hr_task_kernel *kernel, const void *tasks,
                    size_t task_size, size_t count, const uint32_t *parts)
{
    if (count == 0) {
        return 0;
    }
    uint64_t address;
    int rc = hr_queue_upload(queue, tasks, count * task_size, &address);
    return rc != 0 ? rc : hr_queue_run(queue, kernel, address, task_size, count, parts);
}

int hr_queue_exchange(struct hr_queue *queue, const struct hr_task_kernel *kernel, void *tasks,
                      size_t task_size, size_t count)
{
    if (count == 0) {
        return 0;
    }
    uint64_t address;
    int rc = hr_queue_upload(queue, tasks, count * task_size, &address);
    rc = rc != 0 ? rc : hr_queue_run(queue, kernel, address, task_size, count, NULL);
    return rc != 0 ? rc : hr_queue_download(queue, tasks, address, count * task_size);
}
