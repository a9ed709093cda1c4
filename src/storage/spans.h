/* Reads and writes many small stretches of a file. Neighbours in the list share a system call. */
#ifndef HR_STORAGE_SPANS_H
#define HR_STORAGE_SPANS_H

#include "storage/local.h"
#include "storage/operation.h"

/* The most that one call takes, which is also how deep it goes into the disk's queue. */
#define HR_MAX_SPANS 256

struct hr_span {
    char *memory;
    uint64_t offset; /* the span lies inside the file, if it is read */
    size_t length;   /* not 0 */
};

/* One thread's way to the file. */
struct hr_span_io {
    struct hr_local *file;
    int fd;

    /* Set `bounce`, which is aligned to a page, to read what is not cached with O_DIRECT. */
    char *bounce;
    size_t bounce_size;
    bool use_ring;
    bool is_callers_memory; /* so a bad address must be an error, not a crash */

    /* Added to by each call. */
    uint64_t buffered_bytes;
    uint64_t direct_bytes;
    uint64_t ring_bytes;
    bool met_cached; /* though O_DIRECT was offered */
};

/* Starts an `io` for about `count` spans. */
struct hr_span_io hr_spans_begin(struct hr_local *file, enum hr_direction direction, size_t count);
void hr_spans_end(const struct hr_span_io *io);

int hr_spans_read(struct hr_span_io *io, const struct hr_span *spans, size_t count);

/* Always through the page cache. */
int hr_spans_write(struct hr_span_io *io, const struct hr_span *spans, size_t count);

#endif
