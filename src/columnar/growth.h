/*
 * How segments reach a builder. A batch claims room for all of its own, has their fields fitted,
 * and then runs the fills that are owed.
 */
#ifndef HR_COLUMNAR_GROWTH_H
#define HR_COLUMNAR_GROWTH_H

#include "columnar/builder.h"
#include "columnar/segment.h"
#include "compute/queue.h"
#include "compute/scratch.h"

/*
 * For a builder whose expected rows are exact: allocates its next large column, or returns HR_END.
 * If that can serve as scratch memory, it fills `*loan`, and otherwise zeroes it.
 */
int hr_builder_lend_next(struct hr_builder *builder, struct hr_loan *loan);

/* The rows of a lent column that may be claimed. More are damage. */
void hr_builder_allow(struct hr_builder *builder, uint64_t rows);

/* Counts a measured segment in, and sets its `first_entry` and `first_item`. */
int hr_builder_claim(struct hr_builder *builder, uint32_t field, struct hr_segment *segment);

/*
 * Makes room for all claims, and points the segment at it. Go from the last segment to the first,
 * since a field's last gets HR_SEGMENT_LAST. Adds a struct hr_bulk for bits that must start as
 * ones.
 */
int hr_builder_fit(struct hr_builder *builder, uint32_t field, struct hr_segment *segment,
                   struct hr_queue *queue, struct hr_array *fills);

#endif
