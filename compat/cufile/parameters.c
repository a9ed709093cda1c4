/* cuFile's parameters. They are kept and given back, but nearly all tune what Headrace lacks. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "front.h"

/* With those that came after the oldest header that will do. */
#define BOOL_COUNT 14
#define TEXT_COUNT 4
#define MAX_SLABS 16

#define SIZE_COUNT (CUFILE_PARAM_PROPERTIES_BATCH_IO_TIMEOUT_MS + 1)
#define NO_LIMIT (SIZE_MAX / 1024 / 4 * 4)

/* cuFile's defaults and limits. Sizes are in KiB. */
static struct size {
    size_t value, least, most;
} sizes[SIZE_COUNT] = {
    [CUFILE_PARAM_PROFILE_STATS] = {0, 0, 3},
    [CUFILE_PARAM_EXECUTION_MAX_IO_QUEUE_DEPTH] = {128, 1, 256},
    [CUFILE_PARAM_EXECUTION_MAX_IO_THREADS] = {4, 0, 128},
    [CUFILE_PARAM_EXECUTION_MIN_IO_THRESHOLD_SIZE_KB] = {8192, 4, UINT_MAX},
    [CUFILE_PARAM_EXECUTION_MAX_REQUEST_PARALLELISM] = {4, 0, 8},
    [CUFILE_PARAM_PROPERTIES_MAX_DIRECT_IO_SIZE_KB] = {16384, 64, 16384},
    [CUFILE_PARAM_PROPERTIES_MAX_DEVICE_CACHE_SIZE_KB] = {131072, 0, NO_LIMIT},
    [CUFILE_PARAM_PROPERTIES_PER_BUFFER_CACHE_SIZE_KB] = {1024, 64, 16384},
    [CUFILE_PARAM_PROPERTIES_MAX_DEVICE_PINNED_MEM_SIZE_KB] = {33554432, 64, NO_LIMIT},
    [CUFILE_PARAM_PROPERTIES_IO_BATCHSIZE] = {128, 1, 256},
    [CUFILE_PARAM_POLLTHRESHOLD_SIZE_KB] = {4, 4, NO_LIMIT},
    [CUFILE_PARAM_PROPERTIES_BATCH_IO_TIMEOUT_MS] = {5, 1, 1000},
};

static bool bools[BOOL_COUNT] = {[CUFILE_PARAM_PROPERTIES_ALLOW_COMPAT_MODE] = true,
                                 [CUFILE_PARAM_EXECUTION_PARALLEL_IO] = true};

static char texts[TEXT_COUNT][PATH_MAX];

static struct slabs {
    int count;
    size_t sizes[MAX_SLABS];
    size_t counts[MAX_SLABS];
} host_slabs = {3, {4, 1024, 16384}, {128, 64, 64}}, gpu_slabs;

bool bool_parameter(CUFileBoolConfigParameter_t parameter)
{
    return bools[parameter];
}

size_t size_parameter(CUFileSizeTConfigParameter_t parameter)
{
    return sizes[parameter].value;
}

static CUfileError_t refuse_value(void)
{
    return refuse(CU_FILE_INVALID_VALUE, "the parameter is unknown, or its value is not valid");
}

static CUfileError_t copy_locked(void *to, const void *from, size_t size)
{
    lock_driver();
    memcpy(to, from, size);
    unlock_driver();
    return OK;
}

static CUfileError_t set_while_closed(void *parameter, const void *value, size_t size)
{
    lock_driver();
    bool is_open = driver_is_open();
    if (!is_open) {
        memcpy(parameter, value, size);
    }
    unlock_driver();
    return is_open ? refuse(CU_FILE_DRIVER_ALREADY_OPEN, "the driver is open already") : OK;
}

CUfileError_t cuFileGetParameterSizeT(CUFileSizeTConfigParameter_t param, size_t *value)
{
    return param < SIZE_COUNT && value != NULL
               ? copy_locked(value, &sizes[param].value, sizeof *value)
               : refuse_value();
}

CUfileError_t cuFileSetParameterSizeT(CUFileSizeTConfigParameter_t param, size_t value)
{
    return param < SIZE_COUNT ? set_while_closed(&sizes[param].value, &value, sizeof value)
                              : refuse_value();
}

CUfileError_t cuFileGetParameterMinMaxValue(CUFileSizeTConfigParameter_t param, size_t *min_value,
                                            size_t *max_value)
{
    if (param >= SIZE_COUNT || min_value == NULL || max_value == NULL) {
        return refuse_value();
    }
    *min_value = sizes[param].least;
    *max_value = sizes[param].most;
    return OK;
}

CUfileError_t cuFileGetParameterBool(CUFileBoolConfigParameter_t param, bool *value)
{
    return param < BOOL_COUNT && value != NULL ? copy_locked(value, &bools[param], sizeof *value)
                                               : refuse_value();
}

CUfileError_t cuFileSetParameterBool(CUFileBoolConfigParameter_t param, bool value)
{
    return param < BOOL_COUNT ? set_while_closed(&bools[param], &value, sizeof value)
                              : refuse_value();
}

CUfileError_t cuFileGetParameterString(CUFileStringConfigParameter_t param, char *desc_str, int len)
{
    if (param >= TEXT_COUNT || desc_str == NULL || len <= 0) {
        return refuse_value();
    }
    lock_driver();
    bool fits = snprintf(desc_str, len, "%s", texts[param]) < len;
    unlock_driver();
    return fits ? OK : refuse(CU_FILE_INVALID_VALUE, "the parameter's value does not fit");
}

CUfileError_t cuFileSetParameterString(CUFileStringConfigParameter_t param, const char *desc_str)
{
    return param < TEXT_COUNT && desc_str != NULL && strlen(desc_str) < PATH_MAX
               ? set_while_closed(texts[param], desc_str, strlen(desc_str) + 1)
               : refuse_value();
}

static CUfileError_t get_slabs(const struct slabs *kept, size_t *slab_sizes, size_t *counts,
                               int count)
{
    struct slabs slabs;
    copy_locked(&slabs, kept, sizeof slabs);
    if (slab_sizes == NULL || counts == NULL || count <= 0 || count != slabs.count) {
        return refuse_value();
    }
    memcpy(slab_sizes, slabs.sizes, count * sizeof *slab_sizes);
    memcpy(counts, slabs.counts, count * sizeof *counts);
    return OK;
}

static CUfileError_t set_slabs(struct slabs *kept, const size_t *slab_sizes, const size_t *counts,
                               int count)
{
    if (slab_sizes == NULL || counts == NULL || count <= 0 || count > MAX_SLABS) {
        return refuse_value();
    }
    struct slabs slabs = {.count = count};
    memcpy(slabs.sizes, slab_sizes, count * sizeof *slab_sizes);
    memcpy(slabs.counts, counts, count * sizeof *counts);
    return set_while_closed(kept, &slabs, sizeof slabs);
}

CUfileError_t cuFileGetParameterPosixPoolSlabArray(size_t *size_values, size_t *count_values,
                                                   int len)
{
    return get_slabs(&host_slabs, size_values, count_values, len);
}

CUfileError_t cuFileSetParameterPosixPoolSlabArray(const size_t *size_values,
                                                   const size_t *count_values, int len)
{
    return set_slabs(&host_slabs, size_values, count_values, len);
}

CUfileError_t get_gpu_slabs(size_t *slab_sizes, size_t *counts, int count)
    EXPORTED_AS(cuFileGetParameterGpuBounceBufferSlabArray);
CUfileError_t get_gpu_slabs(size_t *slab_sizes, size_t *counts, int count)
{
    return get_slabs(&gpu_slabs, slab_sizes, counts, count);
}

CUfileError_t set_gpu_slabs(const size_t *slab_sizes, const size_t *counts, int count)
    EXPORTED_AS(cuFileSetParameterGpuBounceBufferSlabArray);
CUfileError_t set_gpu_slabs(const size_t *slab_sizes, const size_t *counts, int count)
{
    return set_slabs(&gpu_slabs, slab_sizes, counts, count);
}

/* The older calls, which may come while the driver is open. Each takes whole pages. */

static CUfileError_t set_at_any_time(CUFileSizeTConfigParameter_t parameter, size_t value)
{
    struct size *size = &sizes[parameter];
    return value % 4 == 0 && value >= size->least && value <= size->most
               ? copy_locked(&size->value, &value, sizeof value)
               : refuse_value();
}

CUfileError_t cuFileDriverSetPollMode(bool poll, size_t poll_threshold_size)
{
    CUfileError_t status = set_at_any_time(CUFILE_PARAM_POLLTHRESHOLD_SIZE_KB, poll_threshold_size);
    return status.err != CU_FILE_SUCCESS
               ? status
               : copy_locked(&bools[CUFILE_PARAM_PROPERTIES_USE_POLL_MODE], &poll, sizeof poll);
}

CUfileError_t cuFileDriverSetMaxDirectIOSize(size_t max_direct_io_size)
{
    return set_at_any_time(CUFILE_PARAM_PROPERTIES_MAX_DIRECT_IO_SIZE_KB, max_direct_io_size);
}

CUfileError_t cuFileDriverSetMaxCacheSize(size_t max_cache_size)
{
    return set_at_any_time(CUFILE_PARAM_PROPERTIES_MAX_DEVICE_CACHE_SIZE_KB, max_cache_size);
}

CUfileError_t cuFileDriverSetMaxPinnedMemSize(size_t max_pinned_size)
{
    /* SIZE_MAX is cuFile's way to ask for no limit. */
    return set_at_any_time(CUFILE_PARAM_PROPERTIES_MAX_DEVICE_PINNED_MEM_SIZE_KB,
                           max_pinned_size == SIZE_MAX ? NO_LIMIT : max_pinned_size);
}

static unsigned narrowed(CUFileSizeTConfigParameter_t parameter)
{
    return sizes[parameter].value < UINT_MAX ? (unsigned)sizes[parameter].value : UINT_MAX;
}

/* As cuFile without nvidia-fs: whether a transfer is direct shows in `headrace stats`. */
CUfileError_t cuFileDriverGetProperties(CUfileDrvProps_t *props)
{
    if (props == NULL) {
        return refuse_value();
    }
    lock_driver();
    *props = (CUfileDrvProps_t){
        .nvfs.poll_thresh_size = sizes[CUFILE_PARAM_POLLTHRESHOLD_SIZE_KB].value,
        .nvfs.max_direct_io_size = sizes[CUFILE_PARAM_PROPERTIES_MAX_DIRECT_IO_SIZE_KB].value,
        .nvfs.dcontrolflags =
            (unsigned)bools[CUFILE_PARAM_PROPERTIES_USE_POLL_MODE] << CU_FILE_USE_POLL_MODE |
            (unsigned)bools[CUFILE_PARAM_PROPERTIES_ALLOW_COMPAT_MODE] << CU_FILE_ALLOW_COMPAT_MODE,
        .fflags = 1U << CU_FILE_BATCH_IO_SUPPORTED | 1U << CU_FILE_STREAMS_SUPPORTED |
                  1U << CU_FILE_PARALLEL_IO_SUPPORTED,
        .max_device_cache_size = narrowed(CUFILE_PARAM_PROPERTIES_MAX_DEVICE_CACHE_SIZE_KB),
        .per_buffer_cache_size = narrowed(CUFILE_PARAM_PROPERTIES_PER_BUFFER_CACHE_SIZE_KB),
        .max_device_pinned_mem_size =
            narrowed(CUFILE_PARAM_PROPERTIES_MAX_DEVICE_PINNED_MEM_SIZE_KB),
        .max_batch_io_size = narrowed(CUFILE_PARAM_PROPERTIES_IO_BATCHSIZE),
        .max_batch_io_timeout_msecs = narrowed(CUFILE_PARAM_PROPERTIES_BATCH_IO_TIMEOUT_MS)};
    unlock_driver();
    return OK;
}
