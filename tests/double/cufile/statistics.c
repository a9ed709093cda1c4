/* The version, the properties and the counters. */
#include <stdlib.h>
#include <string.h>

#include "double.h"

#define MIB ((size_t)1 << 20)
#define PER_GPU_LEVEL 3
#define MAX_GPUS 16

static int level;
static uint32_t gpu_count;
static CUfileStatsLevel1_t basic;
static CUfilePerGpuStats_t gpus[MAX_GPUS];

int number_from_environment(const char *name, int otherwise)
{
    const char *text = getenv(name);
    return text != NULL ? (int)strtol(text, NULL, 10) : otherwise;
}

CUfileError_t cuFileGetVersion(int *version)
{
    *version = number_from_environment("CUFILE_DOUBLE_VERSION", 1170);
    return status_of(0);
}

CUfileError_t cuFileDriverGetProperties(CUfileDrvProps_t *properties)
{
    int storage = number_from_environment("CUFILE_DOUBLE_STORAGE", 1 << CU_FILE_NVME_SUPPORTED);
    int may_stage = number_from_environment("CUFILE_DOUBLE_MAY_STAGE", 1);
    *properties = (CUfileDrvProps_t){
        .nvfs = {.dstatusflags = (unsigned)storage,
                 .dcontrolflags = (unsigned)may_stage << CU_FILE_ALLOW_COMPAT_MODE}};
    return status_of(0);
}

/* The last is one that CUDA_VISIBLE_DEVICES hides. */
void list_gpus_if_counting(void)
{
    int count = 0;
    if (level < PER_GPU_LEVEL || cuDeviceGetCount(&count) != CUDA_SUCCESS) {
        return;
    }
    for (gpu_count = 0; gpu_count < (uint32_t)count && gpu_count < MAX_GPUS - 1; gpu_count++) {
        CUuuid uuid;
        cuDeviceGetUuid_v2(&uuid, (int)gpu_count);
        memcpy(gpus[gpu_count].uuid, uuid.bytes, sizeof uuid.bytes);
    }
    gpu_count++;
}

void count_handle(void)
{
    basic.hdl_register_ops.ok++;
}

void count_entry(enum cufile_path path)
{
    basic.batch_total_submit_ops.ok += path != PATH_UNCOUNTED;
    basic.batch_nvfs_submit_ops.ok += path == PATH_NVFS;
    basic.batch_p2p_submit_ops.ok += path == PATH_P2P;
    basic.batch_mixed_io_submit_ops.ok += path == PATH_POSIX || path == PATH_ROUTED;
    basic.batch_posix_enqueued_ops.ok += path == PATH_POSIX;
}

void count_call(int gpu, bool is_write, enum cufile_path path, size_t size, bool is_aligned)
{
    if (level < PER_GPU_LEVEL || gpu_count == 0 || path == PATH_UNCOUNTED) {
        return;
    }
    uint64_t pieces = 1;
    while (pieces < 4 && size > (pieces * 8 * MIB) + MIB) {
        pieces++;
    }
    CUfilePerGpuStats_t *of = &gpus[gpu];
    *(is_write ? &of->writes_bytes : &of->read_bytes) += size;
    *(is_write ? &of->n_total_writes : &of->n_total_reads) += pieces;
    *(is_write ? &of->n_unaligned_writes : &of->n_unaligned_reads) += is_aligned ? 0 : pieces;
    *(is_write ? &of->n_dr_writes : &of->n_dr_reads) += path == PATH_ROUTED ? pieces : 0;
    uint64_t *const paths[][2] = {
        [PATH_NVFS] = {&of->n_nvfs_reads, &of->n_nvfs_writes},
        [PATH_P2P] = {&of->n_p2p_reads, &of->n_p2p_writes},
        [PATH_POSIX] = {&of->n_posix_reads, &of->n_posix_writes},
        [PATH_ROUTED] = {&of->n_nvfs_reads, &of->n_nvfs_writes},
    };
    if (path != PATH_UNNAMED) {
        *paths[path][is_write] += pieces;
    }
}

CUfileError_t cuFileSetStatsLevel(int wanted)
{
    pthread_mutex_lock(&cufile_lock);
    level = wanted;
    pthread_mutex_unlock(&cufile_lock);
    return status_of(0);
}

CUfileError_t cuFileGetStatsLevel(int *found)
{
    pthread_mutex_lock(&cufile_lock);
    *found = level;
    pthread_mutex_unlock(&cufile_lock);
    return status_of(0);
}

CUfileError_t cuFileStatsStart(void)
{
    pthread_mutex_lock(&cufile_lock);
    list_gpus_if_counting();
    pthread_mutex_unlock(&cufile_lock);
    return status_of(0);
}

CUfileError_t cuFileStatsReset(void)
{
    pthread_mutex_lock(&cufile_lock);
    basic = (CUfileStatsLevel1_t){0};
    memset(gpus, 0, sizeof gpus);
    list_gpus_if_counting();
    pthread_mutex_unlock(&cufile_lock);
    return status_of(0);
}

/* A version after 1.20 has a layout that overruns any buffer made for today's. */
CUfileError_t cuFileGetStatsL3(CUfileStatsLevel3_t *statistics)
{
    int version;
    cuFileGetVersion(&version);
    int layout = number_from_environment("CUFILE_DOUBLE_LAYOUT", version);
    size_t count_at = layout < 1190 ? 1024 : 1136;
    char *bytes = (char *)statistics + (layout > 1200 ? MIB : count_at);
    pthread_mutex_lock(&cufile_lock);
    int result = level < PER_GPU_LEVEL ? CU_FILE_INVALID_VALUE : 0;
    if (result == 0) {
        statistics->detailed.basic = basic;
        memcpy(bytes, &gpu_count, sizeof gpu_count);
        memcpy(bytes + 8, gpus, sizeof gpus);
    }
    pthread_mutex_unlock(&cufile_lock);
    return status_of(result);
}
