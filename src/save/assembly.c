#include "save/assembly.h"

#include <string.h>

#include "base/crc32.h"
#include "base/latch.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "engine/step.h"
#include "gpu/scatter.h"
#include "routes/composer.h"

#define CRC_SPIN (20 * HR_MICROSECOND)

/* For each thread, between two looks at whether the call has been cancelled. */
#define SLOTS_PER_ROUND 8

/* A tensor that is not empty, and the gap before it, which the frame fills. */
struct piece {
    const char *data;
    struct hr_context *context;
    uint64_t offset; /* in the file */
    uint64_t nbytes;
    uint64_t data_before;
    size_t entry; /* in an archive */

    _Atomic uint32_t crc;
    _Atomic uint64_t unhashed;
    struct hr_latch gap_is_final; /* a gap has the CRC of the tensor before it, and the last all */
};

struct assembly {
    struct hr_composer composer;
    char *frame;
    struct hr_torch_writer *archive; /* NULL if there are no CRCs to compute */
    struct hr_context *context;      /* of the first tensor on a GPU, if any is */
    struct piece *pieces;
    struct piece *last; /* an extra one with no data, at the end of the file */
    atomic_size_t unhashed_pieces;
};

/* A stretch of the file, and the pieces whose data or gaps lie in it. */
struct window {
    char *memory;
    uint64_t start;
    uint64_t end;
    struct piece *first;
    struct piece *last;
};

/* The piece that has the byte at `offset` in its data or its gap. The last for the file's end. */
static struct piece *piece_at(const struct assembly *assembly, uint64_t offset)
{
    struct piece *first = assembly->pieces;
    for (struct piece *last = assembly->last; first < last;) {
        struct piece *middle = first + ((last - first) / 2);
        if (middle->offset + middle->nbytes <= offset) {
            first = middle + 1;
        } else {
            last = middle;
        }
    }
    return first;
}

static struct window window_of(const struct assembly *assembly,
                               const struct hr_operation *operation)
{
    uint64_t end = operation->offset + operation->length;
    return (struct window){operation->memory, operation->offset, end,
                           piece_at(assembly, operation->offset), piece_at(assembly, end - 1)};
}

/* Its position counts from the start of the piece's data. */
static struct hr_range data_of(const struct piece *piece, const struct window *window)
{
    return hr_range_clip((struct hr_range){piece->offset, piece->nbytes, 0}, window->start,
                         window->end);
}

/* Its position is in the frame. */
static struct hr_range gap_of(const struct assembly *assembly, const struct piece *piece)
{
    uint64_t start = piece > assembly->pieces ? piece[-1].offset + piece[-1].nbytes : 0;
    return (struct hr_range){start, piece->offset - start, start - piece->data_before};
}

static char *place_of(struct hr_range part, const struct window *window)
{
    return window->memory + (part.offset - window->start);
}

/* Queues the copies of the window's pieces that are on a GPU, which must all be on the same. */
static int queue_copies(const void *argument, CUstream stream)
{
    const struct window *window = argument;
    int rc = 0;
    for (const struct piece *piece = window->first; rc == 0 && piece <= window->last; piece++) {
        struct hr_range part = data_of(piece, window);
        if (piece->context != NULL && part.length > 0) {
            rc = HR_CUDA(cuMemcpyDtoHAsync, place_of(part, window),
                         hr_device_pointer(piece->data + part.position), part.length, stream);
        }
    }
    return rc;
}

static int fetch_from_gpus(const struct window *window, const struct hr_arena_client *staging,
                           const struct hr_settings *settings, struct hr_slot *slot)
{
    int rc = 0;
    for (struct window run = *window; rc == 0 && run.first <= window->last;
         run.first = run.last + 1) {
        struct hr_context *context = run.first->context;
        run.last = run.first;
        if (context == NULL) {
            continue;
        }
        while (run.last < window->last &&
               (run.last[1].context == context || run.last[1].context == NULL)) {
            run.last++;
        }
        struct hr_arena_client client = hr_staging_client(staging->share, context, settings);
        rc = hr_arena_fetch(&client, slot,
                            (struct hr_stream_work){HR_STREAM_TO_HOST, queue_copies, &run});
    }
    return rc;
}

static int fetch_from_host(const struct window *window)
{
    int rc = 0;
    for (const struct piece *piece = window->first; rc == 0 && piece <= window->last; piece++) {
        struct hr_range part = data_of(piece, window);
        if (piece->context == NULL && part.length > 0) {
            rc = hr_copy_from_caller(place_of(part, window), piece->data + part.position,
                                     part.length);
        }
    }
    return rc;
}

static void publish_crc(struct assembly *assembly, struct piece *piece)
{
    hr_zip_writer_set_crc(&assembly->archive->zip, assembly->frame, piece->entry, piece->crc);
    if (piece + 1 < assembly->last) {
        hr_latch_open(&piece[1].gap_is_final);
    }
    if (--assembly->unhashed_pieces == 0) {
        hr_torch_writer_seal(assembly->archive, assembly->frame);
        hr_latch_open(&assembly->last->gap_is_final);
    }
}

static void hash(struct assembly *assembly, const struct window *window)
{
    for (struct piece *piece = window->first; piece <= window->last; piece++) {
        struct hr_range part = data_of(piece, window);
        if (part.length == 0) {
            continue;
        }
        piece->crc ^= hr_crc32_share(hr_crc32(place_of(part, window), part.length),
                                     piece->nbytes - part.position - part.length);
        if (atomic_fetch_sub(&piece->unhashed, part.length) == part.length) {
            publish_crc(assembly, piece);
        }
    }
}

/* The caller's memory, if all of the window can be hashed and written from there. Else NULL. */
static char *find_in_place(const struct assembly *assembly, const struct window *window,
                           bool is_direct)
{
    struct hr_range part = data_of(window->first, window);
    if (window->first->context != NULL || part.length < window->end - window->start) {
        return NULL;
    }
    char *memory = (char *)window->first->data + part.position;
    bool suits = (!is_direct || (uintptr_t)memory % hr_page_size() == 0) &&
                 (assembly->archive == NULL || hr_pages_prepare_read(memory, part.length));
    return suits ? memory : NULL;
}

static int gather_into(struct assembly *assembly, const struct hr_arena_client *staging,
                       const struct hr_settings *settings, struct hr_slot *slot,
                       struct hr_operation *operation)
{
    struct window window = window_of(assembly, operation);
    char *in_place = find_in_place(assembly, &window, operation->direct);
    int rc = 0;
    if (in_place != NULL) {
        operation->memory = window.memory = in_place;
    } else {
        rc = fetch_from_gpus(&window, staging, settings, slot);
        rc = rc < 0 ? rc : fetch_from_host(&window);
    }
    if (rc == 0 && assembly->archive != NULL) {
        hash(assembly, &window);
    }
    return rc;
}

static int gather(struct hr_composer *composer, struct hr_transfer *transfer, struct hr_slot *slot,
                  struct hr_operation *operation)
{
    return gather_into(HR_CONTAINER_OF(composer, struct assembly, composer), &transfer->staging,
                       &transfer->call->settings, slot, operation);
}

/* A gap depends only on bytes before it, and chunks are claimed in order, so every wait ends. */
static int complete(struct hr_composer *composer, const struct hr_transfer *transfer,
                    const struct hr_operation *operation)
{
    const struct assembly *assembly = HR_CONTAINER_OF(composer, struct assembly, composer);
    struct window window = window_of(assembly, operation);
    for (struct piece *piece = window.first; piece <= window.last; piece++) {
        struct hr_range gap = hr_range_clip(gap_of(assembly, piece), window.start, window.end);
        if (gap.length == 0) {
            continue;
        }
        while (!hr_latch_is_open(&piece->gap_is_final) &&
               !hr_latch_wait(&piece->gap_is_final, CRC_SPIN, hr_now() + HR_SLOT_PATIENCE)) {
            if (!hr_transfer_is_running(transfer)) {
                return hr_fail_cancelled();
            }
        }
        memcpy(place_of(gap, &window), assembly->frame + gap.position, gap.length);
    }
    return 0;
}

static uint64_t count_data(const struct hr_composer *composer, uint64_t offset)
{
    const struct piece *piece =
        piece_at(HR_CONTAINER_OF(composer, struct assembly, composer), offset);
    return piece->data_before + (offset - hr_min(offset, piece->offset));
}

/* Free its pieces, unless this fails. */
static int begin(struct assembly *assembly, const struct hr_save_job *job,
                 const struct hr_output *output)
{
    const struct hr_layout *layout = &job->layout;
    size_t count = output->end_item - output->first_item;
    struct piece *pieces = calloc(count + 1, sizeof *pieces);
    if (pieces == NULL) {
        return hr_fail_no_memory();
    }
    bool hashes = layout->archive != NULL && layout->archive->wants_crcs;
    *assembly = (struct assembly){.composer = {gather, complete, count_data},
                                  .frame = output->frame.data,
                                  .archive = hashes ? layout->archive : NULL,
                                  .pieces = pieces,
                                  .last = pieces + count,
                                  .unhashed_pieces = count};
    for (size_t i = 0; i < count; i++) {
        const struct hr_snapshot_item *item = &layout->items[output->first_item + i];
        const struct hr_item_place *place = &layout->places[output->first_item + i];
        struct piece *piece = &pieces[i];
        piece->data = job->snapshot != NULL ? job->snapshot + item->position : item->data;
        piece->context = job->snapshot != NULL ? NULL : item->context;
        piece->offset = place->offset;
        piece->entry = place->index;
        piece->unhashed = piece->nbytes = item->nbytes;
        piece[1].data_before = piece->data_before + item->nbytes;
        assembly->context = assembly->context != NULL ? assembly->context : piece->context;
    }
    assembly->last->offset = hr_output_size(output);
    for (size_t i = 0; i <= (hashes ? 0 : count); i++) {
        hr_latch_open(&pieces[i].gap_is_final);
    }
    return 0;
}

int hr_assembly_write(const struct hr_save_job *job, const struct hr_output *output, hr_file *file)
{
    struct hr_call *call = job->store->call;
    struct assembly assembly;
    int rc = begin(&assembly, job, output);
    if (rc != 0) {
        return rc;
    }
    struct hr_extents extents = {.composer = &assembly.composer,
                                 .buffer_size = hr_output_size(output),
                                 .memory = hr_memory_of_context(assembly.context)};
    rc = hr_extents_set_one(&extents, file, 0);
    rc = rc < 0 ? rc : hr_step_move(call, &extents);
    hr_extents_free(&extents);
    free(assembly.pieces);
    return rc;
}

/* Gathers the file and drops it, which leaves the CRCs in the frame. */
struct rehearsal {
    struct assembly *assembly;
    struct hr_call *call;
    struct hr_arena_share share;
    struct hr_arena_client staging;
    uint64_t round_start;
    struct hr_first_error error;
};

static bool rehearse_slot(void *argument, size_t first, size_t end)
{
    struct rehearsal *rehearsal = argument;
    struct hr_slot *slot;
    int rc = hr_arena_await(&rehearsal->staging, &rehearsal->call->outcome, &slot);
    if (rc == 0) {
        struct hr_operation operation = {.memory = slot->memory,
                                         .offset = rehearsal->round_start + first,
                                         .length = end - first};
        rc = gather_into(rehearsal->assembly, &rehearsal->staging, &rehearsal->call->settings, slot,
                         &operation);
        hr_arena_release(&rehearsal->staging, slot);
    }
    if (rc < 0) {
        hr_first_error_keep(&rehearsal->error);
    }
    return rc == 0;
}

static int rehearse(struct assembly *assembly, struct hr_call *call)
{
    struct rehearsal rehearsal = {.assembly = assembly, .call = call};
    rehearsal.staging = hr_staging_client(&rehearsal.share, assembly->context, &call->settings);
    unsigned threads = hr_settings_threads(&call->settings);
    struct hr_loop loop = {rehearse_slot, &rehearsal, .grain = rehearsal.staging.slot_size};
    struct hr_job_group group;
    hr_job_group_init(&group);
    uint64_t size = assembly->last->offset;
    int rc = 0;
    for (; rc == 0 && rehearsal.round_start < size; rehearsal.round_start += loop.count) {
        loop.count = hr_min(size - rehearsal.round_start, loop.grain * threads * SLOTS_PER_ROUND);
        struct hr_exit_guard guard;
        hr_exit_guard_add(&guard, &call->outcome, assembly->context != NULL);
        hr_parallel_for(&loop, &group, threads);
        hr_exit_guard_remove(&guard);
        rc = hr_first_error_status(&rehearsal.error);
        rc = rc < 0 ? rc : hr_call_check(call);
    }
    return rc;
}

static int add_stretch(struct hr_array *stretches, struct hr_snapshot_item stretch)
{
    if (stretch.nbytes == 0) {
        return 0;
    }
    struct hr_snapshot_item *added = hr_array_add(stretches, sizeof *added);
    if (added == NULL) {
        return hr_fail_no_memory();
    }
    *added = stretch;
    return 0;
}

int hr_assembly_list(const struct hr_save_job *job, const struct hr_output *output,
                     struct hr_array *stretches)
{
    struct assembly assembly;
    int rc = begin(&assembly, job, output);
    if (rc != 0) {
        return rc;
    }
    rc = assembly.archive != NULL ? rehearse(&assembly, job->store->call) : 0;
    for (const struct piece *piece = assembly.pieces; rc == 0 && piece <= assembly.last; piece++) {
        struct hr_range gap = gap_of(&assembly, piece);
        const char *frame = gap.length > 0 ? assembly.frame + gap.position : NULL;
        struct hr_snapshot_item data = {piece->data, piece->nbytes, piece->context, 0};
        rc = add_stretch(stretches, (struct hr_snapshot_item){.data = frame, .nbytes = gap.length});
        rc = rc < 0 ? rc : add_stretch(stretches, data);
    }
    free(assembly.pieces);
    return rc;
}
