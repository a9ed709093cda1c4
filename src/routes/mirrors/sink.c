#include "routes/mirrors/sink.h"

#include <string.h>

#include "base/clock.h"
#include "base/pages.h"
#include "base/uncached.h"
#include "routes/slots.h"

#define LONGEST_HOLD (5 * HR_MILLISECOND)

/* From here a copy for each segment is cheaper than the kernel. */
#define MIN_MEAN_COPY (32 * HR_KIB)

int hr_sink_flush(struct hr_sink *sink)
{
    struct hr_transfer *transfer = sink->transfer;
    struct hr_slot *slot = sink->slot;
    if (slot == NULL) {
        return 0;
    }
    size_t count = sink->segment_count;
    bool are_small = sink->used < count * MIN_MEAN_COPY;
    *sink = (struct hr_sink){.transfer = transfer};
    hr_slot_account(transfer, slot, 0);
    /* Any chunk will do, since each has the list's buffer as its address. */
    const struct hr_chunk *chunk = transfer->plan.chunks;
    if (are_small) {
        return hr_slot_empty(transfer, chunk, slot, hr_slot_table(slot), count);
    }
    struct hr_scatter copies = hr_slot_describe(transfer, chunk, slot, hr_slot_table(slot), count);
    return hr_arena_send(&transfer->staging, slot, hr_scatter_work(&copies));
}

static int make_room(struct hr_sink *sink)
{
    size_t size = sink->transfer->staging.slot_size;
    size_t table_at = hr_pack_layout(size).table_at;
    bool is_full = sink->used + HR_PACK_WORD >= table_at ||
                   sink->segment_count == (size - table_at) / sizeof(struct hr_range);
    int rc = is_full ? hr_sink_flush(sink) : 0;
    if (rc == 0 && sink->slot == NULL) {
        sink->slot = hr_slot_await(sink->transfer);
        sink->due = hr_now() + LONGEST_HOLD;
        rc = sink->slot != NULL ? 0 : hr_fail_cancelled();
    }
    return rc;
}

static struct hr_range *segment_for(struct hr_sink *sink, uint64_t position)
{
    struct hr_range *next = hr_slot_table(sink->slot) + sink->segment_count;
    if (sink->segment_count > 0 && next[-1].position + next[-1].length == position &&
        hr_extents_next_seam(sink->transfer->extents, next[-1].position) > position) {
        return next - 1;
    }
    sink->used +=
        ((uintptr_t)sink->transfer->extents->buffer + position - sink->used) % HR_PACK_WORD;
    sink->segment_count++;
    *next = (struct hr_range){sink->used, 0, position};
    return next;
}

static int stage(struct hr_sink *sink, struct hr_range piece, const char *bytes)
{
    for (size_t done = 0, count; done < piece.length; done += count) {
        int rc = make_room(sink);
        if (rc != 0) {
            return rc;
        }
        struct hr_range *segment = segment_for(sink, piece.position + done);
        count = hr_min(piece.length - done, hr_pack_layout(sink->slot->size).table_at - sink->used);
        /* A slot for each thread is more than the cache holds, and the sockets need it. */
        hr_copy_uncached(sink->slot->memory + sink->used, bytes + done, count);
        segment->length += count;
        sink->used += count;
    }
    return 0;
}

/* A copy by the kernel reports bad memory too, but costs a call for each piece. */
static struct hr_sink_cursor enter(const struct hr_transfer *transfer, const struct hr_chunk *chunk)
{
    const struct hr_range *parts = transfer->plan.parts + chunk->first_range;
    bool is_writable = !hr_transfer_is_on_gpu(transfer);
    for (size_t i = 0; is_writable && i < chunk->joined_count; i++) {
        is_writable = hr_pages_prepare_write(chunk->address + parts[i].position, parts[i].length);
    }
    return (struct hr_sink_cursor){chunk, parts, is_writable};
}

int hr_sink_put(struct hr_sink *sink, struct hr_sink_cursor *cursor, const struct hr_chunk *chunk,
                uint64_t offset, const char *bytes, size_t count)
{
    const struct hr_transfer *transfer = sink->transfer;
    if (cursor->chunk != chunk) {
        *cursor = enter(transfer, chunk);
    }
    const struct hr_range *end = transfer->plan.parts + chunk->first_range + chunk->joined_count;
    while (cursor->part < end && cursor->part->offset + cursor->part->length <= offset) {
        cursor->part++;
    }
    int rc = 0;
    for (const struct hr_range *part = cursor->part;
         rc == 0 && part < end && part->offset < offset + count; part++) {
        struct hr_range piece = hr_range_clip(*part, offset, offset + count);
        if (piece.length == 0) {
            continue;
        }
        const char *from = bytes + (piece.offset - offset);
        if (hr_transfer_is_on_gpu(transfer)) {
            rc = stage(sink, piece, from);
        } else if (cursor->is_writable) {
            memcpy(chunk->address + piece.position, from, piece.length);
        } else {
            rc = hr_copy_to_caller(chunk->address + piece.position, from, piece.length);
        }
    }
    return rc;
}
