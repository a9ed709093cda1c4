/*
 * Puts bytes that arrive in any order and size into a read's buffer. For GPU memory, all of a
 * thread's connections share one slot, so more connections need no more memory.
 */
#ifndef HR_ROUTES_MIRRORS_SINK_H
#define HR_ROUTES_MIRRORS_SINK_H

#include "routes/route.h"

/* Zero at first, but for the transfer. For one thread at a time. */
struct hr_sink {
    struct hr_transfer *transfer;
    struct hr_slot *slot;
    uint64_t due; /* when others should get that slot */
    size_t used;
    size_t segment_count;
};

/* How far one stream of bytes has come. Zero at first. */
struct hr_sink_cursor {
    const struct hr_chunk *chunk;
    const struct hr_range *part; /* the first that has not ended */
    bool is_writable;            /* the chunk is in host memory that is known to be writable */
};

/* Takes the next bytes of the chunk, which start at `offset` in the file. */
int hr_sink_put(struct hr_sink *sink, struct hr_sink_cursor *cursor, const struct hr_chunk *chunk,
                uint64_t offset, const char *bytes, size_t count);

/* Sends what it holds. No slot may be kept beyond a turn. */
int hr_sink_flush(struct hr_sink *sink);

#endif
