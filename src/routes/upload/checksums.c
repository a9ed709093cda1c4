#include "routes/upload/checksums.h"

#include "base/clock.h"
#include "base/latch.h"
#include "base/pool.h"
#include "remote/http/client.h"

/* On any CPU, these outrun the one thread that sends. */
#define MAX_WORKERS 4

/* Parts that are hashed together. */
struct batch {
    atomic_bool is_done;
    struct hr_saved_error error;
    struct hr_md5 digests[HR_MD5_LANES];
};

struct hr_checksums {
    struct hr_payload *payload;
    uint64_t part_size;
    size_t part_count;
    size_t batch_count;
    atomic_size_t next_batch;
    atomic_bool is_stopped;
    struct hr_job_group group;
    struct hr_job job;
    struct hr_latch workers_gone;
    struct batch batches[];
};

struct reader {
    struct hr_checksums *checksums;
    const struct hr_cancel_check *cancel; /* NULL on the pool's threads */
};

static int read_payload(void *argument, uint64_t offset, char *bytes, size_t count)
{
    const struct reader *reader = argument;
    if (reader->checksums->is_stopped) {
        return hr_fail_cancelled();
    }
    int rc = reader->cancel != NULL ? hr_check_cancel(reader->cancel) : 0;
    return rc < 0 ? rc : hr_payload_read(reader->checksums->payload, offset, bytes, count);
}

static void hash_batch(struct hr_checksums *checksums, size_t index,
                       const struct hr_cancel_check *cancel)
{
    struct batch *batch = &checksums->batches[index];
    size_t first = index * HR_MD5_LANES;
    struct hr_md5_input input = {.read = read_payload,
                                 .argument = &(struct reader){checksums, cancel},
                                 .offset = first * checksums->part_size,
                                 .end = checksums->payload->size,
                                 .message_size = checksums->part_size,
                                 .count = hr_min(HR_MD5_LANES, checksums->part_count - first)};
    if (hr_md5_compute(&input, batch->digests) < 0) {
        hr_error_save(&batch->error);
    }
    batch->is_done = true;
}

static bool take_turn(void *argument)
{
    struct hr_checksums *checksums = argument;
    size_t index = checksums->next_batch++;
    if (index < checksums->batch_count) {
        hash_batch(checksums, index, NULL);
    }
    return checksums->next_batch < checksums->batch_count;
}

static void announce_workers_gone(void *checksums)
{
    hr_latch_open(&((struct hr_checksums *)checksums)->workers_gone);
}

/* A single batch leaves the sender nothing else to do. */
static bool uses_pool(const struct hr_checksums *checksums)
{
    return checksums->batch_count > 1;
}

int hr_checksums_start(struct hr_payload *payload, uint64_t part_size, size_t part_count,
                       unsigned threads, struct hr_checksums **started)
{
    size_t batch_count = hr_divide_up(part_count, HR_MD5_LANES);
    struct hr_checksums *checksums = *started =
        calloc(1, sizeof *checksums + (batch_count * sizeof checksums->batches[0]));
    if (checksums == NULL) {
        return hr_fail_no_memory();
    }
    checksums->payload = payload;
    checksums->part_size = part_size;
    checksums->part_count = part_count;
    checksums->batch_count = batch_count;
    if (uses_pool(checksums)) {
        hr_job_group_init(&checksums->group);
        checksums->job = (struct hr_job){.turn = take_turn,
                                         .retire = announce_workers_gone,
                                         .argument = checksums,
                                         .group = &checksums->group,
                                         .pool_size = threads};
        hr_pool_post(&checksums->job, (unsigned)hr_clamp(threads - 1, 1, MAX_WORKERS));
    }
    return 0;
}

int hr_checksums_get(struct hr_checksums *checksums, size_t part, const struct hr_md5 **checksum)
{
    const struct batch *batch = &checksums->batches[part / HR_MD5_LANES];
    *checksum = batch->is_done ? &batch->digests[part % HR_MD5_LANES] : NULL;
    return *checksum != NULL && batch->error.code < 0 ? hr_error_restore(&batch->error) : 0;
}

void hr_checksums_help(struct hr_checksums *checksums, size_t part,
                       const struct hr_cancel_check *cancel)
{
    size_t index = part / HR_MD5_LANES;
    if (atomic_compare_exchange_strong(&checksums->next_batch, &(size_t){index}, index + 1)) {
        hash_batch(checksums, index, cancel);
    }
}

void hr_checksums_free(struct hr_checksums *checksums)
{
    if (checksums != NULL && uses_pool(checksums)) {
        checksums->is_stopped = true;
        hr_pool_withdraw(&checksums->job);
        hr_latch_wait(&checksums->workers_gone, 0, HR_NEVER);
    }
    free(checksums);
}
