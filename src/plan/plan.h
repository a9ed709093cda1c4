/*
 * Cuts a list of extents into chunks and gives each a route. A plan depends on its input alone, and
 * moves nothing.
 */
#ifndef HR_PLAN_PLAN_H
#define HR_PLAN_PLAN_H

#include "base/settings.h"
#include "plan/extents.h"
#include "storage/operation.h"

/* Below this, pinning and unpinning cost more CPU time than a copy. */
#define HR_MIN_WINDOW_RUN (8 * HR_MIB)

/* The rows of the table of routes, in the order in which they survey a source. */
enum hr_route_kind {
    HR_BY_FILE_LIST,
    HR_BY_PIN,
    HR_BY_MIRRORS,
    HR_BY_CUFILE,
    HR_BY_WINDOWS,
    HR_BY_LOCAL,
    HR_ROUTE_KIND_COUNT
};

struct hr_plan_input {
    enum hr_direction direction;
    const struct hr_settings *settings;
    const struct hr_extents *extents;
    size_t first_source; /* those before it have been moved */
    size_t slot_size;
    size_t page_size;
    unsigned threads;
    bool may_join; /* a chunk may span several extents */
};

/*
 * A chunk has one of three shapes:
 *
 * - Plain: a stretch of one extent, whose bytes go to `address`.
 * - Joined: a stretch of the file that spans `joined_count` extents. It is staged, and its address
 *   is the list's buffer. A chunk from mirrors counts the plan's parts instead, and its
 *   route stages it in slots of its own.
 * - A pack: `range_count` small extents. Its length is their bytes, and its address the buffer.
 *
 * A staged chunk fits a slot, even when a direct read of it is widened to whole blocks. A direct
 * chunk that is not staged is whole blocks already, and starts at a page boundary in memory.
 */
struct hr_chunk {
    const struct hr_source *source;
    uint64_t offset;
    char *address;
    size_t first_range; /* the index of its first extent or part */
    uint32_t length;
    uint32_t piece_size; /* if less than `length`, threads may read it in such pieces */
    uint32_t joined_count;
    uint32_t range_count;
    enum hr_route_kind kind; /* which row of hr_routes moves it */
    hr_route route; /* what the report should say; cuFile's is unverified until it has run */
    bool staged;
    bool seems_cached;
    bool follows_long_gap; /* from mirrors, and no request should read on to it from the last */
    bool is_in_long_read;  /* buffered, and little is wasted if the kernel reads far ahead of it */
};

struct hr_plan {
    /*
     * Sources whose chunks are all local or windowed share a plan, and so do those with like
     * mirrors. Any other has one to itself: its route measures replicas, or proves its path by
     * counters that others' chunks would blur.
     */
    size_t first_source;
    size_t end_source;

    struct hr_chunk *chunks; /* in the order of the extents, then of offsets */
    size_t chunk_count;
    size_t capacity;
    size_t chunks_of[HR_ROUTE_KIND_COUNT];
    size_t piece_count; /* more than chunk_count if any chunk may be shared */
    unsigned workers;   /* how many threads can be kept busy; at least 1 */
    unsigned batch;     /* how many direct chunks each should have in flight */
    hr_reasons reasons;

    struct hr_range *parts; /* the extents of files with mirrors, cut, and sorted within each */
    size_t part_count;
};

/* Plans as many sources as can run together. Free the plan after a failure (-ENOMEM) too. */
int hr_plan_make(const struct hr_plan_input *input, struct hr_plan *plan);

void hr_plan_free(struct hr_plan *plan);

/* Whether the settings send any of `length` bytes past the page cache, given the chance. */
bool hr_plan_wants_direct(enum hr_direction direction, const struct hr_settings *settings,
                          const struct hr_source_facts *facts, uint64_t length);

/* The bytes of a chunk from mirrors that the caller asked for. */
static inline uint64_t hr_plan_wanted(const struct hr_plan *plan, const struct hr_chunk *chunk)
{
    uint64_t total = 0;
    for (size_t i = 0; i < chunk->joined_count; i++) {
        total += plan->parts[chunk->first_range + i].length;
    }
    return total;
}

/* Whether one stretch of a file is `chunk` and then `next`. */
static inline bool hr_chunk_continues(const struct hr_chunk *chunk, const struct hr_chunk *next)
{
    return next->source == chunk->source && next->kind == chunk->kind &&
           next->offset == chunk->offset + chunk->length;
}

/* Where a staged chunk's first byte lies in its slot. */
static inline size_t hr_chunk_skew(const struct hr_chunk *chunk)
{
    return chunk->route == HR_ROUTE_ODIRECT ? chunk->offset % chunk->source->facts.direct_alignment
                                            : 0;
}

/* A range is aligned alike to this in its slot and on the GPU, so the kernel moves words. */
#define HR_PACK_WORD 16

/* A pack's slot holds its data, then whole blocks from O_DIRECT, then its table of segments. */
struct hr_pack_layout {
    size_t bounce_at;
    size_t table_at;
};

static inline struct hr_pack_layout hr_pack_layout(size_t slot_size)
{
    return (struct hr_pack_layout){slot_size - (slot_size / 4), slot_size - (slot_size / 16)};
}

#endif
