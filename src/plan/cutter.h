/* What the planner's files share: the state of cutting one source, and the ways to cut it. */
#ifndef HR_PLAN_CUTTER_H
#define HR_PLAN_CUTTER_H

#include "base/arith.h"
#include "plan/plan.h"

struct hr_cutter {
    const struct hr_plan_input *input;
    struct hr_plan *plan;
    const struct hr_source *source;
    const struct hr_source_facts *facts;
    bool on_gpu;
    uint64_t scale; /* the bytes of the whole list, which the sizes should suit */

    /* For the stretch of the file that is being cut. */
    const struct hr_range *range; /* the extent in which the last chunk ended */
    bool direct;
    size_t alignment; /* of the cuts; 1 unless direct */
    uint64_t chunk_size;
    uint64_t piece_size; /* for buffered chunks */
    bool seems_cached;
};

static inline enum hr_residency hr_cutter_residency(const struct hr_cutter *cutter, uint64_t offset,
                                                    uint64_t length)
{
    return cutter->facts->residency(cutter->facts->cache, offset, length);
}

/* Appends a local chunk that is buffered and not staged. NULL if there is no memory. */
struct hr_chunk *hr_cutter_add(const struct hr_cutter *cutter, uint64_t offset, uint64_t end);

/* Why the settings choose the page cache, or O_DIRECT. */
hr_reasons hr_cutter_policy(const struct hr_cutter *cutter, bool wants_direct);

/* These set a chunk's route, and add the reason for it to the plan. */
void hr_cutter_give_to_pin(const struct hr_cutter *cutter, struct hr_chunk *chunk);
void hr_cutter_give_to_cufile(const struct hr_cutter *cutter, struct hr_chunk *chunk);

/* Cuts `length` bytes of extents that abut in the file, by the route that the facts call for. */
int hr_cut_stretch(const struct hr_cutter *whole, const struct hr_range *first, uint64_t length);

/* Cuts all of a source whose extents are scattered. */
int hr_cut_scattered(const struct hr_cutter *cutter);

/* Cuts all of a source that has mirrors. */
int hr_cut_for_mirrors(const struct hr_cutter *cutter);

#endif
