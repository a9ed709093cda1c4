#include "storage/spans.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/pages.h"
#include "storage/local_io.h"
#include "storage/page_cache.h"

/* Copying a gap of this size costs about as much as a system call. */
#define MAX_GAP 4096
#define MAX_RUN_SPANS 64
#define MAX_RUN_SIZE (256 * HR_KIB)

/* For this many reads, opening the file again costs less than sharing its reference count. */
#define MIN_SPANS_FOR_OWN_DESCRIPTOR 64

/* Spans that follow each other in the file, closely enough for one call. */
struct run {
    const struct hr_span *spans;
    size_t count;
    uint64_t offset;
    uint64_t length;
};

struct hr_span_io hr_spans_begin(struct hr_local *file, enum hr_direction direction, size_t count)
{
    /* On FUSE an open waits for the server, and drops what other threads have just read. */
    bool reopens = direction == HR_READ && count >= MIN_SPANS_FOR_OWN_DESCRIPTOR &&
                   hr_local_mount(file) != HR_MOUNT_FUSE;
    int fd = reopens ? hr_local_reopen_for_reading(file) : -1;
    if (fd >= 0) {
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    }
    return (struct hr_span_io){.file = file, .fd = fd >= 0 ? fd : file->fd};
}

void hr_spans_end(const struct hr_span_io *io)
{
    if (io->fd != io->file->fd) {
        close(io->fd);
    }
}

static struct run first_run(const struct hr_span *spans, size_t count, uint64_t max_gap)
{
    struct run run = {spans, 1, spans[0].offset, spans[0].length};
    for (; run.count < hr_min(count, MAX_RUN_SPANS); run.count++) {
        const struct hr_span *next = &spans[run.count];
        uint64_t end = run.offset + run.length;
        if (next->offset < end || next->offset - end > max_gap ||
            next->offset + next->length - run.offset > MAX_RUN_SIZE) {
            break;
        }
        run.length = next->offset + next->length - run.offset;
    }
    return run;
}

/* One call. Returns whether it moved all of the run, and leaves errno at 0 after a short count. */
static bool move_run(int fd, enum hr_direction direction, const struct run *run, int flags)
{
    char gap[MAX_GAP];
    struct iovec parts[2 * MAX_RUN_SPANS];
    int count = 0;
    uint64_t end = run->offset;
    const char *memory_end = NULL;
    for (const struct hr_span *span = run->spans; span < run->spans + run->count; span++) {
        if (span->offset > end) {
            parts[count++] = (struct iovec){gap, span->offset - end};
        }
        if (count > 0 && span->offset == end && span->memory == memory_end) {
            parts[count - 1].iov_len += span->length;
        } else {
            parts[count++] = (struct iovec){span->memory, span->length};
        }
        end = span->offset + span->length;
        memory_end = span->memory + span->length;
    }
    errno = 0;
    ssize_t moved = direction == HR_READ ? preadv2(fd, parts, count, (off_t)run->offset, flags)
                                         : pwritev(fd, parts, count, (off_t)run->offset);
    return moved == (ssize_t)run->length;
}

/* After a call that fell short: this finishes the job, or finds the error. */
static int move_singly(struct hr_local *file, enum hr_direction direction, const struct run *run)
{
    int rc = 0;
    for (const struct hr_span *span = run->spans; rc == 0 && span < run->spans + run->count;
         span++) {
        struct hr_operation operation = {.memory = span->memory,
                                         .offset = span->offset,
                                         .length = span->length,
                                         .needed = span->length};
        rc = hr_local_run(file, direction, false, &operation, 1);
    }
    return rc;
}

static int read_waiting(const struct hr_span_io *io, const struct run *run)
{
    return move_run(io->fd, HR_READ, run, 0) ? 0 : move_singly(io->file, HR_READ, run);
}

static uint64_t bytes_of(const struct run *run)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < run->count; i++) {
        bytes += run->spans[i].length;
    }
    return bytes;
}

/* Asking for each short run of a scan would take more requests than the kernel's readahead. */
static bool is_scan(const struct hr_span *spans, size_t count)
{
    uint64_t end = spans[count - 1].offset + spans[count - 1].length;
    return count > MAX_RUN_SPANS && end > spans[0].offset &&
           end - spans[0].offset <= 2 * MAX_RUN_SIZE &&
           first_run(spans, count, MAX_GAP).count == MAX_RUN_SPANS;
}

/* The file's own descriptor is the one that reads ahead. */
static int read_scan(struct hr_span_io *io, const struct hr_span *spans, size_t count)
{
    int rc = 0;
    for (size_t at = 0; rc == 0 && at < count;) {
        struct run run = first_run(spans + at, count - at, MAX_GAP);
        at += run.count;
        io->buffered_bytes += bytes_of(&run);
        rc = move_run(io->file->fd, HR_READ, &run, 0) ? 0 : move_singly(io->file, HR_READ, &run);
    }
    return rc;
}

/* Takes what is cached, and asks the disk for all the rest before it waits for any. */
static int read_buffered(struct hr_span_io *io, const struct hr_span *spans, size_t count)
{
    struct run missed[HR_MAX_SPANS];
    size_t missed_count = 0;
    bool is_cold = false;
    bool can_skip = !io->file->lacks_nowait;
    int rc = 0;
    for (size_t at = 0; rc == 0 && at < count;) {
        struct run run = first_run(spans + at, count - at, MAX_GAP);
        at += run.count;
        io->buffered_bytes += bytes_of(&run);
        if (can_skip && move_run(io->fd, HR_READ, &run, RWF_NOWAIT)) {
            continue;
        }
        if (can_skip && errno == EOPNOTSUPP) {
            io->file->lacks_nowait = true;
            can_skip = false;
        }
        /* Where the question cannot be put with the read, the first run answers for all. */
        if (!can_skip && run.spans == spans) {
            is_cold = hr_page_cache_ends_cold(io->file, run.offset, run.length);
        }
        if (can_skip || is_cold) {
            posix_fadvise(io->fd, (off_t)run.offset, (off_t)run.length, POSIX_FADV_WILLNEED);
            missed[missed_count++] = run;
        } else {
            rc = read_waiting(io, &run);
        }
    }
    for (size_t i = 0; rc == 0 && i < missed_count; i++) {
        rc = read_waiting(io, &missed[i]);
    }
    return rc;
}

/* Runs that are on their way into the bounce memory. */
struct round {
    struct run runs[HR_MAX_IN_FLIGHT];
    struct hr_operation operations[HR_MAX_IN_FLIGHT];
    size_t count;
    size_t used;
};

static int hand_out(struct hr_span_io *io, const struct run *run,
                    const struct hr_operation *operation)
{
    int rc = 0;
    for (const struct hr_span *span = run->spans; rc == 0 && span < run->spans + run->count;
         span++) {
        const char *bytes = operation->memory + (span->offset - operation->offset);
        if (io->is_callers_memory) {
            rc = hr_copy_to_caller(span->memory, bytes, span->length);
        } else {
            memcpy(span->memory, bytes, span->length);
        }
    }
    *(operation->direct ? &io->direct_bytes : &io->buffered_bytes) += bytes_of(run);
    io->ring_bytes += operation->by_ring ? bytes_of(run) : 0;
    return rc;
}

static int finish_round(struct hr_span_io *io, struct round *round)
{
    int rc = round->count > 0
                 ? hr_local_run(io->file, HR_READ, io->use_ring, round->operations, round->count)
                 : 0;
    for (size_t i = 0; rc == 0 && i < round->count; i++) {
        rc = hand_out(io, &round->runs[i], &round->operations[i]);
    }
    round->count = 0;
    round->used = 0;
    return rc;
}

static int read_direct(struct hr_span_io *io, const struct hr_span *spans, size_t count)
{
    size_t block = io->file->direct_alignment;
    struct round round;
    round.count = 0;
    round.used = 0;
    int rc = 0;
    for (size_t at = 0; rc == 0 && at < count;) {
        struct run run = first_run(spans + at, count - at, MAX_GAP);
        at += run.count;
        uint64_t start = hr_align_down(run.offset, block);
        size_t needed = run.offset + run.length - start;
        size_t size = hr_align_up(needed, block);
        if (size > io->bounce_size ||
            hr_page_cache_residency(io->file, run.offset, run.length) == HR_RESIDENCY_CACHED) {
            io->met_cached |= size <= io->bounce_size;
            io->buffered_bytes += bytes_of(&run);
            rc = read_waiting(io, &run);
            continue;
        }
        if (round.count == HR_MAX_IN_FLIGHT || round.used + size > io->bounce_size) {
            rc = finish_round(io, &round);
        }
        round.runs[round.count] = run;
        round.operations[round.count++] =
            (struct hr_operation){io->bounce + round.used, start, size, needed, true, false};
        round.used += size;
    }
    return rc < 0 ? rc : finish_round(io, &round);
}

int hr_spans_read(struct hr_span_io *io, const struct hr_span *spans, size_t count)
{
    if (io->bounce != NULL) {
        return read_direct(io, spans, count);
    }
    return is_scan(spans, count) ? read_scan(io, spans, count) : read_buffered(io, spans, count);
}

int hr_spans_write(struct hr_span_io *io, const struct hr_span *spans, size_t count)
{
    int rc = 0;
    for (size_t at = 0; rc == 0 && at < count;) {
        struct run run = first_run(spans + at, count - at, 0);
        at += run.count;
        io->buffered_bytes += run.length;
        hr_local_begin_exclusion(io->file, HR_WRITE, false);
        bool is_done = io->file->inherited_flags == 0 && move_run(io->fd, HR_WRITE, &run, 0);
        hr_local_end_exclusion(io->file, HR_WRITE);
        rc = is_done ? 0 : move_singly(io->file, HR_WRITE, &run);
    }
    return rc;
}
