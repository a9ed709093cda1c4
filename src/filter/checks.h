/* Spells a filter out for the sieve's kernel. */
#ifndef HR_FILTER_CHECKS_H
#define HR_FILTER_CHECKS_H

#include "filter/predicate.h"

/* Adds struct hr_check on a builder's buffers. `cuts` is the device's copy of the filter's. */
int hr_list_checks(const struct hr_filter *filter, const struct hr_builder *builder, uint64_t cuts,
                   struct hr_array *checks);

#endif
