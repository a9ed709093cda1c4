#include "routes/pack.h"

#include "cufile/batch.h"
#include "observe/trace.h"
#include "routes/slots.h"

/* Goes through a pack's ranges that are not empty. */
struct walk {
    const struct hr_range *next;
    const struct hr_range *end;
    char *buffer;
    size_t slot_used;
};

static struct walk start_walk(const struct hr_transfer *transfer, const struct hr_chunk *pack)
{
    const struct hr_range *first = transfer->extents->items + pack->first_range;
    return (struct walk){first, first + pack->range_count, pack->address, 0};
}

/* Returns the next range, or NULL, and its offset in a slot. */
static const struct hr_range *step(struct walk *walk, size_t *place)
{
    while (walk->next < walk->end && walk->next->length == 0) {
        walk->next++;
    }
    if (walk->next == walk->end) {
        return NULL;
    }
    const struct hr_range *range = walk->next++;
    *place = walk->slot_used +
             (((uintptr_t)walk->buffer + range->position - walk->slot_used) % HR_PACK_WORD);
    walk->slot_used = *place + range->length;
    return range;
}

size_t hr_pack_segments(const struct hr_transfer *transfer, const struct hr_chunk *pack,
                        struct hr_range *segments)
{
    struct walk walk = start_walk(transfer, pack);
    struct hr_range open = {0};
    uint64_t seam = 0;
    size_t count = 0;
    size_t place;
    for (const struct hr_range *range; (range = step(&walk, &place)) != NULL;) {
        if (count > 0 && range->position == open.position + open.length && range->position < seam) {
            open.length += range->length;
        } else {
            open = (struct hr_range){place, range->length, range->position};
            seam = hr_extents_next_seam(transfer->extents, range->position);
            count++;
        }
        segments[count - 1] = open;
    }
    return count;
}

/* The spans lie in `slot_memory`, or in the buffer itself if that is NULL. */
static size_t next_spans(struct walk *walk, char *slot_memory, struct hr_span spans[HR_MAX_SPANS])
{
    size_t count = 0;
    size_t place;
    for (const struct hr_range *range;
         count < HR_MAX_SPANS && (range = step(walk, &place)) != NULL;) {
        char *memory = slot_memory != NULL ? slot_memory + place : walk->buffer + range->position;
        spans[count++] = (struct hr_span){memory, range->offset, range->length};
    }
    return count;
}

static void account(struct hr_transfer *transfer, const struct hr_span_io *io,
                    const struct hr_slot *slot)
{
    bool on_gpu = hr_transfer_is_on_gpu(transfer);
    hr_tally_count(&transfer->call->tally, HR_ROUTE_BUFFERED, io->buffered_bytes);
    hr_tally_count(&transfer->call->tally, HR_ROUTE_ODIRECT, io->direct_bytes);
    transfer->call->tally.ring_bytes += io->ring_bytes;
    hr_slot_account(transfer, slot, io->direct_bytes + (on_gpu ? io->buffered_bytes : 0));
    if (io->met_cached) {
        transfer->call->tally.reasons |= HR_BECAUSE(ALREADY_CACHED);
    }
    if (io->bounce != NULL && io->file->direct_refusal != 0) {
        transfer->call->tally.reasons |= HR_BECAUSE(DIRECT_REFUSED);
    }
}

static int move_spans(struct hr_transfer *transfer, const struct hr_chunk *pack,
                      const struct hr_slot *slot)
{
    bool on_gpu = hr_transfer_is_on_gpu(transfer);
    struct hr_span_io io =
        hr_spans_begin(&pack->source->file->local, transfer->call->direction, pack->range_count);
    if (pack->route == HR_ROUTE_ODIRECT) {
        struct hr_pack_layout layout = hr_pack_layout(slot->size);
        io.bounce = slot->memory + layout.bounce_at;
        io.bounce_size = layout.table_at - layout.bounce_at;
        io.use_ring = hr_transfer_uses_io_uring(transfer);
        io.is_callers_memory = !on_gpu;
    }
    hr_trace_push(hr_route_name((int)pack->route), pack->length);
    struct walk walk = start_walk(transfer, pack);
    struct hr_span spans[HR_MAX_SPANS];
    int rc = 0;
    for (size_t count; rc == 0 && hr_transfer_is_running(transfer) &&
                       (count = next_spans(&walk, on_gpu ? slot->memory : NULL, spans)) > 0;) {
        rc = transfer->call->direction == HR_READ ? hr_spans_read(&io, spans, count)
                                                  : hr_spans_write(&io, spans, count);
    }
    hr_trace_pop();
    hr_spans_end(&io);
    if (rc == 0) {
        account(transfer, &io, slot);
    }
    return rc;
}

/*
 * Closing the mapping unmaps its pages on one thread, so the workers do that beforehand. Only a
 * pack in the file's order can expect that no other needs its pages.
 */
static void drop_if_in_order(const struct hr_transfer *transfer, const struct hr_chunk *pack,
                             const struct hr_mapping *mapping)
{
    const struct hr_range *first = transfer->extents->items + pack->first_range;
    const struct hr_range *last = first + pack->range_count - 1;
    const struct hr_range *range = first;
    while (range < last && range[0].offset < range[1].offset) {
        range++;
    }
    if (range == last) {
        hr_mapping_drop(mapping, first->offset, last->offset);
    }
}

/* After false the pack has to be read the usual way, which also finds any error. */
static bool read_from_mapping(struct hr_transfer *transfer, const struct hr_chunk *pack,
                              const struct hr_slot *slot, const struct hr_mapping *mapping)
{
    if (mapping->pages == NULL || transfer->call->direction != HR_READ) {
        return false;
    }
    hr_trace_push(hr_route_name(HR_ROUTE_BUFFERED), pack->length);
    struct walk walk = start_walk(transfer, pack);
    struct hr_span spans[HR_MAX_SPANS];
    bool is_read = true;
    for (size_t count;
         is_read && (count = next_spans(&walk, slot != NULL ? slot->memory : NULL, spans)) > 0;) {
        is_read = hr_mapping_read(mapping, spans, count);
    }
    drop_if_in_order(transfer, pack, mapping);
    hr_trace_pop();
    if (!is_read || !hr_mapping_is_whole(mapping, &pack->source->file->local)) {
        return false;
    }
    hr_tally_count(&transfer->call->tally, HR_ROUTE_BUFFERED, pack->length);
    hr_slot_account(transfer, slot, pack->length);
    transfer->call->tally.reasons |= HR_BECAUSE(MAPPED_READ);
    return true;
}

int hr_pack_move(struct hr_transfer *transfer, const struct hr_chunk *pack, struct hr_slot *slot,
                 const struct hr_mapping *mapping)
{
    struct hr_range *segments = hr_transfer_is_on_gpu(transfer) ? hr_slot_table(slot) : NULL;
    size_t count = segments != NULL ? hr_pack_segments(transfer, pack, segments) : 0;
    bool is_read = transfer->call->direction == HR_READ;
    int rc = count > 0 && !is_read ? hr_slot_fill(transfer, pack, slot, segments, count) : 0;
    if (rc == 0 && !read_from_mapping(transfer, pack, slot, mapping)) {
        rc = move_spans(transfer, pack, slot);
    }
    if (rc == 0 && count > 0 && is_read && hr_transfer_is_running(transfer)) {
        return hr_slot_empty(transfer, pack, slot, segments, count);
    }
    hr_slot_release(transfer, pack, slot);
    return rc;
}

int hr_pack_move_by_cufile(struct hr_transfer *transfer, const struct hr_chunk *pack,
                           struct hr_cufile_work *work)
{
    struct walk walk = start_walk(transfer, pack);
    struct hr_span spans[HR_MAX_SPANS];
    int rc = 0;
    for (size_t count; rc == 0 && (count = next_spans(&walk, NULL, spans)) > 0;) {
        rc = hr_cufile_move_spans(transfer->source->file->cufile, transfer->extents->memory.context,
                                  transfer->call->direction, spans, count, work);
    }
    return rc;
}
