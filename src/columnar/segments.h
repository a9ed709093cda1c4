/*
 * The segments of one batch. Those of a field are appended to it in their order here.
 *
 *   add, ... -> upload -> the format's kernels -> measure -> wait -> place
 */
#ifndef HR_COLUMNAR_SEGMENTS_H
#define HR_COLUMNAR_SEGMENTS_H

#include "columnar/builder.h"
#include "columnar/segment.h"
#include "compute/queue.h"

/* Zero at first. */
struct hr_segments {
    struct hr_array items;  /* of struct hr_segment */
    struct hr_array owners; /* this module's own */
    uint64_t address;       /* of their copy on the device */
};

static inline struct hr_segment *hr_segment_at(const struct hr_segments *segments, size_t index)
{
    return (struct hr_segment *)segments->items.items + index;
}

/* The least `index_width` for a dictionary of so many values. */
static inline uint8_t hr_index_width(uint32_t count)
{
    return count <= 1U << 8 ? 1 : count <= 1U << 16 ? 2 : 4;
}

/* The scratch memory that a segment of so many positions takes. */
uint64_t hr_segment_scratch_size(uint64_t positions);

struct hr_target {
    struct hr_builder *builder;
    uint32_t field;
    uint8_t scale;      /* of the source's times, which may be less than the field's */
    const void *origin; /* the caller's name for it, which comes back if it is at fault */
};

/* Adds a copy. A kernel may narrow its positions, but not widen them. */
int hr_segments_add(struct hr_segments *segments, struct hr_target target,
                    const struct hr_segment *segment);

/* After this, kernels may complete them at `address`. It may be done again. */
int hr_segments_upload(struct hr_segments *segments, struct hr_queue *queue);

/* After the wait, the host's copies have the results, and all that kernels have changed. */
int hr_segments_measure(struct hr_segments *segments, struct hr_queue *queue);

/* For the pipeline. Errors: also -ERANGE for a time that its unit cannot hold. */
int hr_segments_place(struct hr_segments *segments, struct hr_queue *queue, const void **blamed);

void hr_segments_free(struct hr_segments *segments);

#endif
