/*
 * What every call hands to the engine: a list of extents over any number of sources, and any number
 * of allocations in one kind of memory. An extent is a range of its source's file, with a position
 * in the list's buffer.
 */
#ifndef HR_PLAN_EXTENTS_H
#define HR_PLAN_EXTENTS_H

#include "base/error.h"
#include "base/range.h"
#include "gpu/memory.h"
#include "headrace/ranges.h"
#include "plan/facts.h"

/* A file, and the extents of the list that lie in it. */
struct hr_source {
    hr_file *file;
    size_t first; /* its extents are `count` items from this index */
    size_t count;
    uint64_t total;    /* their bytes */
    uint64_t longest;  /* the largest length among them */
    uint64_t start;    /* the lowest offset that they name */
    uint64_t end;      /* just past the highest */
    bool is_cut_short; /* some of them reached past the end of the file */
    struct hr_source_facts facts;
};

/* Zero at first, but for the members down to `items`. Free it. */
struct hr_extents {
    char *buffer;
    size_t buffer_size;
    struct hr_memory memory;
    /* The sorted positions at which allocations start. No CUDA copy may cross one. */
    const uint64_t *seams;
    size_t seam_count;
    bool is_scattered;    /* small extents should be packed together */
    bool has_tensors;     /* though scattered, it is likely to have long stretches */
    bool is_model;        /* its load may wait for the GPU's other work, where that is faster */
    bool is_decoded;      /* kernels follow its read anyway, so they may also do its copies */
    bool spares_gaps;     /* a server should send little else, though that takes more requests */
    uint64_t working_set; /* the size of all the files that are read with these, or 0 */
    /* For one of several lists that run at once, and are planned as the one read that they are. */
    uint64_t whole_size; /* the bytes of them all, or 0 */
    uint64_t lead;       /* those that earlier lists read just before this one's first extent */
    uint64_t filler; /* bytes of a step that only join others, and that its call does not count */
    hr_file_list *files; /* if not NULL, the extents are all of these files, one each */
    /* If not NULL, it makes the bytes of a write, and there is no buffer; see routes/composer.h. */
    struct hr_composer *composer;

    struct hr_range *items; /* NULL while the caller's arrays are on the GPU */
    size_t count;
    size_t capacity;
    struct hr_source *sources;
    size_t source_count;
    const char *path; /* for messages; the first file's, unless it is set before that is added */
    const hr_file *failed; /* the source of the error, if one is known */

    hr_ranges given;         /* the caller's arrays, if the extents came as such */
    struct hr_memory arrays; /* those that are on a GPU, if any is */
    bool is_all_on_gpu;
};

/* The extents that are added next lie in `file`. */
int hr_extents_add_source(struct hr_extents *extents, hr_file *file);

/* Makes room for that many in all. */
int hr_extents_reserve(struct hr_extents *extents, size_t capacity);

static inline void hr_source_include(struct hr_source *source, struct hr_range range)
{
    if (range.length > 0) {
        source->start = source->total > 0 ? hr_min(source->start, range.offset) : range.offset;
        source->end = hr_max(source->end, range.offset + range.length);
        source->longest = hr_max(source->longest, range.length);
        source->total += range.length;
    }
}

/* Extents of one length that lie `stride` apart in the file, and side by side in the buffer. */
struct hr_rows {
    uint64_t offset;
    uint64_t length;
    uint64_t count;
    uint64_t stride; /* wraps around if it is negative */
};

/* Adds at least one row to the last source. The list must have room for them. */
void hr_extents_add_rows(struct hr_extents *extents, struct hr_rows rows, uint64_t position);

/* Adds one to the last source. */
int hr_extents_add(struct hr_extents *extents, struct hr_range range);

/* Makes an empty list the stretch of `file` from `offset` that fills its buffer. */
int hr_extents_set_one(struct hr_extents *extents, hr_file *file, uint64_t offset);

/*
 * Makes an empty list the caller's ranges in `file`. They are checked and copied on up to `threads`
 * threads, unless they are on a GPU and so have to wait for their stream.
 */
int hr_extents_set_ranges(struct hr_extents *extents, hr_file *file, const hr_ranges *given,
                          unsigned threads);

static inline bool hr_extents_are_on_gpu(const struct hr_extents *extents)
{
    return extents->arrays.kind == HR_MEMORY_GPU && extents->items == NULL;
}

/* Fetches such ranges and checks them. They must end by `limit`. */
int hr_extents_download(struct hr_extents *extents, uint64_t limit, unsigned threads);

/* The first seam after `position`, or UINT64_MAX. */
uint64_t hr_extents_next_seam(const struct hr_extents *extents, uint64_t position);

uint64_t hr_extents_total(const struct hr_extents *extents);

/* Shortens a source's extents to the size in its facts. */
void hr_extents_clip(struct hr_extents *extents, struct hr_source *source);

/* Splits the extent that holds `part` in two, without it. The source's totals stay as they are. */
int hr_extents_remove(struct hr_extents *extents, struct hr_source *source, size_t index,
                      struct hr_range part);

void hr_extents_free(struct hr_extents *extents);

#endif
