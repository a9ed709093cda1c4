/* Turns the pages that have been found in a batch into the tasks that decode them. */
#ifndef HR_PARQUET_PAGE_PLAN_H
#define HR_PARQUET_PAGE_PLAN_H

#include "formats/parquet/page_tasks.h"
#include "formats/parquet/unit.h"

/* Tasks, and for each the unit that it is from. */
struct hr_page_list {
    struct hr_array tasks;
    struct hr_array units;
};

/* Zero at first. */
struct hr_page_plan {
    struct hr_page_list checksums;
    struct hr_page_list streams[HR_CODEC_COUNT];
    struct hr_page_list pages;
    bool has_prefixes;
    uint64_t scratch_size;                 /* but for the codecs' own */
    size_t placed_streams[HR_CODEC_COUNT]; /* those that have a destination */
};

static inline const struct hr_parquet_unit *hr_page_list_unit(const struct hr_page_list *list,
                                                              size_t index)
{
    return ((const struct hr_parquet_unit *const *)list->units.items)[index];
}

/* Checks a unit's pages, lists their streams, and counts the scratch memory that they take. */
int hr_page_plan_measure(struct hr_page_plan *plan, const struct hr_parquet_unit *unit,
                         const struct hr_found_page *pages, size_t count);

/* For the same units in the same order. Each page's `segments` is an offset among the batch's. */
int hr_page_plan_add(struct hr_page_plan *plan, struct hr_unit_batch *batch,
                     const struct hr_parquet_unit *unit, const struct hr_found_page *pages,
                     size_t count);

void hr_page_plan_free(struct hr_page_plan *plan);

#endif
