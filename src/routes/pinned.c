#include "routes/pinned.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "engine/transfer.h"
#include "gpu/scatter.h"
#include "observe/trace.h"
#include "source/pin.h"

/* Below this, pinning and unpinning cost more CPU time than a copy. */
#define MIN_WINDOWED_READ (8 * HR_MIB)

/* A copy with another queued behind it can be noticed late, and each look costs CPU time. */
#define LAZY_POLL (400 * HR_MICROSECOND)
#define SHORT_COPY (2 * HR_MIB)
#define SHORT_COPY_SPIN (100 * HR_MICROSECOND)

static enum hr_resident_use rule_out(struct hr_transfer *transfer, const char *clause)
{
    char *obstacle = transfer->resident.obstacle;
    snprintf(obstacle, sizeof transfer->resident.obstacle, "%.*s",
             (int)sizeof transfer->resident.obstacle - 1, clause);
    return HR_RESIDENT_NEVER;
}

static enum hr_resident_use choose_pin(struct hr_transfer *transfer, uint64_t start, uint64_t end)
{
    struct hr_resident *resident = &transfer->resident;
    if (hr_range_list_is_given(&transfer->list)) {
        const char *obstacle;
        resident->kernels = hr_kernels_for(transfer->memory.context, &obstacle);
        transfer->kernel_obstacle = obstacle;
        if (resident->kernels == NULL) {
            return rule_out(transfer, "ranges need the kernels");
        }
    }
    if (hr_pins_find(transfer->file, start, end, transfer->facts.size, &transfer->settings,
                     &resident->window) < 0) {
        return rule_out(transfer, hr_last_error()->cause);
    }
    return HR_RESIDENT_PINNED;
}

enum hr_resident_use hr_resident_choose(struct hr_transfer *transfer, uint64_t start, uint64_t end)
{
    bool has_pins = transfer->file->pin_count > 0;
    bool wants_windows = transfer->settings.prefer == HR_PREFER_LOW_CPU &&
                         !hr_range_list_is_given(&transfer->list) &&
                         end - start >= MIN_WINDOWED_READ;
    if ((!has_pins && !wants_windows) || transfer->file->sources != NULL ||
        transfer->memory.kind != HR_MEMORY_GPU || transfer->direction != HR_READ || start >= end ||
        hr_gds_is_demanded(&transfer->settings)) {
        return HR_RESIDENT_NEVER;
    }
    transfer->resident.obstacle[0] = '\0';
    /* Pinning afresh would wait for the very stream that waits for us. */
    if (hr_order_is_queued(&transfer->order)) {
        return rule_out(transfer, "a stream-ordered submit is always staged");
    }
    enum hr_resident_use use = has_pins ? choose_pin(transfer, start, end) : HR_RESIDENT_NEVER;
    if (use == HR_RESIDENT_NEVER && wants_windows) {
        transfer->resident.obstacle[0] = '\0';
        return HR_RESIDENT_WINDOWS;
    }
    return use;
}

static struct hr_scatter scatter_from(const struct hr_window *window, const struct hr_chunk *chunk)
{
    return (struct hr_scatter){.host = window->memory,
                               .host_start = window->start,
                               .host_end = window->end,
                               .buffer = chunk->address};
}

static int queue_copy(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                      struct hr_fence *fence)
{
    struct hr_range whole = {chunk->offset, chunk->length, 0};
    struct hr_scatter copy = scatter_from(transfer->resident.window, chunk);
    copy.segments = &whole;
    copy.count = 1;
    struct hr_stream_work work = hr_scatter_work(&copy);
    work.role = HR_STREAM_KERNELS;
    transfer->resident.copy_size = chunk->length;
    return hr_fence_after_work(fence, transfer->memory.context, work);
}

static int wait_lazily(struct hr_fence *fence)
{
    int rc;
    while ((rc = hr_fence_poll(fence)) == HR_FENCE_PENDING) {
        hr_sleep(LAZY_POLL);
    }
    return rc;
}

/* Stays one copy ahead of the link, so that a cancellation has little to wait for. */
static int copy_from_pin(struct hr_transfer *transfer, const struct hr_chunk *chunk)
{
    struct hr_resident *resident = &transfer->resident;
    struct hr_fence previous = resident->fence;
    resident->fence = (struct hr_fence){0};
    bool was_short = resident->copy_size < 16 * SHORT_COPY;
    int rc = queue_copy(transfer, chunk, &resident->fence);
    if (was_short && rc == 0) {
        hr_fence_clear(&previous); /* the new fence stands for it too */
        return 0;
    }
    int previous_rc = wait_lazily(&previous);
    return rc < 0 ? rc : previous_rc;
}

/* Pins while the previous window is copied. Unpinning would spin through any copy, so none runs. */
static int copy_from_new_window(struct hr_transfer *transfer, const struct hr_chunk *chunk)
{
    struct hr_resident *resident = &transfer->resident;
    struct hr_window *window = NULL;
    if (resident->obstacle[0] == '\0' &&
        hr_open_window_on(transfer->file, chunk->offset, chunk->offset + chunk->length,
                          transfer->memory.context, &transfer->settings, &window) < 0) {
        rule_out(transfer, hr_last_error()->cause);
    }
    int rc = wait_lazily(&resident->fence);
    hr_window_release(resident->window);
    resident->window = window;
    if (rc < 0 || window == NULL) {
        return rc < 0 ? rc : HR_RESIDENT_DECLINED;
    }
    return queue_copy(transfer, chunk, &resident->fence);
}

static int gather_known(struct hr_transfer *transfer, const struct hr_chunk *pack,
                        struct hr_slot *slot, uint64_t *nbytes)
{
    struct hr_scatter scatter = scatter_from(transfer->resident.window, pack);
    scatter.buffer_size = transfer->list.buffer_size;
    scatter.segments = memcpy(slot->memory, transfer->list.items + pack->first_range,
                              pack->range_count * sizeof(struct hr_range));
    scatter.count = pack->range_count;
    *nbytes = 0;
    for (size_t i = 0; i < scatter.count; i++) {
        *nbytes += scatter.segments[i].length;
    }
    scatter.kernels = slot->pin_error == CUDA_SUCCESS ? transfer->resident.kernels : NULL;
    return hr_arena_send(&transfer->staging, slot, hr_scatter_work(&scatter));
}

/* A pack of ranges that are held on the GPU. */
struct unseen {
    const struct hr_resident *resident;
    const struct hr_slot *slot;
    struct hr_gather job;
    bool is_survey;
};

static int queue_unseen(const void *argument, CUstream stream)
{
    const struct unseen *unseen = argument;
    struct hr_gather job = unseen->job;
    int rc = hr_mapped_address(unseen->resident->window->memory, &job.source);
    if (rc == 0) {
        rc = hr_mapped_address(unseen->slot->memory, &job.tiles);
    }
    if (rc < 0) {
        return rc;
    }
    return (unseen->is_survey ? hr_kernels_survey : hr_kernels_gather)(unseen->resident->kernels,
                                                                       &job, stream);
}

static uint64_t address_of(const int64_t *array, size_t index)
{
    return array != NULL ? hr_device_pointer(array + index) : 0;
}

/* Turns each tile's bytes into its position, and returns those of all in `*total`. */
static int place_tiles(struct hr_transfer *transfer, const struct hr_chunk *pack, uint64_t *tiles,
                       uint64_t *total)
{
    uint64_t start = transfer->resident.packed;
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
    if (transfer->list.given.buffer_offsets == NULL && at > transfer->list.buffer_size) {
        return hr_fail_argument("the buffer is too small: the ranges need %" PRIu64
                                " bytes or more, and it has %zu",
                                at, transfer->list.buffer_size);
    }
    transfer->resident.packed = at;
    *total = at - start;
    return 0;
}

static int gather_unseen(struct hr_transfer *transfer, const struct hr_chunk *pack,
                         struct hr_slot *slot, uint64_t *nbytes)
{
    const hr_ranges *given = &transfer->list.given;
    const struct hr_window *window = transfer->resident.window;
    struct unseen unseen = {&transfer->resident,
                            slot,
                            {.source_start = window->start,
                             .source_end = window->end,
                             .destination = hr_device_pointer(pack->address),
                             .destination_size = transfer->list.buffer_size,
                             .offsets = address_of(given->offsets, pack->first_range),
                             .lengths = address_of(given->sizes, pack->first_range),
                             .positions = address_of(given->buffer_offsets, pack->first_range),
                             .stride = sizeof(int64_t),
                             .uniform_length = (uint64_t)given->uniform_size,
                             .count = pack->range_count},
                            true};
    struct hr_stream_work work = {HR_STREAM_KERNELS, queue_unseen, &unseen};
    int rc = hr_arena_fetch(&transfer->staging, slot, work);
    if (rc == 0) {
        rc = place_tiles(transfer, pack, (uint64_t *)(void *)slot->memory, nbytes);
    }
    if (rc < 0) {
        hr_arena_release(&transfer->staging, slot);
        return rc;
    }
    unseen.is_survey = false;
    return hr_arena_send(&transfer->staging, slot, work);
}

int hr_resident_move(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot)
{
    uint64_t nbytes = chunk->length;
    int rc;
    hr_trace_push(hr_route_name(HR_ROUTE_RESIDENT), nbytes);
    if (chunk->range_count > 0) {
        rc = transfer->list.items != NULL ? gather_known(transfer, chunk, slot, &nbytes)
                                          : gather_unseen(transfer, chunk, slot, &nbytes);
    } else {
        rc = transfer->facts.resident == HR_RESIDENT_PINNED ? copy_from_pin(transfer, chunk)
                                                            : copy_from_new_window(transfer, chunk);
    }
    hr_trace_pop();
    transfer->route_bytes[HR_ROUTE_RESIDENT] += rc == 0 ? nbytes : 0;
    return rc;
}

int hr_resident_end(struct hr_transfer *transfer)
{
    struct hr_resident *resident = &transfer->resident;
    bool is_short = transfer->route_bytes[HR_ROUTE_RESIDENT] <= SHORT_COPY;
    int rc = hr_fence_wait(&resident->fence, is_short ? SHORT_COPY_SPIN : 0, HR_NEVER);
    hr_window_release(resident->window);
    resident->window = NULL;
    return rc;
}
