/* What a stream runs besides copies: kernels, of which gather.cu's are done again in C, and waits.
 */
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "double.h"
#include "gpu/gather.h"
#include "kernels.h"

struct launch {
    CUfunction function;
    unsigned blocks;
    max_align_t argument[];
};

struct range {
    uint64_t offset;
    uint64_t length;
    uint64_t position;
};

static void *duplicate(const void *bytes, size_t size)
{
    void *copy = malloc(size);
    if (copy == NULL) {
        misuse("out of memory");
    }
    return memcpy(copy, bytes, size);
}

void *reach(uint64_t address, size_t size)
{
    static _Alignas(16) char nothing;
    if (size == 0) {
        return &nothing;
    }
    bool is_pageable = false;
    void *bytes = resolve_range(address, size, &is_pageable);
    if (bytes == NULL || is_pageable) {
        misuse("the GPU touched memory that is not mapped for it");
    }
    return bytes;
}

static uint64_t *element(uint64_t array, uint64_t index, uint64_t stride)
{
    return reach(array + (index * stride), sizeof(uint64_t));
}

static struct range range_at(const struct hr_gather *job, uint64_t index)
{
    return (struct range){*element(job->offsets, index, job->stride),
                          job->lengths != 0 ? *element(job->lengths, index, job->stride)
                                            : job->uniform_length,
                          job->positions != 0 ? *element(job->positions, index, job->stride) : 0};
}

static bool fits(const struct hr_gather *job, struct range range)
{
    return range.offset >= job->source_start && range.offset <= job->source_end &&
           range.length <= job->source_end - range.offset &&
           range.position <= job->destination_size &&
           range.length <= job->destination_size - range.position;
}

static void survey(const void *argument, uint64_t blocks)
{
    const struct hr_gather *job = argument;
    for (uint64_t i = 0; i < job->count && i < blocks * HR_GATHER_THREADS; i++) {
        uint64_t *tile = element(job->tiles, i / HR_TILE_RANGES, sizeof *tile);
        struct range range = range_at(job, i);
        *tile = i % HR_TILE_RANGES == 0 ? 0 : *tile;
        if ((*tile & HR_TILE_IS_BAD) == 0) {
            *tile = fits(job, range) ? *tile + range.length : HR_TILE_IS_BAD | (i % HR_TILE_RANGES);
        }
    }
}

static void gather(const void *argument, uint64_t blocks)
{
    const struct hr_gather *job = argument;
    uint64_t packed = 0;
    for (uint64_t i = 0; i < job->count && i < blocks * HR_TILE_RANGES; i++) {
        struct range range = range_at(job, i);
        if (job->positions == 0) {
            range.position =
                i % HR_TILE_RANGES == 0 ? *element(job->tiles, i / HR_TILE_RANGES, 8) : packed;
            packed = range.position + range.length;
        }
        if (range.length > 0 && fits(job, range)) {
            memcpy(reach(job->destination + range.position, range.length),
                   reach(job->source + (range.offset - job->source_start), range.length),
                   range.length);
        }
    }
}

static void copy_stretch(const void *argument, uint64_t blocks)
{
    const struct hr_gather *job = argument;
    uint64_t size = job->source_end - job->source_start;
    (void)blocks;
    memcpy(reach(job->destination, size), reach(job->source, size), size);
}

static struct CUfunc_st *kernels;

void add_kernel(struct CUfunc_st *function)
{
    function->next = kernels;
    kernels = function;
}

__attribute__((constructor)) static void add_gather_kernels(void)
{
    static struct CUfunc_st functions[] = {
        {"hr_survey_ranges", survey, sizeof(struct hr_gather), HR_GATHER_THREADS, NULL},
        {"hr_gather_ranges", gather, sizeof(struct hr_gather), HR_GATHER_THREADS, NULL},
        {"hr_copy_stretch", copy_stretch, sizeof(struct hr_gather), HR_GATHER_THREADS, NULL}};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        add_kernel(&functions[i]);
    }
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    wait_holding_driver(current_context());
    *module = (CUmodule)image;
    return check_fatbin(image);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    (void)module;
    DRIVER_CALL(NEEDS_CONTEXT)
    for (*function = kernels; *function != NULL; *function = (*function)->next) {
        if (strcmp(name, (*function)->name) == 0) {
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

static void run_kernel(void *argument, bool is_poisoned)
{
    const struct launch *launch = argument;
    if (!is_poisoned) {
        launch->function->run(launch->argument, launch->blocks);
    }
    free(argument);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_size, CUstream stream, void **arguments, void **extra)
{
    (void)shared_size;
    (void)extra;
    DRIVER_CALL(NEEDS_CONTEXT)
    if (blocks == 0 || threads != function->threads ||
        blocks_y * blocks_z * threads_y * threads_z != 1) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    struct launch *launch = malloc(sizeof *launch + function->argument_size);
    if (launch == NULL) {
        misuse("out of memory");
    }
    *launch = (struct launch){function, blocks};
    memcpy(launch->argument, arguments[0], function->argument_size);
    return queue_gpu_work(stream, run_kernel, launch);
}

static void run_memory_operation(void *argument, bool is_poisoned)
{
    const CUstreamBatchMemOpParams *operation = argument;
    if (!is_poisoned && operation->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32) {
        _Atomic uint32_t *word = reach(operation->writeValue.address, sizeof *word);
        *word = operation->writeValue.value;
    } else if (!is_poisoned) {
        const _Atomic uint32_t *word = reach(operation->waitValue.address, sizeof *word);
        pthread_mutex_unlock(&double_lock);
        while (*word - operation->waitValue.value > INT32_MAX) {
            usleep(20);
        }
        pthread_mutex_lock(&double_lock);
    }
    free(argument);
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *operations,
                            unsigned flags)
{
    (void)flags;
    DRIVER_CALL(NEEDS_CONTEXT)
    CUresult result = CUDA_SUCCESS;
    for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++) {
        result = queue_gpu_work(stream, run_memory_operation,
                                duplicate(&operations[i], sizeof operations[i]));
    }
    return result;
}
