/*
 * Cuts extents into chunks and gives each a route. A plan depends on its input alone: it makes no
 * system call and moves nothing.
 */
#ifndef HR_PLAN_PLAN_H
#define HR_PLAN_PLAN_H

#include "base/range.h"
#include "base/settings.h"
#include "call/reason.h"
#include "storage/operation.h"
#include "storage/page_cache.h"

enum hr_cufile_use {
    HR_CUFILE_NEVER,
    HR_CUFILE_UNLESS_CACHED, /* and for a write, whole blocks only */
    HR_CUFILE_ALWAYS
};

enum hr_resident_use {
    HR_RESIDENT_NEVER,
    HR_RESIDENT_PINNED,
    HR_RESIDENT_WINDOWS /* pinned on the fly, for a read that would go through the page cache */
};

struct hr_source_facts {
    enum hr_cufile_use cufile;
    uint64_t size;
    uint64_t siblings_size; /* of the other files that are read with it */
    uint64_t available_memory;
    size_t direct_alignment; /* 0 without O_DIRECT; only read if hr_plan_wants_direct */
    enum hr_residency (*residency)(void *source, uint64_t offset, uint64_t length);
    void *source;
    enum hr_resident_use resident;
    uint64_t window_size;
    hr_reasons kept_because; /* if not 0, why nothing may bypass the page cache */

    /* For a file with sources. Its residency is that in the cache folder, or NULL without one. */
    hr_reasons drawn_because; /* 0 for any other file */
    hr_route source_route;
    bool fills_cache;
};

/* A connection reads a gap of this size in about a millisecond, which is less than a request takes.
 */
#define HR_MERGED_GAP (128 * HR_KIB)

struct hr_extent {
    const struct hr_source_facts *facts;
    uint64_t offset;
    uint64_t length;
    char *address;
};

struct hr_plan_input {
    enum hr_direction direction;
    const struct hr_settings *settings;
    const struct hr_extent *extents;
    size_t extent_count;
    bool on_gpu;
    size_t slot_size;
    size_t page_size;
    unsigned threads;

    /* With ranges there is one extent, which gives their source, their buffer and their total. */
    size_t range_count;
    const struct hr_range *ranges; /* inside the source; NULL if only the GPU knows them */
    uint64_t longest_range;
    bool are_files; /* each is all of a file of its own */
    bool has_urls;  /* among those */
    bool may_join;  /* a chunk may span several ranges */
};

/*
 * A staged chunk fits a slot, even when a direct read of it is widened to whole blocks. Any other
 * direct chunk is whole blocks already, and at a page boundary in memory unless it is staged.
 */
struct hr_chunk {
    uint64_t offset;
    char *address;
    uint32_t length;
    uint32_t piece_size; /* if less than `length`, threads may read it in such pieces */
    uint32_t extent;
    hr_route route;
    bool staged;
    bool is_in_long_read; /* buffered, and little is wasted if the kernel reads far ahead of it */
    /* A pack of small ranges has their bytes as its length, and their buffer as its address. */
    uint32_t range_count;
    /* A joined chunk is one stretch of the file in several ranges. It is staged, and has their
     * buffer as its address too. So is one from sources, whose ranges are the plan's parts and may
     * leave gaps or overlap. */
    uint32_t joined_count;
    size_t first_range;
};

/* Where a staged chunk's first byte lies in its slot. */
static inline size_t hr_chunk_skew(const struct hr_chunk *chunk,
                                   const struct hr_source_facts *facts)
{
    return chunk->route == HR_ROUTE_ODIRECT ? chunk->offset % facts->direct_alignment : 0;
}

/* A pack's slot holds its data, then whole blocks from O_DIRECT, then its table of segments. */
struct hr_pack_layout {
    size_t bounce_at;
    size_t table_at;
};

static inline struct hr_pack_layout hr_pack_layout(size_t slot_size)
{
    return (struct hr_pack_layout){slot_size - (slot_size / 4), slot_size - (slot_size / 16)};
}

/* Until the evidence is in, that is all that can be said of its route. */
static inline bool hr_chunk_is_for_cufile(const struct hr_chunk *chunk)
{
    return chunk->route == HR_ROUTE_CUFILE_UNVERIFIED;
}

struct hr_plan {
    struct hr_chunk *chunks; /* in the order of the extents, then of offsets */
    size_t chunk_count;
    size_t capacity;
    size_t cufile_chunk_count;
    size_t piece_count; /* more than chunk_count if any chunk may be shared */
    unsigned workers;   /* how many threads can be kept busy; at least 1 */
    unsigned batch;     /* how many direct chunks each should have in flight */
    hr_reasons reasons;
    struct hr_range *parts; /* for a file with sources, sorted by offset */
    size_t part_count;
};

/* The bytes of such a chunk that the caller asked for. */
static inline uint64_t hr_plan_wanted(const struct hr_plan *plan, const struct hr_chunk *chunk)
{
    uint64_t total = 0;
    for (size_t i = 0; i < chunk->joined_count; i++) {
        total += plan->parts[chunk->first_range + i].length;
    }
    return total;
}

static inline bool hr_plan_has_pieces(const struct hr_plan *plan)
{
    return plan->piece_count > plan->chunk_count;
}

/* The bytes that there are to move: a read ends with its source. */
uint64_t hr_plan_length(enum hr_direction direction, const struct hr_extent *extent);

/* Whether the settings send any of this extent past the page cache, given the chance. */
bool hr_plan_wants_direct(enum hr_direction direction, const struct hr_settings *settings,
                          const struct hr_extent *extent);

/* Free the plan after a failure (-ENOMEM) too. */
int hr_plan_make(const struct hr_plan_input *input, struct hr_plan *plan);
void hr_plan_free(struct hr_plan *plan);

#endif
