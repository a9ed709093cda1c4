/* What the planner's files share. */
#ifndef HR_PLAN_CUTTER_H
#define HR_PLAN_CUTTER_H

#include "base/arith.h"
#include "plan/plan.h"

#define HR_MAX_CHUNK (4 * HR_MIB)

/* What is decided once for an extent. */
struct hr_cutter {
    const struct hr_plan_input *input;
    struct hr_plan *plan;
    const struct hr_extent *extent;
    uint32_t extent_index;
    uint64_t scale; /* the bytes that the sizes should suit: the extent's, or its whole list's */
    bool direct;
    size_t alignment; /* of the cuts; 1 unless direct */
    uint64_t chunk_size;
    uint64_t piece_size; /* for buffered chunks */

    /* If the extent is ranges that abut in the file: the next to be cut, and their buffer. */
    const struct hr_range *joined;
    char *buffer;
};

static inline enum hr_residency hr_cutter_residency(const struct hr_cutter *cutter, uint64_t offset,
                                                    uint64_t length)
{
    const struct hr_source_facts *facts = cutter->extent->facts;
    return facts->residency(facts->source, offset, length);
}

/* Appends a buffered chunk that moves in place. NULL if there is no memory. */
struct hr_chunk *hr_cutter_add(const struct hr_cutter *cutter, uint64_t offset, uint64_t end);

/* Why the settings choose the page cache, or O_DIRECT. */
hr_reasons hr_cutter_policy(const struct hr_cutter *cutter, bool wants_direct);

/* In plan.c. The last cuts all of the cutter's extent, by whichever route the facts call for. */
void hr_cutter_choose_sizes(struct hr_cutter *cutter, uint64_t length);
int hr_cut_range(struct hr_cutter *cutter, uint64_t offset, uint64_t end);
int hr_cut_extent(struct hr_cutter *cutter);

/* In plan_cufile.c. */
int hr_cut_for_cufile(struct hr_cutter *cutter, uint64_t offset, uint64_t end);
void hr_cutter_give_to_cufile(const struct hr_cutter *cutter, struct hr_chunk *chunk);

/* In plan_sources.c. */
int hr_cut_for_sources(const struct hr_cutter *cutter);

/* In plan_packs.c. */
int hr_cut_list(const struct hr_cutter *cutter);

#endif
