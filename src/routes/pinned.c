/* The route of a pinned file: the GPU takes the bytes from the page cache. One thread drives it. */
#include <inttypes.h>
#include <string.h>

#include "gpu/scatter.h"
#include "observe/trace.h"
#include "routes/slots.h"
#include "source/pin.h"

#define SHORT_READ (2 * HR_MIB)
#define SHORT_READ_SPIN (100 * HR_MICROSECOND)
#define LONG_COPY (32 * HR_MIB)

struct pinned {
    struct hr_window *window;
    const struct hr_kernels *kernels;
    struct hr_fence fence; /* after the latest copy */
    size_t copy_size;      /* of that copy */
    uint64_t packed;       /* the bytes so far of ranges that are held on the GPU */
};

static int rule_out(struct hr_transfer *transfer, const char *clause)
{
    hr_tally_note(&transfer->call->tally, HR_REASON_RESIDENT_REFUSED, clause);
    return 0;
}

/* Takes the source if one pin holds the file from `start` up to `end`. */
static int take(struct hr_transfer *transfer, struct hr_source *source, uint64_t start,
                uint64_t end)
{
    struct pinned found = {0};
    if (start >= end) {
        return 0;
    }
    /* Pinning afresh would wait for the very stream that waits for us. */
    if (transfer->slot_ring != NULL) {
        return rule_out(transfer, HR_ALWAYS_STAGED);
    }
    found.kernels = transfer->extents->is_scattered ? hr_transfer_kernels(transfer) : NULL;
    if (transfer->extents->is_scattered && found.kernels == NULL) {
        return rule_out(transfer, "ranges need the kernels");
    }
    if (hr_pins_find(source->file, start, end, source->facts.size, &transfer->call->settings,
                     &found.window) < 0) {
        return rule_out(transfer, hr_last_error()->cause);
    }
    struct pinned *pinned = transfer->states[HR_BY_PIN] = malloc(sizeof *pinned);
    if (pinned == NULL) {
        hr_window_release(found.window);
        return hr_fail_no_memory();
    }
    *pinned = found;
    source->facts.is_pinned = true;
    transfer->call->tally.reasons &= ~HR_BECAUSE(RESIDENT_REFUSED);
    return HR_TAKEN;
}

static int survey(struct hr_transfer *transfer, struct hr_source *source)
{
    const struct hr_extents *extents = transfer->extents;
    if (source->file->pin_count == 0 || source->file->mirrors != NULL ||
        extents->source_count > 1 || !hr_transfer_is_on_gpu(transfer) ||
        transfer->call->direction != HR_READ || hr_cufile_is_demanded(&transfer->call->settings)) {
        return 0;
    }
    /* Ranges stay on the GPU if a pin holds all that they could name, and nobody wants counts. */
    bool may_stay = hr_extents_are_on_gpu(extents) && extents->is_all_on_gpu &&
                    extents->arrays.context == extents->memory.context &&
                    extents->given.counts == NULL;
    int rc = may_stay ? take(transfer, source, 0, source->facts.size) : 0;
    rc = rc != 0 ? rc : hr_transfer_settle_extents(transfer, source);
    return rc != 0 ? rc : take(transfer, source, source->start, source->end);
}

/* Stays one copy ahead of the link, so that a cancellation has little to wait for. */
static int copy_chunk(const struct hr_transfer *transfer, struct pinned *pinned,
                      const struct hr_chunk *chunk)
{
    char *bytes = pinned->window->memory + (chunk->offset - pinned->window->start);
    struct hr_scatter copy = hr_one_copy(false, bytes, chunk->address, chunk->length);
    struct hr_stream_work work = hr_scatter_work(&copy);
    work.role = HR_STREAM_KERNELS;

    struct hr_fence previous = pinned->fence;
    bool was_short = pinned->copy_size < LONG_COPY;
    pinned->fence = (struct hr_fence){0};
    pinned->copy_size = chunk->length;
    int rc = hr_fence_after_work(&pinned->fence, transfer->extents->memory.context, work);
    if (was_short && rc == 0) {
        hr_fence_clear(&previous); /* the new fence stands for it too */
        return 0;
    }
    int previous_rc = hr_fence_wait_lazily(&previous);
    return rc < 0 ? rc : previous_rc;
}

static int gather_host_ranges(struct hr_transfer *transfer, struct pinned *pinned,
                              const struct hr_chunk *pack, struct hr_slot *slot, uint64_t *nbytes)
{
    struct hr_scatter scatter = {
        .host = pinned->window->memory,
        .host_start = pinned->window->start,
        .host_end = pinned->window->end,
        .buffer = pack->address,
        .buffer_size = transfer->extents->buffer_size,
        .segments = memcpy(slot->memory, transfer->extents->items + pack->first_range,
                           pack->range_count * sizeof(struct hr_range)),
        .count = pack->range_count,
        .kernels = slot->pin_error == CUDA_SUCCESS ? pinned->kernels : NULL};
    *nbytes = 0;
    for (size_t i = 0; i < scatter.count; i++) {
        *nbytes += scatter.segments[i].length;
    }
    return hr_arena_send(&transfer->staging, slot, hr_scatter_work(&scatter));
}

/* A pack of ranges that are held on the GPU. */
struct gpu_pack {
    const struct pinned *pinned;
    const struct hr_slot *slot;
    struct hr_gather job;
    enum hr_gather_kernel kernel;
};

static int queue_gpu_pack(const void *argument, CUstream stream)
{
    const struct gpu_pack *gpu_pack = argument;
    struct hr_gather job = gpu_pack->job;
    int rc = hr_mapped_address(gpu_pack->pinned->window->memory, &job.source);
    if (rc == 0) {
        rc = hr_mapped_address(gpu_pack->slot->memory, &job.tiles);
    }
    return rc < 0 ? rc
                  : hr_kernels_launch(gpu_pack->pinned->kernels, gpu_pack->kernel, &job, stream);
}

static uint64_t address_of(const int64_t *array, size_t index)
{
    return array != NULL ? hr_device_pointer(array + index) : 0;
}

/* Turns each tile's bytes into its position, and returns those of all in `*total`. */
static int place_tiles(struct hr_transfer *transfer, struct pinned *pinned,
                       const struct hr_chunk *pack, uint64_t *tiles, uint64_t *total)
{
    uint64_t start = pinned->packed;
    uint64_t at = start;
    for (size_t i = 0; i < hr_divide_up(pack->range_count, HR_TILE_RANGES); i++) {
        uint64_t bytes = tiles[i];
        if ((bytes & HR_TILE_IS_BAD) != 0) {
            return hr_fail_argument(
                "range %" PRIu64 " is negative, or ends past the file or the buffer",
                pack->first_range + (i * HR_TILE_RANGES) + (bytes & ~HR_TILE_IS_BAD));
        }
        tiles[i] = at;
        at += bytes;
    }
    if (transfer->extents->given.buffer_offsets == NULL && at > transfer->extents->buffer_size) {
        return hr_fail_argument("the buffer is too small: the ranges need %" PRIu64
                                " bytes or more, and it has %zu",
                                at, transfer->extents->buffer_size);
    }
    pinned->packed = at;
    *total = at - start;
    return 0;
}

static int gather_gpu_ranges(struct hr_transfer *transfer, struct pinned *pinned,
                             const struct hr_chunk *pack, struct hr_slot *slot, uint64_t *nbytes)
{
    const hr_ranges *given = &transfer->extents->given;
    const struct hr_window *window = pinned->window;
    struct gpu_pack gpu_pack = {pinned,
                                slot,
                                {.source_start = window->start,
                                 .source_end = window->end,
                                 .destination = hr_device_pointer(pack->address),
                                 .destination_size = transfer->extents->buffer_size,
                                 .offsets = address_of(given->offsets, pack->first_range),
                                 .lengths = address_of(given->sizes, pack->first_range),
                                 .positions = address_of(given->buffer_offsets, pack->first_range),
                                 .stride = sizeof(int64_t),
                                 .uniform_length = (uint64_t)given->uniform_size,
                                 .count = pack->range_count},
                                HR_SURVEY_RANGES};
    struct hr_stream_work work = {HR_STREAM_KERNELS, queue_gpu_pack, &gpu_pack};
    int rc = hr_arena_fetch(&transfer->staging, slot, work);
    if (rc == 0) {
        rc = place_tiles(transfer, pinned, pack, (uint64_t *)(void *)slot->memory, nbytes);
    }
    if (rc < 0) {
        hr_arena_release(&transfer->staging, slot);
        return rc;
    }
    gpu_pack.kernel = HR_GATHER_RANGES;
    return hr_arena_send(&transfer->staging, slot, work);
}

/* A pack has a slot for its table. */
static int move(struct hr_transfer *transfer, const struct hr_chunk_batch *batch)
{
    struct pinned *pinned = transfer->states[HR_BY_PIN];
    const struct hr_chunk *chunk = batch->chunks[0];
    uint64_t nbytes = chunk->length;
    int rc;
    hr_trace_push(hr_route_name(HR_ROUTE_RESIDENT), nbytes);
    if (chunk->range_count == 0) {
        rc = copy_chunk(transfer, pinned, chunk);
    } else if (hr_extents_are_on_gpu(transfer->extents)) {
        rc = gather_gpu_ranges(transfer, pinned, chunk, batch->slots[0], &nbytes);
    } else {
        rc = gather_host_ranges(transfer, pinned, chunk, batch->slots[0], &nbytes);
    }
    hr_trace_pop();
    hr_tally_count(&transfer->call->tally, HR_ROUTE_RESIDENT, rc == 0 ? nbytes : 0);
    return rc;
}

static int end(struct hr_transfer *transfer)
{
    struct pinned *pinned = transfer->states[HR_BY_PIN];
    if (pinned == NULL) {
        return 0;
    }
    bool is_short = transfer->call->tally.nbytes <= SHORT_READ;
    int rc = hr_fence_wait(&pinned->fence, is_short ? SHORT_READ_SPIN : 0, HR_NEVER);
    hr_window_release(pinned->window);
    free(pinned);
    return rc;
}

const struct hr_route_hooks hr_pinned_route = {
    .survey = survey, .surveys_early = true, .move = move, .end = end};
