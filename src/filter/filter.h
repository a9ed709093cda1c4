/* A caller's conditions, bound to the types of their columns. Errors have their cause alone. */
#ifndef HR_FILTER_FILTER_H
#define HR_FILTER_FILTER_H

#include "columnar/pipeline.h"
#include "columnar/zone.h"
#include "headrace/columnar.h"

struct hr_filter;

/*
 * `fields` has each condition's field in the schema. It keeps nothing of its arguments, and never
 * changes. Errors: -EINVAL for a value or a comparison that does not suit its column.
 */
int hr_filter_new(const hr_condition *conditions, const uint32_t *fields, size_t count,
                  const struct hr_schema *schema, struct hr_filter **filter);

/* Ignores NULL. */
void hr_filter_free(struct hr_filter *filter);

struct hr_zone_source {
    /* Adds struct hr_zone for a field, as a format does. Their type may be a narrower one. */
    int (*zones)(void *argument, uint32_t field, struct hr_array *zones);
    void *argument;
};

/*
 * Adds struct hr_row_range, in order, for those of a group's rows that may match. `*is_exact` says
 * that all of them do.
 */
int hr_filter_prune(const struct hr_filter *filter, uint64_t rows, struct hr_zone_source source,
                    struct hr_array *ranges, bool *is_exact);

/* Moves the matching rows from one builder to another. */
struct hr_sieve {
    const struct hr_filter *filter; /* bound to the schema of `from` */
    struct hr_builder *from;        /* it is empty afterwards */
    uint64_t rows;                  /* those that it will have by then */
    struct hr_builder *to;          /* its fields are the first of `from` */
    /* Called in turn, with the rows that it had and those that matched, before these are placed. */
    void (*count)(void *argument, uint64_t rows, uint64_t matches);
    void *argument;
};

/* It copies the sieve. */
int hr_pipeline_add_sieve(struct hr_pipeline *pipeline, const struct hr_sieve *sieve);

#endif
