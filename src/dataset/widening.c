#include "dataset/widening.h"

#include <string.h>

#include "base/arith.h"

static bool unite_integers(struct hr_type with_sign, struct hr_type without, struct hr_type *both)
{
    *both = with_sign;
    both->width = (uint32_t)hr_max(with_sign.width, 2 * (uint64_t)without.width);
    return both->width <= sizeof(int64_t);
}

static bool unite(struct hr_type one, struct hr_type other, struct hr_type *both)
{
    if (one.kind > other.kind) {
        return unite(other, one, both);
    }
    *both = other;
    if (one.kind == HR_COLUMN_NULL) {
        return !hr_kind_has_children(other.kind);
    }
    if (one.kind == HR_COLUMN_INT && other.kind == HR_COLUMN_UINT) {
        return unite_integers(one, other, both);
    }
    if (one.kind != other.kind) {
        return false;
    }
    if (one.kind == HR_COLUMN_FIXED_BINARY || one.kind == HR_COLUMN_DATE) {
        return hr_is_same_type(one, other);
    }
    both->width = (uint32_t)hr_max(one.width, other.width);
    both->scale = (uint8_t)hr_max(one.scale, other.scale);
    both->precision = (uint8_t)hr_max(one.precision, other.precision);
    return one.kind != HR_COLUMN_DECIMAL || one.scale == other.scale;
}

bool hr_trees_agree(struct hr_tree one, struct hr_tree other)
{
    const struct hr_field *ours = hr_tree_root(one);
    const struct hr_field *theirs = hr_tree_root(other);
    for (uint32_t i = 0; i < hr_tree_size(one); i++) {
        struct hr_type both;
        if (ours[i].end - one.field != theirs[i].end - other.field ||
            !unite(ours[i].type, theirs[i].type, &both) ||
            (i > 0 && hr_has_named_members(one.schema, ours[i].parent) &&
             strcmp(ours[i].name, theirs[i].name) != 0)) {
            return false;
        }
    }
    return true;
}

bool hr_tree_is_nullable(struct hr_tree tree)
{
    const struct hr_field *fields = tree.schema->fields;
    uint32_t i = tree.field;
    while (i != HR_NO_FIELD && !fields[i].is_nullable) {
        i = fields[i].parent;
    }
    return i != HR_NO_FIELD;
}

static bool is_nullable_at(struct hr_tree tree, uint32_t index)
{
    return index == 0 ? hr_tree_is_nullable(tree) : hr_tree_root(tree)[index].is_nullable;
}

bool hr_tree_holds(struct hr_tree wide, struct hr_tree narrow)
{
    const struct hr_field *ours = hr_tree_root(wide);
    bool holds = hr_trees_agree(wide, narrow);
    for (uint32_t i = 0; holds && i < hr_tree_size(wide); i++) {
        struct hr_type both;
        unite(ours[i].type, hr_tree_root(narrow)[i].type, &both);
        holds = hr_is_same_type(both, ours[i].type) &&
                (ours[i].is_nullable || !is_nullable_at(narrow, i));
    }
    return holds;
}

/* A moment is the same in any zone, and an extension type may not suit the other's values. */
static void drop_disagreements(struct hr_field *ours, const struct hr_field *theirs)
{
    if (ours->zone != NULL && (theirs->zone == NULL || strcmp(ours->zone, theirs->zone) != 0)) {
        free(ours->zone);
        ours->zone = NULL;
    }
    struct hr_metadata *own = &ours->metadata;
    if (own->size > 0 && (own->size != theirs->metadata.size ||
                          memcmp(own->bytes, theirs->metadata.bytes, own->size) != 0)) {
        free(own->bytes);
        *own = (struct hr_metadata){0};
    }
}

bool hr_tree_widen(struct hr_schema *schema, struct hr_tree other)
{
    bool has_changed = false;
    for (uint32_t i = 0; i < schema->count; i++) {
        struct hr_field *ours = &schema->fields[i];
        const struct hr_field *theirs = hr_tree_root(other) + i;
        struct hr_type was = ours->type;
        unite(was, theirs->type, &ours->type);
        has_changed |= !hr_is_same_type(was, ours->type);
        ours->is_nullable |= is_nullable_at(other, i);
        if (theirs->type.kind != HR_COLUMN_NULL) {
            drop_disagreements(ours, theirs);
        }
    }
    return has_changed;
}
