/* Cuts the extents into batches, and keeps as many in flight as the memory allows. */
#include "decode/decoding.h"

#include "base/thread.h"
#include "codec/host/decoder.h"
#include "decode/batch.h"
#include "decode/reading.h"

/* The last batches are the call's latency, so it stays awake for them. */
#define FINAL_SPIN (2 * HR_MILLISECOND)

/* Less than this is not worth asking a full GPU for. */
#define MIN_MEMORY HR_MIB

/* One more, for the batch that is being filled. */
#define RING_SIZE (HR_BATCHES_IN_FLIGHT + 1)

struct hr_decoding {
    struct hr_batch_common common;
    unsigned fork_generation;
    struct hr_exit_guard guard;
    struct hr_decoding_blame blame;

    /* Batches by their number. Those from `oldest` on are in flight, and `newest` is being filled.
     */
    struct hr_batch *ring[RING_SIZE];
    size_t oldest;
    size_t newest;

    uint64_t memory;      /* the ceiling, which falls if the GPU has no room */
    uint64_t held;        /* by the batches in flight */
    uint64_t size_so_far; /* of those that have started */

    struct hr_coded_extent last; /* the latest to be added */
    bool last_has_parts;

    struct hr_stretch stretch;
};

static struct hr_batch *batch_at(const struct hr_decoding *decoding, size_t number)
{
    return decoding->ring[number % RING_SIZE];
}

/* In a child that on_progress forked, everything belongs to threads that do not exist. */
static bool is_stranded(const struct hr_decoding *decoding)
{
    return decoding->fork_generation != hr_fork_generation();
}

static void choose_decoder(struct hr_batch_common *common)
{
    const struct hr_decoding_job *job = &common->job;
    const struct hr_gpu_decoder *decoder = hr_gpu_decoder_of(job->codec);
    const char *obstacle = "the codec has no kernels";
    if (job->memory != NULL && job->memory_context != job->context) {
        obstacle = "the source and the destination are not in one CUDA context";
    } else if (decoder != NULL) {
        common->kernels = hr_module_load(decoder->module, job->context, &obstacle);
    }
    if (common->kernels != NULL) {
        common->copy_kernels = hr_copy_kernels_for(job->context, &obstacle);
    }
    if (common->copy_kernels != NULL) {
        common->decoder = decoder;
    } else {
        hr_tally_note(&common->call->tally, HR_REASON_DECODED_ON_HOST, obstacle);
    }
}

static uint64_t memory_ceiling(const struct hr_batch_common *common)
{
    return hr_min(common->call->settings.decode_memory,
                  common->job.codec == HR_CODEC_PACKED ? HR_PACKED_MEMORY : HR_MOST_MEMORY);
}

int hr_decoding_begin(struct hr_call *call, const struct hr_decoding_job *job,
                      struct hr_decoding **begun)
{
    struct hr_decoding *decoding = calloc(1, sizeof *decoding);
    *begun = decoding;
    if (decoding == NULL) {
        return hr_fail_no_memory();
    }
    decoding->common.call = call;
    decoding->common.job = *job;
    hr_job_group_init(&decoding->common.jobs);
    decoding->fork_generation = hr_fork_generation();
    decoding->memory = memory_ceiling(&decoding->common);
    hr_exit_guard_add(&decoding->guard, &call->outcome,
                      job->context != NULL || job->memory_context != NULL);
    if (job->context != NULL) {
        choose_decoder(&decoding->common);
    }
    return 0;
}

static int check(struct hr_decoding *decoding)
{
    uint64_t pending = 0;
    for (size_t i = decoding->oldest; i < decoding->newest; i++) {
        const struct hr_batch *batch = batch_at(decoding, i);
        pending += hr_min(batch->read.call.tally.nbytes, batch->size);
    }
    hr_call_show_progress(decoding->common.call, pending);
    return hr_call_check(decoding->common.call);
}

static uint64_t next_check(const struct hr_decoding *decoding)
{
    return decoding->common.call->next_progress;
}

static void drop_oldest(struct hr_decoding *decoding)
{
    struct hr_batch *batch = batch_at(decoding, decoding->oldest++);
    decoding->held -= batch->workspace != NULL ? batch->workspace->size : 0;
    hr_batch_clear(batch);
}

/* Batches end in their order, so the first damage that is found is the first that there is. */
static int end_oldest(struct hr_decoding *decoding, uint64_t spin)
{
    struct hr_batch *batch = batch_at(decoding, decoding->oldest);
    for (; !hr_batch_wait(batch, spin, next_check(decoding)); spin = 0) {
        int rc = check(decoding);
        if (rc < 0) {
            return rc;
        }
    }
    int rc = hr_batch_conclude(batch, &decoding->blame);
    if (rc == 0) {
        drop_oldest(decoding);
    }
    return rc;
}

/* What one batch may take, unless its only stream needs more. */
static uint64_t share_of_memory(const struct hr_decoding *decoding, const hr_file *file)
{
    if (hr_restarts_each_read(file)) {
        return decoding->memory;
    }
    return decoding->memory / (file != NULL ? HR_MEMORY_SHARES : HR_IN_MEMORY_SHARES);
}

static uint64_t usual_batch_size(const struct hr_decoding *decoding, const hr_file *file)
{
    bool has_mirrors = file != NULL && file->mirrors != NULL;
    return decoding->common.decoder != NULL || has_mirrors ? HR_GPU_BATCH_SIZE : HR_HOST_BATCH_SIZE;
}

static bool is_large_enough(const struct hr_decoding *decoding, const struct hr_batch *batch)
{
    const struct hr_batch_common *common = &decoding->common;
    const hr_file *file = decoding->last.file;
    if (hr_restarts_each_read(file) ||
        (common->decoder != NULL &&
         (file == NULL || batch->streams.count < HR_MIN_BATCH_STREAMS))) {
        return false;
    }
    /* A server's latency would be paid for each small batch, as they cannot all be in flight. */
    bool tapers = file != NULL && file->mirrors == NULL && decoding->size_so_far < common->job.size;
    uint64_t half_left = tapers ? (common->job.size - decoding->size_so_far) / 2 : UINT64_MAX;
    return batch->size >= hr_clamp(half_left, HR_LAST_BATCH_SIZE, usual_batch_size(decoding, file));
}

static bool has_room(const struct hr_decoding *decoding, const struct hr_batch *batch,
                     const struct hr_coded_extent *extent, bool has_parts)
{
    const hr_file *file = decoding->last.file;
    /* The engine reads files with mirrors one after another, whereas batches run side by side. */
    if (extent->file != file && (file->mirrors != NULL || extent->file->mirrors != NULL)) {
        return false;
    }
    uint64_t needed = hr_batch_memory(batch, decoding->common.decoder != NULL) +
                      hr_batch_memory_for(&decoding->common, extent, has_parts);
    /* Half of the parts' table is left for this stream's, so that it need not be decoded twice. */
    return needed <= share_of_memory(decoding, file) && !is_large_enough(decoding, batch) &&
           batch->streams.count < HR_MAX_BATCH_STREAMS &&
           batch->parts.count < HR_MAX_BATCH_PARTS / 2;
}

static int wait_for_room(struct hr_decoding *decoding, unsigned reads, uint64_t needed)
{
    int rc = check(decoding);
    if (reads > 0 && decoding->newest - decoding->oldest >= reads) {
        struct hr_batch *earlier = batch_at(decoding, decoding->newest - reads);
        while (rc == 0 && !hr_batch_wait_for_read(earlier, next_check(decoding))) {
            rc = check(decoding);
        }
    }
    /* Those that have finished go too, so that their memory is used before more is allocated. */
    while (rc == 0 && decoding->oldest < decoding->newest &&
           (decoding->newest - decoding->oldest == HR_BATCHES_IN_FLIGHT ||
            decoding->held + needed > decoding->memory ||
            hr_batch_wait(batch_at(decoding, decoding->oldest), 0, 0))) {
        rc = end_oldest(decoding, 0);
    }
    return rc;
}

static int take_workspace(const struct hr_decoding *decoding, struct hr_context *context,
                          struct hr_workspace **workspace)
{
    uint64_t least = hr_batch_memory(batch_at(decoding, decoding->newest), context != NULL);
    uint64_t left = decoding->memory - hr_min(decoding->memory, decoding->held);
    uint64_t most = hr_max(least, hr_min(left, share_of_memory(decoding, decoding->last.file)));
    struct hr_workspace_request request = {context, least, most, left};
    return least > 0 ? hr_workspace_take(request, workspace) : 0;
}

/* The host takes this batch, and the rest too once smaller ones would be no use. */
static int do_without_gpu(struct hr_decoding *decoding, struct hr_workspace **workspace)
{
    struct hr_batch_common *common = &decoding->common;
    hr_tally_note(&common->call->tally, HR_REASON_DECODED_ON_HOST,
                  "the GPU had no memory to decode in");
    if (decoding->memory <= MIN_MEMORY) {
        common->decoder = NULL;
        decoding->memory = memory_ceiling(common);
    }
    return take_workspace(decoding, NULL, workspace);
}

/* On a full GPU it makes do with what it has. */
static int find_workspace(struct hr_decoding *decoding, struct hr_workspace **workspace)
{
    const struct hr_batch_common *common = &decoding->common;
    if (common->decoder == NULL) {
        return take_workspace(decoding, NULL, workspace);
    }
    int rc;
    while ((rc = take_workspace(decoding, common->job.context, workspace)) == -ENOMEM) {
        uint64_t half = hr_batch_memory(batch_at(decoding, decoding->newest), true) / 2;
        decoding->memory =
            hr_min(decoding->memory, hr_max(hr_max(decoding->held, half), MIN_MEMORY));
        if (decoding->oldest == decoding->newest) {
            return do_without_gpu(decoding, workspace);
        }
        rc = end_oldest(decoding, 0);
        if (rc < 0) {
            return rc;
        }
    }
    return rc;
}

/* How many reads divide the connections to the file's mirrors. */
static unsigned count_sharers(const struct hr_decoding *decoding, const struct hr_batch *batch,
                              unsigned reads, bool is_last)
{
    if (decoding->last.file == NULL || decoding->last.file->mirrors == NULL) {
        return 1;
    }
    uint64_t batches = hr_max(hr_divide_up(decoding->common.job.size, hr_max(batch->size, 1)),
                              decoding->newest + (is_last ? 1 : 2));
    return (unsigned)hr_min(batches, reads);
}

static int start_newest(struct hr_decoding *decoding, bool is_last)
{
    struct hr_batch *batch = batch_at(decoding, decoding->newest);
    if (batch == NULL || batch->streams.count == 0) {
        return 0;
    }
    hr_file *file = decoding->last.file;
    unsigned reads = file != NULL ? hr_reads_in_flight(decoding->common.call, file) : 0;
    struct hr_workspace *workspace = NULL;
    int rc =
        wait_for_room(decoding, reads, hr_batch_memory(batch, decoding->common.decoder != NULL));
    rc = rc < 0 ? rc : find_workspace(decoding, &workspace);
    if (rc < 0) {
        return rc;
    }
    if (file != NULL) {
        hr_follow_stretch(&decoding->stretch, &batch->extents);
    }
    /* Nothing overlaps a lone batch, but the caller must stay free to cancel a long decoding. */
    bool is_on_gpu = workspace != NULL && workspace->context != NULL;
    bool is_lone = is_last && decoding->newest == 0 &&
                   (is_on_gpu || batch->decoded_size <= HR_HOST_BATCH_SIZE);
    bool has_workers = !is_lone && !(is_on_gpu && file == NULL) && hr_pool_start() == 0;
    unsigned sharers = count_sharers(decoding, batch, reads, is_last);
    decoding->held += workspace != NULL ? workspace->size : 0;
    decoding->size_so_far += batch->size;
    decoding->newest++;
    hr_batch_start(batch, workspace, has_workers, sharers);
    return is_stranded(decoding) ? hr_fail_stranded() : 0;
}

static int end_all(struct hr_decoding *decoding)
{
    bool spares_cpu = decoding->common.call->settings.prefer == HR_PREFER_LOW_CPU;
    int rc = start_newest(decoding, true);
    while (rc == 0 && decoding->oldest < decoding->newest) {
        /* Spinning would take a core from the reads. */
        bool is_read = hr_batch_wait_for_read(batch_at(decoding, decoding->newest - 1), 0);
        rc = end_oldest(decoding, is_read && !spares_cpu ? FINAL_SPIN : 0);
    }
    return rc;
}

/* The decoders take no empty stream. */
static int add_empty(struct hr_decoding *decoding, const struct hr_coded_extent *extent)
{
    int rc = extent->decoded_size > 0 ? end_all(decoding) : 0;
    if (rc < 0 || extent->decoded_size == 0) {
        return rc;
    }
    decoding->blame = (struct hr_decoding_blame){extent->file, true, extent->label};
    return hr_fail_format("%s", hr_fault_clause(HR_FAULT_TRUNCATED));
}

/* With no destination, its parts follow, or it has no decoded bytes. */
int hr_decoding_add(struct hr_decoding *decoding, const struct hr_coded_extent *extent,
                    char *destination)
{
    if (extent->size > HR_MAX_CODED_SIZE || extent->decoded_size > HR_MAX_CODED_SIZE) {
        decoding->blame = (struct hr_decoding_blame){extent->file, true, extent->label};
        return hr_fail_format("it is larger than 1 GiB");
    }
    if (extent->size == 0) {
        return add_empty(decoding, extent);
    }
    struct hr_batch *batch = batch_at(decoding, decoding->newest);
    bool is_full = batch != NULL && batch->streams.count > 0 &&
                   !has_room(decoding, batch, extent, destination == NULL);
    int rc = is_full ? start_newest(decoding, false) : 0;
    if (rc < 0) {
        return rc;
    }
    struct hr_batch **place = &decoding->ring[decoding->newest % RING_SIZE];
    if (*place == NULL) {
        *place = calloc(1, sizeof **place);
        if (*place == NULL) {
            return hr_fail_no_memory();
        }
        (*place)->common = &decoding->common;
    }
    decoding->last = *extent;
    decoding->last_has_parts = destination == NULL;
    return hr_batch_add(*place, extent, destination);
}

static bool lie_within(struct hr_rows rows, uint64_t size)
{
    bool descends = (int64_t)rows.stride < 0;
    uint64_t step = rows.count > 1 ? (descends ? -rows.stride : rows.stride) : 0;
    if (rows.length > size || rows.offset > size - rows.length || step > size ||
        rows.count > HR_MAX_CODED_SIZE / rows.length) {
        return false;
    }
    return (rows.count - 1) * step <= (descends ? rows.offset : size - rows.length - rows.offset);
}

static bool continues_last(const struct hr_decoding *decoding, const struct hr_coded_extent *extent)
{
    const struct hr_coded_extent *last = &decoding->last;
    const struct hr_batch *batch = batch_at(decoding, decoding->newest);
    return decoding->last_has_parts && last->file == extent->file &&
           last->offset == extent->offset && last->size == extent->size &&
           last->decoded_size == extent->decoded_size && last->checksum == extent->checksum &&
           batch != NULL && batch->streams.count > 0 && batch->parts.count < HR_MAX_BATCH_PARTS;
}

int hr_decoding_add_part(struct hr_decoding *decoding, const struct hr_coded_extent *extent,
                         struct hr_rows rows, char *destination)
{
    if (rows.count == 0 || rows.length == 0) {
        return 0;
    }
    if (!lie_within(rows, extent->decoded_size)) {
        return hr_fail_argument("a part lies outside its decoded stream");
    }
    int rc = continues_last(decoding, extent) ? 0 : hr_decoding_add(decoding, extent, NULL);
    return rc < 0 ? rc : hr_batch_add_part(batch_at(decoding, decoding->newest), rows, destination);
}

static void abandon(struct hr_decoding *decoding)
{
    decoding->common.is_abandoned = true;
    for (size_t i = decoding->oldest; i < decoding->newest; i++) {
        if (batch_at(decoding, i)->is_reading) {
            hr_step_cancel(&batch_at(decoding, i)->read);
        }
    }
    while (decoding->oldest < decoding->newest) {
        hr_batch_wait(batch_at(decoding, decoding->oldest), 0, HR_NEVER);
        drop_oldest(decoding);
    }
}

int hr_decoding_finish(struct hr_decoding *decoding, int rc, struct hr_decoding_blame *blame)
{
    if (decoding != NULL && rc == 0) {
        rc = end_all(decoding);
    }
    if (blame != NULL) {
        *blame = decoding != NULL ? decoding->blame : (struct hr_decoding_blame){0};
    }
    if (decoding == NULL || is_stranded(decoding)) {
        return rc;
    }
    struct hr_saved_error error;
    if (rc < 0) {
        hr_error_save(&error);
        abandon(decoding);
    }
    for (size_t i = 0; i < RING_SIZE && decoding->ring[i] != NULL; i++) {
        hr_batch_free(decoding->ring[i]);
    }
    hr_exit_guard_remove(&decoding->guard);
    free(decoding);
    return rc < 0 ? hr_error_restore(&error) : 0;
}
