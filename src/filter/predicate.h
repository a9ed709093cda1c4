/*
 * The inside of a filter. Each condition, whatever its comparison, is a list of rising keys, its
 * cuts. It holds for a value if an odd number of them are at or below that value's key.
 */
#ifndef HR_FILTER_PREDICATE_H
#define HR_FILTER_PREDICATE_H

#include "base/text.h"
#include "filter/filter.h"
#include "filter/key.h"

struct hr_predicate {
    uint32_t field;
    struct hr_type type;
    size_t alternative; /* counted from 0, with no gaps */
    bool is_inverted;   /* it holds for an even number instead */
    bool takes_null;
    uint32_t cut_count;
    /* Places in the filter's `cuts`, aligned to 8 bytes. */
    size_t keys;
    size_t bounds; /* uint32_t: cut k is from keys + bounds[k] up to keys + bounds[k + 1] */
};

struct hr_filter {
    struct hr_predicate *predicates; /* by alternative */
    const struct hr_predicate **by_field;
    size_t count;
    size_t alternative_count;
    struct hr_text cuts; /* one block, so that one copy takes it to the GPU */
};

static inline const uint32_t *hr_cut_bounds(const struct hr_filter *filter,
                                            const struct hr_predicate *predicate)
{
    return (const uint32_t *)(filter->cuts.data + predicate->bounds);
}

#endif
