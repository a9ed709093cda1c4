#include "save/block_coder.h"

#include <stdio.h>
#include <string.h>

#include "base/crc32.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "base/range.h"
#include "codec/packed/kernels.h"
#include "codec/packed/packed.h"
#include "decode/workspace.h"
#include "gpu/scatter.h"

#define GPU_SPIN (200 * HR_MICROSECOND)

#define BLOCKS_PER_HOST_TURN 2

/* A workspace has the tasks, and then a window with the rest of the blocks at its two ends. */
#define TASKS_SIZE (HR_MAX_TASKS * sizeof(struct hr_block_task))

_Static_assert(TASKS_SIZE <= sizeof(struct hr_batch_tables), "tasks go by way of those tables");

/* What code_on_gpu gives if the host must do the work. */
#define GPU_DECLINES 1

struct work {
    struct hr_block_coder *coder;
    struct hr_task_list *list;
    char *bytes;            /* NULL to measure */
    struct hr_range window; /* of `bytes`, counted like the destinations from the first block */

    /* On a GPU. */
    const struct hr_kernels *kernels;
    struct hr_workspace *workspace;

    /* On the host. */
    struct hr_first_error error;
};

int hr_block_coder_init(struct hr_block_coder *coder, struct hr_call *call, size_t window)
{
    coder->call = call;
    coder->window = window;
    hr_job_group_init(&coder->jobs);
    sem_init(&coder->gpu_turns, 0, HR_GPU_TURNS);
    return hr_crc32_load();
}

static int fail_changed(void)
{
    return hr_fail(HR_ERROR_SYSTEM, ESTALE, "a tensor changed while it was being compressed");
}

static int fetch(struct hr_context *context, char *bytes, const char *from, size_t size)
{
    struct hr_scatter copy = hr_one_copy(true, bytes, from, size);
    return hr_run_stream_work(context, hr_scatter_work(&copy), GPU_SPIN);
}

static int queue_kernel(const void *argument, CUstream stream)
{
    const struct work *work = argument;
    void *pinned = work->workspace->tables;
    CUdeviceptr tasks = hr_device_pointer(work->workspace->memory);
    size_t count = work->list->count;
    size_t size = count * sizeof(struct hr_block_task);
    int rc = HR_CUDA(cuMemcpyHtoDAsync, tasks, pinned, size, stream);
    if (rc == 0) {
        rc = work->bytes != NULL
                 ? hr_packed_queue_encode(work->kernels, tasks, count, tasks + TASKS_SIZE, stream)
                 : hr_packed_queue_measure(work->kernels, tasks, count, stream);
    }
    return rc < 0 ? rc : HR_CUDA(cuMemcpyDtoHAsync, pinned, tasks, size, stream);
}

static int run_kernel(const struct work *work)
{
    struct hr_task_list *list = work->list;
    size_t size = list->count * sizeof *list->tasks;
    memcpy(work->workspace->tables, list->tasks, size);
    int rc = hr_run_stream_work(
        list->context, (struct hr_stream_work){HR_STREAM_KERNELS, queue_kernel, work}, GPU_SPIN);
    if (rc < 0) {
        return rc;
    }
    memcpy(list->tasks, work->workspace->tables, size);
    for (size_t i = 0; i < list->count; i++) {
        if (list->tasks[i].has_changed) {
            return fail_changed();
        }
    }
    const char *window = work->workspace->memory + TASKS_SIZE + work->window.offset;
    return work->bytes != NULL ? fetch(list->context, work->bytes, window, work->window.length) : 0;
}

static int decline(const struct work *work, const char *obstacle)
{
    char sentence[HR_REASON_MAX];
    snprintf(sentence, sizeof sentence, "The host compressed tensors from the GPU: %.300s.",
             obstacle);
    hr_tally_remark(&work->coder->call->tally, sentence);
    return GPU_DECLINES;
}

static int code_on_gpu(struct work *work)
{
    struct hr_block_coder *coder = work->coder;
    const char *obstacle;
    work->kernels = hr_module_load(&hr_packed_coder, work->list->context, &obstacle);
    if (work->kernels == NULL) {
        return decline(work, obstacle);
    }
    while (sem_wait(&coder->gpu_turns) < 0) {
    }
    uint64_t size = TASKS_SIZE + coder->window + (2 * (size_t)HR_BLOCK_SIZE);
    struct hr_workspace_request request = {work->list->context, size, 2 * size,
                                           coder->call->settings.decode_memory};
    int rc = hr_workspace_take(request, &work->workspace);
    if (rc == 0) {
        rc = run_kernel(work);
        hr_workspace_return(work->workspace);
    } else if (rc == -ENOMEM) {
        rc = decline(work, "the GPU had no memory to do that in");
    }
    sem_post(&coder->gpu_turns);
    return rc;
}

/* For a source that cannot be read in place, and a block that is not wanted whole. */
struct spares {
    char source[HR_BLOCK_SIZE];
    char block[HR_BLOCK_SIZE];
};

/* Memory that cannot be read must be an error, as it is for a plain save, and not a signal. */
static int reach_source(struct hr_context *context, struct hr_block_task *task, char *spare)
{
    const char *source = (const char *)(uintptr_t)task->source;
    if (context == NULL && hr_pages_prepare_read(source, task->decoded_size)) {
        return 0;
    }
    task->source = (uintptr_t)spare;
    return context != NULL ? fetch(context, spare, source, task->decoded_size)
                           : hr_copy_from_caller(spare, source, task->decoded_size);
}

static int code_block(const struct work *work, struct hr_block_task *task, struct spares *spares)
{
    int rc = reach_source(work->list->context, task, spares->source);
    if (rc < 0) {
        return rc;
    }
    if (work->bytes == NULL) {
        hr_packed_measure(task);
        return 0;
    }
    const struct hr_range *window = &work->window;
    struct hr_range wanted = hr_range_clip((struct hr_range){task->destination, task->size, 0},
                                           window->offset, window->offset + window->length);
    char *place = work->bytes + (wanted.offset - window->offset);
    bool is_whole = wanted.length == task->size;
    task->destination = (uintptr_t)(is_whole ? place : spares->block);
    if (!hr_packed_encode_measured(task)) {
        return fail_changed();
    }
    if (!is_whole) {
        memcpy(place, spares->block + wanted.position, wanted.length);
    }
    return 0;
}

static bool take_host_turn(void *argument, size_t first, size_t end)
{
    struct work *work = argument;
    struct spares *spares = malloc(sizeof *spares);
    int rc = spares != NULL ? 0 : hr_fail_no_memory();
    for (size_t i = first; rc == 0 && i < end; i++) {
        rc = code_block(work, &work->list->tasks[i], spares);
    }
    free(spares);
    if (rc < 0) {
        hr_first_error_keep(&work->error);
    }
    return rc == 0;
}

/* The pool joins in for each window, since a write may have only a few threads of its own. */
static int code(struct work *work)
{
    int rc = work->list->context != NULL ? code_on_gpu(work) : GPU_DECLINES;
    if (rc != GPU_DECLINES) {
        return rc;
    }
    struct hr_loop loop = {take_host_turn, work, work->list->count, BLOCKS_PER_HOST_TURN};
    hr_parallel_for(&loop, &work->coder->jobs, hr_settings_threads(&work->coder->call->settings));
    return hr_first_error_status(&work->error);
}

int hr_block_coder_measure(struct hr_block_coder *coder, struct hr_task_list *list)
{
    return code(&(struct work){.coder = coder, .list = list});
}

int hr_block_coder_encode(struct hr_block_coder *coder, struct hr_task_list *list, size_t skip,
                          char *bytes, size_t size)
{
    uint64_t position = 0;
    for (size_t i = 0; i < list->count; position += list->tasks[i++].size) {
        list->tasks[i].destination = position;
    }
    return code(
        &(struct work){.coder = coder, .list = list, .bytes = bytes, .window = {skip, size, 0}});
}
