/*
 * Pins the page cache a window at a time, so that the GPU copies from it and no CPU does. One
 * thread at a time drives the windows, and any others stage the same route's chunks beside it.
 * Pinning holds the driver's lock, so that thread also makes the others' calls to CUDA.
 *
 * Unpinning waits for all work on the GPU, and holds up other threads' calls to CUDA meanwhile. So
 * without prefer=low_cpu only the load of a model uses windows, and only while they pay.
 */
#include "gpu/scatter.h"
#include "observe/trace.h"
#include "routes/local.h"
#include "routes/slots.h"
#include "source/pin.h"
#include "storage/local_io.h"

/* Two are pinned at a time. Smaller ones cost more calls, and larger ones a longer start. */
#define LOW_CPU_WINDOW (256 * HR_MIB)
#define MIN_WINDOW (2 * HR_MIB)

/* It halves with each further thread, so that they fill about four slots during one window. */
#define LONE_WINDOW (128 * HR_MIB)
#define MAX_FILLED 8

/* With more threads, copying is faster than the driver's pinning, which runs on one. */
#define MAX_THREADS 4
#define MIN_LOAD (64 * HR_MIB)

/*
 * Pinning and unpinning must take less time than the threads would to copy everything, at this rate
 * for each. On small folios or a busy GPU they take more, and all loads then avoid them for a
 * while.
 */
#define COPY_BYTES_PER_NANOSECOND 4
#define GRACE (50 * HR_MILLISECOND)
#define REST (10 * HR_SECOND)

static _Atomic uint64_t rests_until;

struct windows {
    atomic_flag is_driven;
    bool spares_cpu;

    /* The others add to `filled` under the lock, and only while `is_pinning`. */
    pthread_mutex_t lock;
    atomic_bool is_pinning;
    size_t filled_count;
    struct hr_piece filled[MAX_FILLED]; /* staged during the pinning, and not yet sent */

    /* For the thread that drives. */
    bool has_given_up;
    struct hr_window *window; /* the one that is being copied from */
    const struct hr_source *source;
    struct hr_fence fence;
    uint64_t pinning_time;
};

static bool suits_a_load(const struct hr_transfer *transfer, const struct hr_source *source)
{
    if (!transfer->extents->is_model || transfer->threads > MAX_THREADS ||
        hr_extents_total(transfer->extents) < MIN_LOAD || hr_now() < rests_until) {
        return false;
    }
    return hr_mount_is_local(hr_local_mount(&source->file->local));
}

static int survey(struct hr_transfer *transfer, struct hr_source *source)
{
    struct hr_call *call = transfer->call;
    const struct hr_extents *extents = transfer->extents;
    if (!hr_transfer_is_on_gpu(transfer) || call->direction != HR_READ ||
        source->total < HR_MIN_WINDOW_RUN || hr_cufile_is_demanded(&call->settings)) {
        return 0;
    }
    if (call->settings.prefer != HR_PREFER_LOW_CPU) {
        source->facts.windows =
            suits_a_load(transfer, source) ? HR_WINDOWS_BESIDE_STAGING : HR_WINDOWS_NEVER;
    } else if (extents->is_scattered && !extents->has_tensors) {
        return 0;
    } else if (transfer->slot_ring != NULL) {
        /* Unpinning would wait for the very stream that waits for us. */
        hr_tally_note(&call->tally, HR_REASON_RESIDENT_REFUSED, HR_ALWAYS_STAGED);
    } else {
        /* A pin that could not serve is then beside the point. */
        call->tally.reasons &= ~HR_BECAUSE(RESIDENT_REFUSED);
        source->facts.windows = HR_WINDOWS_ALWAYS;
    }
    if (source->facts.windows != HR_WINDOWS_NEVER) {
        uint64_t most = source->facts.windows == HR_WINDOWS_ALWAYS
                            ? LOW_CPU_WINDOW
                            : LONE_WINDOW >> (transfer->threads - 1);
        source->facts.window_size =
            hr_power_of_two_below(hr_clamp(hr_pin_limit(&call->settings) / 2, MIN_WINDOW, most));
    }
    return 0;
}

static int begin(struct hr_transfer *transfer)
{
    const struct hr_settings *settings = &transfer->call->settings;
    if (transfer->plan.chunks_of[HR_BY_WINDOWS] == 0) {
        return 0;
    }
    struct windows *windows = malloc(sizeof *windows);
    if (windows == NULL) {
        return hr_fail_no_memory();
    }
    bool spares_cpu = settings->prefer == HR_PREFER_LOW_CPU;
    *windows = (struct windows){.is_driven = ATOMIC_FLAG_INIT,
                                .spares_cpu = spares_cpu,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .has_given_up = !spares_cpu && hr_now() < rests_until};
    transfer->states[HR_BY_WINDOWS] = windows;
    transfer->staging.collects_by_hand = !spares_cpu && !windows->has_given_up;
    transfer->plan.reasons |= spares_cpu ? HR_BECAUSE(LOW_CPU) : 0;
    return 0;
}

/* Claims the next chunks, if they are one stretch of this route's. Returns how many. */
static size_t claim(struct hr_transfer *transfer, const struct hr_chunk **first)
{
    const struct hr_plan *plan = &transfer->plan;
    size_t index = transfer->next_chunk;
    size_t end;
    do {
        if (index >= plan->chunk_count || plan->chunks[index].kind != HR_BY_WINDOWS) {
            return 0;
        }
        *first = &plan->chunks[index];
        uint64_t limit =
            hr_align_down((*first)->offset, MIN_WINDOW) + (*first)->source->facts.window_size;
        for (end = index + 1; end < plan->chunk_count; end++) {
            const struct hr_chunk *next = &plan->chunks[end];
            if (!hr_chunk_continues(next - 1, next) || next->offset + next->length > limit) {
                break;
            }
        }
    } while (!atomic_compare_exchange_weak(&transfer->next_chunk, &index, end));
    return end - index;
}

/* Waits for the window's copy, and unpins it. No slot's copy outlasts that, so they come free. */
static int close_window(struct windows *windows)
{
    if (windows->window == NULL) {
        return 0;
    }
    int rc = hr_fence_wait(&windows->fence, windows->spares_cpu ? 0 : HR_MILLISECOND, HR_NEVER);
    /* A truncation zeroes the rest of its last page, where a read would have come up short. */
    uint64_t size = 0;
    rc = rc < 0 ? rc : hr_local_size(&windows->source->file->local, &size);
    if (rc == 0 && size < windows->window->end) {
        rc = hr_local_fail_to_move(HR_READ, size);
    }
    uint64_t started = hr_now();
    hr_window_release(windows->window);
    windows->pinning_time += hr_now() - started;
    windows->window = NULL;
    hr_arena_collect();
    return rc;
}

static void give_up(struct hr_transfer *transfer, struct windows *windows, const char *clause)
{
    windows->has_given_up = true;
    hr_tally_note(&transfer->call->tally, HR_REASON_RESIDENT_REFUSED, clause);
}

/* NULL if the stretch has to be staged. */
static struct hr_window *open_window(struct hr_transfer *transfer, struct windows *windows,
                                     const struct hr_source *source, uint64_t start, uint64_t end)
{
    hr_file *file = source->file;
    if (!windows->spares_cpu && (hr_page_cache_ends_cold(&file->local, start, end - start) ||
                                 !hr_stream_queues_are_idle())) {
        return NULL;
    }
    struct hr_window *window;
    uint64_t started = hr_now();
    if (hr_open_window_on(file, start, end, transfer->extents->memory.context,
                          &transfer->call->settings, &window) < 0) {
        give_up(transfer, windows, hr_last_error()->cause);
        return NULL;
    }
    windows->pinning_time += hr_now() - started;
    return window;
}

static int queue_copies(struct hr_transfer *transfer, struct windows *windows,
                        const struct hr_chunk *first, const struct hr_chunk *last)
{
    const struct hr_extents *extents = transfer->extents;
    const struct hr_window *window = windows->window;
    struct hr_scatter copies = {.host = window->memory + (first->offset - window->start),
                                .host_start = first->offset,
                                .host_end = last->offset + last->length,
                                .buffer = extents->buffer,
                                .segments = extents->items + first->first_range,
                                .count = last->first_range + hr_max(last->joined_count, 1) -
                                         first->first_range};
    struct hr_stream_work work = hr_scatter_work(&copies);
    work.role = windows->spares_cpu ? HR_STREAM_KERNELS : work.role;
    int rc = hr_fence_after_work(&windows->fence, extents->memory.context, work);
    if (rc == 0) {
        hr_tally_count(&transfer->call->tally, HR_ROUTE_RESIDENT, copies.host_end - first->offset);
        transfer->call->tally.reasons |= windows->spares_cpu ? 0 : HR_BECAUSE(FEW_CORES);
    }
    return rc;
}

static void send_filled(struct hr_transfer *transfer, struct windows *windows)
{
    pthread_mutex_lock(&windows->lock);
    windows->is_pinning = false;
    pthread_mutex_unlock(&windows->lock);
    for (size_t i = 0; i < windows->filled_count; i++) {
        const struct hr_piece *filled = &windows->filled[i];
        if (hr_slot_empty(transfer, filled->chunk, filled->slot, NULL, 0) < 0) {
            hr_transfer_fail_at(transfer, filled->chunk->source);
        }
    }
    windows->filled_count = 0;
}

/* Pins during the last window's copy. Unpinning would wait for the next, so it comes first. */
static void move_window(struct hr_transfer *transfer, struct windows *windows,
                        const struct hr_chunk *first, const struct hr_chunk *last)
{
    windows->is_pinning = true;
    struct hr_window *window =
        open_window(transfer, windows, first->source, first->offset, last->offset + last->length);
    if (close_window(windows) < 0) {
        hr_transfer_fail_at(transfer, windows->source);
    }
    windows->window = window;
    windows->source = first->source;
    int rc = 0;
    if (window != NULL && hr_transfer_is_running(transfer)) {
        rc = queue_copies(transfer, windows, first, last);
    }
    /* First, since staging may have to wait for their slots. */
    send_filled(transfer, windows);
    for (; window == NULL && rc == 0 && first <= last; first++) {
        rc = hr_local_stage(transfer, first);
    }
    if (rc < 0) {
        hr_transfer_fail_at(transfer, last->source);
    }
}

static void judge_pace(struct hr_transfer *transfer, struct windows *windows)
{
    uint64_t copying_time =
        transfer->call->tally.nbytes / COPY_BYTES_PER_NANOSECOND / transfer->threads;
    if (windows->pinning_time > GRACE + copying_time) {
        rests_until = hr_now() + REST;
        give_up(transfer, windows, "pinning was slower than copying, as it is on a busy GPU");
    }
}

static bool take_turn(struct hr_transfer *transfer)
{
    struct windows *windows = transfer->states[HR_BY_WINDOWS];
    if (!hr_transfer_is_running(transfer) || atomic_flag_test_and_set(&windows->is_driven)) {
        return false;
    }
    const struct hr_chunk *first;
    size_t count = windows->has_given_up ? 0 : claim(transfer, &first);
    if (count > 0) {
        hr_trace_push(hr_route_name(HR_ROUTE_RESIDENT),
                      first[count - 1].offset + first[count - 1].length - first->offset);
        move_window(transfer, windows, first, first + count - 1);
        hr_trace_pop();
    }
    if (count > 0 && !windows->spares_cpu) {
        judge_pace(transfer, windows);
    }
    atomic_flag_clear(&windows->is_driven);
    return count > 0;
}

static int stage(struct hr_transfer *transfer, const struct hr_chunk_batch *batch)
{
    struct windows *windows = transfer->states[HR_BY_WINDOWS];
    struct hr_piece filled = {.chunk = batch->chunks[0], .slot = batch->slots[0]};
    transfer->call->tally.reasons |= HR_BECAUSE(GPU_STAGED);
    int rc = hr_local_run_batch(transfer, batch);
    if (rc < 0) {
        hr_slot_release(transfer, filled.chunk, filled.slot);
        return rc;
    }
    /* A busy GPU holds up the unpinning, and the file's other reads need slots meanwhile. */
    size_t room = hr_min(transfer->staging.cap / transfer->staging.slot_size / 4, MAX_FILLED);
    pthread_mutex_lock(&windows->lock);
    bool is_left = windows->is_pinning && windows->filled_count < room;
    if (is_left) {
        windows->filled[windows->filled_count++] = filled;
    }
    pthread_mutex_unlock(&windows->lock);
    return is_left ? 0 : hr_slot_empty(transfer, filled.chunk, filled.slot, NULL, 0);
}

static int end(struct hr_transfer *transfer)
{
    struct windows *windows = transfer->states[HR_BY_WINDOWS];
    if (windows != NULL && close_window(windows) < 0) {
        hr_transfer_fail_at(transfer, windows->source);
    }
    transfer->staging.collects_by_hand = false;
    free(windows);
    return 0;
}

const struct hr_route_hooks hr_windows_route = {
    .survey = survey, .begin = begin, .move = stage, .take_turn = take_turn, .end = end};
