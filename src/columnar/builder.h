/* A table that grows by segments, each field by itself. One thread at a time. */
#ifndef HR_COLUMNAR_BUILDER_H
#define HR_COLUMNAR_BUILDER_H

#include "table/schema.h"

struct hr_builder;

/*
 * It copies the schema. If `may_widen`, a field that outgrows its offsets gets those of 64 bits.
 * Otherwise that is an error.
 */
int hr_builder_new(int device, const struct hr_schema *schema, bool may_widen,
                   struct hr_builder **builder);

/* Hints that spare it from growing. They may change as it is filled, and they may be wrong. */
void hr_builder_expect_rows(struct hr_builder *builder, uint64_t rows);
/* No fewer than the field will have in all; 0 for unknown. */
void hr_builder_expect(struct hr_builder *builder, uint32_t field, uint64_t entries, uint64_t text);

/* Makes it fail with -EOVERFLOW before a field has more bytes of text, or more items, than this. */
void hr_builder_limit(struct hr_builder *builder, uint64_t items);

/* As it is now, with any offsets that have been widened. */
const struct hr_schema *hr_builder_schema(const struct hr_builder *builder);

/* For work in turn: what the batches before have placed. Offsets include their last. */
struct hr_field_data hr_builder_data(const struct hr_builder *builder, uint32_t field);

/* Fails as damage unless the lengths of its fields agree with each other and with `rows`. */
int hr_builder_check(const struct hr_builder *builder, uint64_t rows);

/* For work in turn: empties it, and keeps its memory for the batches that follow. */
void hr_builder_clear(struct hr_builder *builder);

/* Once its pipeline has finished: checks it, and hands its memory to a table. Free it next. */
int hr_builder_finish(struct hr_builder *builder, uint64_t rows, hr_table **table);

/* Ignores NULL. */
void hr_builder_free(struct hr_builder *builder);

#endif
