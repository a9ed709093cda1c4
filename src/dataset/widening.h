/* Finds the type that holds a column's values from several files, with no loss. */
#ifndef HR_DATASET_WIDENING_H
#define HR_DATASET_WIDENING_H

#include "table/schema.h"

/* A field with its descendants. */
struct hr_tree {
    const struct hr_schema *schema;
    uint32_t field;
};

static inline const struct hr_field *hr_tree_root(struct hr_tree tree)
{
    return &tree.schema->fields[tree.field];
}

static inline uint32_t hr_tree_size(struct hr_tree tree)
{
    return hr_tree_root(tree)->end - tree.field;
}

/* Whether they have the same shape, and some type holds the values of both. */
bool hr_trees_agree(struct hr_tree one, struct hr_tree other);

/* Whether `wide` can take the values of `narrow` as it is. */
bool hr_tree_holds(struct hr_tree wide, struct hr_tree narrow);

/* Makes a schema of one tree hold another that agrees with it. Returns whether a type changed. */
bool hr_tree_widen(struct hr_schema *schema, struct hr_tree other);

/* Whether it may be null, by itself or because a struct around it is. */
bool hr_tree_is_nullable(struct hr_tree tree);

#endif
