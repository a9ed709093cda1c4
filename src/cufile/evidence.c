#include "cufile/evidence.h"

#include <stdatomic.h>
#include <string.h>

#include "base/arith.h"
#include "cufile/session.h"

#define PER_GPU_LEVEL 3
#define MAX_GPUS 16

/*
 * cuFileGetStatsL3 takes no size, and its result has grown in the middle under the same name. So
 * the header that we were built with says nothing of the library that we meet.
 */
static const struct layout {
    int first_version;
    int last_version;
    size_t gpu_count_at; /* the GPUs follow it, 8 bytes on */
} layouts[] = {{1150, 1189, 1024}, {1190, 1209, 1136}};

_Static_assert(sizeof(CUfilePerGpuStats_t) == 248, "a GPU's counters are as in 1.15 to 1.20");

union statistics {
    CUfileStatsLevel3_t as_built;
    char bytes[16 * HR_KIB]; /* three times the largest layout */
};

/* Our own calls, by direction. */
static struct ledger {
    _Atomic uint64_t started;
    _Atomic uint64_t ended;
    _Atomic uint64_t moved;
    _Atomic int64_t surplus_at_rest;
} ledgers[2];

static const struct layout *find_layout(int version)
{
    for (size_t i = 0; i < HR_COUNT_OF(layouts); i++) {
        if (version >= layouts[i].first_version && version <= layouts[i].last_version) {
            return &layouts[i];
        }
    }
    return NULL;
}

bool hr_evidence_knows_version(int version)
{
    return find_layout(version) != NULL;
}

/* Why this cuFile's counters cannot be used, as a static clause, or NULL. It must be loaded. */
static const char *find_obstacle(void)
{
    if (hr_cufile.cuFileGetStatsL3 == NULL || hr_cufile.cuFileGetStatsLevel == NULL ||
        hr_cufile.cuFileSetStatsLevel == NULL || hr_cufile.cuFileStatsStart == NULL) {
        return "cuFile has counters only from version 1.15";
    }
    return find_layout(hr_cufile.version) == NULL
               ? "the layout of this cuFile version's counters is not known"
               : NULL;
}

void hr_evidence_prepare(void)
{
    if (find_obstacle() == NULL) {
        hr_cufile.cuFileSetStatsLevel(PER_GPU_LEVEL);
    }
}

/* Where another library opened cuFile at a lower level, it lists no GPU until it is started. */
void hr_evidence_start(void)
{
    int level = 0;
    if (find_obstacle() == NULL && hr_cufile.cuFileGetStatsLevel(&level).err == CU_FILE_SUCCESS &&
        level < PER_GPU_LEVEL) {
        hr_cufile.cuFileSetStatsLevel(PER_GPU_LEVEL);
        hr_cufile.cuFileStatsStart();
    }
}

void hr_evidence_call_started(enum hr_direction direction)
{
    ledgers[direction].started++;
}

void hr_evidence_call_ended(enum hr_direction direction, uint64_t moved)
{
    ledgers[direction].moved += moved;
    ledgers[direction].ended++;
}

static void add_counters(uint64_t sums[HR_COUNTER_COUNT], const CUfilePerGpuStats_t *gpu,
                         enum hr_direction direction)
{
    const uint64_t counters[HR_COUNTER_COUNT][2] = {
        [HR_COUNTER_BYTES] = {gpu->read_bytes, gpu->writes_bytes},
        [HR_COUNTER_OPERATIONS] = {gpu->n_total_reads, gpu->n_total_writes},
        [HR_COUNTER_NVFS] = {gpu->n_nvfs_reads, gpu->n_nvfs_writes},
        [HR_COUNTER_P2P] = {gpu->n_p2p_reads, gpu->n_p2p_writes},
        [HR_COUNTER_POSIX] = {gpu->n_posix_reads, gpu->n_posix_writes},
        [HR_COUNTER_UNALIGNED] = {gpu->n_unaligned_reads, gpu->n_unaligned_writes},
        [HR_COUNTER_INDIRECT] = {gpu->n_dr_reads + gpu->n_sparse_regions + gpu->n_inline_regions,
                                 gpu->n_dr_writes},
        [HR_COUNTER_ERRORS] = {gpu->n_reads_err, gpu->n_writes_err},
    };
    for (int i = 0; i < HR_COUNTER_COUNT; i++) {
        sums[i] += counters[i][direction == HR_WRITE];
    }
}

/* Finding our GPU's UUID where the layout expects it also confirms the layout. */
static const char *read_counters(const CUuuid *uuid, enum hr_direction direction,
                                 struct hr_cufile_reading *reading)
{
    union statistics statistics = {.bytes = {0}};
    if (hr_cufile.cuFileGetStatsL3(&statistics.as_built).err != CU_FILE_SUCCESS) {
        return "cuFile's counters are switched off";
    }
    /* These come before the place where the layouts differ. */
    const CUfileStatsLevel1_t *totals = &statistics.as_built.detailed.basic;
    reading->handles = totals->hdl_register_ops.ok;
    reading->batches[HR_COUNTER_OPERATIONS] = totals->batch_total_submit_ops.ok;
    reading->batches[HR_COUNTER_NVFS] = totals->batch_nvfs_submit_ops.ok;
    reading->batches[HR_COUNTER_P2P] = totals->batch_p2p_submit_ops.ok;
    reading->batches[HR_COUNTER_POSIX] = totals->batch_posix_enqueued_ops.ok;
    reading->batches[HR_COUNTER_INDIRECT] = totals->batch_aio_submit_ops.ok +
                                            totals->batch_iouring_submit_ops.ok +
                                            totals->batch_mixed_io_submit_ops.ok;
    const char *gpus = statistics.bytes + find_layout(hr_cufile.version)->gpu_count_at;
    uint32_t gpu_count;
    memcpy(&gpu_count, gpus, sizeof gpu_count);
    unsigned matches = 0;
    for (size_t i = 0; gpu_count <= MAX_GPUS && i < gpu_count; i++) {
        CUfilePerGpuStats_t gpu;
        memcpy(&gpu, gpus + 8 + (i * sizeof gpu), sizeof gpu);
        add_counters(reading->all_gpus, &gpu, direction);
        if (memcmp(gpu.uuid, uuid->bytes, sizeof gpu.uuid) == 0) {
            add_counters(reading->this_gpu, &gpu, direction);
            matches++;
        }
    }
    return matches == 1 ? NULL : "cuFile's counters do not list this GPU";
}

void hr_evidence_take(const struct hr_context *context, enum hr_direction direction,
                      struct hr_cufile_reading *reading)
{
    *reading = (struct hr_cufile_reading){.obstacle = find_obstacle()};
    if (reading->obstacle != NULL) {
        return;
    }
    CUuuid uuid;
    struct hr_cufile_scope scope;
    if (hr_cuda.cuDeviceGetUuid_v2(&uuid, hr_context_device(context)) != CUDA_SUCCESS ||
        hr_cufile_enter(context, &scope) < 0) {
        reading->obstacle = "cuFile's counters could not be read";
        return;
    }
    struct ledger *ledger = &ledgers[direction];
    uint64_t ended = ledger->ended;
    uint64_t moved = ledger->moved;
    reading->obstacle = read_counters(&uuid, direction, reading);
    hr_cufile_leave(&scope);
    reading->surplus = (int64_t)(reading->all_gpus[HR_COUNTER_BYTES] - moved);
    if (reading->obstacle == NULL && ledger->started == ended) {
        ledger->surplus_at_rest = reading->surplus;
    }
    reading->surplus_at_rest = ledger->surplus_at_rest;
}

/* False if any counter fell. */
static bool subtract(const uint64_t *after, const uint64_t *before, uint64_t *rise)
{
    bool none_fell = true;
    for (int i = 0; i < HR_COUNTER_COUNT; i++) {
        none_fell &= after[i] >= before[i];
        rise[i] = after[i] - before[i];
    }
    return none_fell;
}

static struct hr_cufile_verdict in_doubt(struct hr_cufile_verdict verdict, const char *doubt)
{
    verdict.route = HR_ROUTE_CUFILE_UNVERIFIED;
    verdict.doubt = doubt;
    return verdict;
}

#define WERE_RESET "cuFile's counters were reset meanwhile"
#define MISSED_WORK "cuFile's counters missed some of its work"

static hr_cufile_counts counts_of(const uint64_t rise[HR_COUNTER_COUNT])
{
    return (hr_cufile_counts){.n = rise[HR_COUNTER_OPERATIONS],
                              .nvfs = rise[HR_COUNTER_NVFS],
                              .p2p = rise[HR_COUNTER_P2P],
                              .posix = rise[HR_COUNTER_POSIX],
                              .unaligned = rise[HR_COUNTER_UNALIGNED]};
}

static struct hr_cufile_verdict judge_calls(const struct hr_cufile_reading *before,
                                            const struct hr_cufile_reading *after, uint64_t calls,
                                            uint64_t bytes)
{
    struct hr_cufile_verdict verdict = {0};
    uint64_t here[HR_COUNTER_COUNT];
    uint64_t all[HR_COUNTER_COUNT];
    if (!subtract(after->this_gpu, before->this_gpu, here) ||
        !subtract(after->all_gpus, before->all_gpus, all)) {
        return in_doubt(verdict, WERE_RESET);
    }
    verdict.counts = counts_of(here);
    /* Other transfers' counts must not stand in for ours, so theirs have to be there as well. */
    if (verdict.counts.n < calls || here[HR_COUNTER_BYTES] < bytes ||
        after->surplus < before->surplus_at_rest) {
        return in_doubt(verdict, MISSED_WORK);
    }
    uint64_t direct = verdict.counts.nvfs + verdict.counts.p2p;
    bool was_alone = here[HR_COUNTER_BYTES] == bytes;
    if (verdict.counts.posix > 0 && (direct == 0 || was_alone)) {
        verdict.route = HR_ROUTE_CUFILE_COMPAT;
        return verdict;
    }
    /* On any GPU, since cuFile may stage one GPU's data in another. */
    if (all[HR_COUNTER_POSIX] > 0) {
        return in_doubt(verdict, "cuFile counted posix operations that may be another transfer's");
    }
    if (all[HR_COUNTER_ERRORS] > 0) {
        return in_doubt(verdict, "cuFile counted errors meanwhile");
    }
    if (all[HR_COUNTER_INDIRECT] > 0) {
        return in_doubt(verdict, "cuFile counted dynamic routing, holes or inline data");
    }
    if (all[HR_COUNTER_NVFS] + all[HR_COUNTER_P2P] < all[HR_COUNTER_OPERATIONS] || direct < calls) {
        return in_doubt(verdict, "cuFile counted operations under no path");
    }
    verdict.route = HR_ROUTE_GDS;
    return verdict;
}

static struct hr_cufile_verdict judge_batches(const struct hr_cufile_reading *before,
                                              const struct hr_cufile_reading *after,
                                              uint64_t entries)
{
    struct hr_cufile_verdict verdict = {0};
    uint64_t rise[HR_COUNTER_COUNT];
    if (!subtract(after->batches, before->batches, rise)) {
        return in_doubt(verdict, WERE_RESET);
    }
    verdict.counts = counts_of(rise);
    uint64_t direct = verdict.counts.nvfs + verdict.counts.p2p;
    if (verdict.counts.n < entries) {
        return in_doubt(verdict, MISSED_WORK);
    }
    if (verdict.counts.posix > 0 && (direct == 0 || verdict.counts.n == entries)) {
        verdict.route = HR_ROUTE_CUFILE_COMPAT;
        return verdict;
    }
    if (direct < verdict.counts.n || verdict.counts.posix + rise[HR_COUNTER_INDIRECT] > 0) {
        return in_doubt(verdict, "not all of cuFile's batch entries were counted as DMA");
    }
    verdict.route = HR_ROUTE_GDS;
    return verdict;
}

/* Any staging makes the whole transfer compat, and any doubt keeps it from counting as gds. */
static struct hr_cufile_verdict combine(struct hr_cufile_verdict first,
                                        struct hr_cufile_verdict second)
{
    bool takes_second = second.route == HR_ROUTE_CUFILE_COMPAT || first.route == HR_ROUTE_GDS;
    struct hr_cufile_verdict verdict = takes_second ? second : first;
    verdict.counts = first.counts;
    hr_cufile_counts_add(&verdict.counts, &second.counts);
    return verdict;
}

void hr_cufile_counts_add(hr_cufile_counts *sum, const hr_cufile_counts *more)
{
    sum->n += more->n;
    sum->nvfs += more->nvfs;
    sum->p2p += more->p2p;
    sum->posix += more->posix;
    sum->unaligned += more->unaligned;
}

struct hr_cufile_verdict hr_evidence_judge(const struct hr_cufile_reading *before,
                                           const struct hr_cufile_reading *after,
                                           const struct hr_cufile_work *work)
{
    struct hr_cufile_verdict verdict = {.route = HR_ROUTE_GDS};
    if (before->obstacle != NULL || after->obstacle != NULL) {
        return in_doubt(verdict, before->obstacle != NULL ? before->obstacle : after->obstacle);
    }
    if (after->handles < before->handles) {
        return in_doubt(verdict, WERE_RESET);
    }
    /* A batch might hand an entry on as an ordinary operation. */
    if (work->calls == 0 &&
        after->all_gpus[HR_COUNTER_POSIX] != before->all_gpus[HR_COUNTER_POSIX]) {
        verdict = in_doubt(verdict, "cuFile counted posix operations beside the batches");
    } else if (work->calls > 0 || work->batch_entries == 0) {
        verdict = judge_calls(before, after, work->calls, work->call_bytes);
    }
    return work->batch_entries > 0
               ? combine(verdict, judge_batches(before, after, work->batch_entries))
               : verdict;
}
