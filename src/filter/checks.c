#include "filter/checks.h"

#include "base/arith.h"
#include "filter/tasks.h"

static struct hr_check check_of_values(struct hr_type type, struct hr_field_data data)
{
    struct hr_check check = {.form = HR_CHECK_INTEGERS,
                             .values = (uintptr_t)data.values,
                             .values_size = data.length * type.width,
                             .width = type.width,
                             .is_signed = hr_is_signed_key(type)};
    if (type.kind == HR_COLUMN_BOOL) {
        check.form = HR_CHECK_BITS;
        check.values_size = hr_divide_up(data.length, 8);
    } else if (type.kind == HR_COLUMN_FLOAT) {
        check.form = HR_CHECK_FLOATS;
    } else if (hr_is_own_key(type)) {
        check.form = HR_CHECK_BYTES;
    }
    if (hr_kind_has_text(type.kind)) {
        check.offsets = (uintptr_t)data.values;
        check.values = (uintptr_t)data.text;
        check.values_size = data.text_size;
    }
    return check;
}

/* A member of a null struct is null, even where its own bitmap does not say so. */
static int add_validities(const struct hr_predicate *predicate, const struct hr_builder *builder,
                          struct hr_array *checks)
{
    const struct hr_field *fields = hr_builder_schema(builder)->fields;
    int rc = 0;
    for (uint32_t at = predicate->field; rc == 0 && at != HR_NO_FIELD; at = fields[at].parent) {
        struct hr_field_data data = hr_builder_data(builder, at);
        if (data.null_count > 0 && data.validity != NULL) {
            struct hr_check check = {.form = HR_CHECK_VALIDITY,
                                     .values = (uintptr_t)data.validity,
                                     .values_size = hr_divide_up(data.length, 8),
                                     .takes_null = predicate->takes_null};
            rc = hr_array_append(checks, &check, sizeof check);
        }
    }
    return rc;
}

int hr_list_checks(const struct hr_filter *filter, const struct hr_builder *builder, uint64_t cuts,
                   struct hr_array *checks)
{
    const struct hr_field *fields = hr_builder_schema(builder)->fields;
    for (size_t i = 0; i < filter->count; i++) {
        const struct hr_predicate *predicate = &filter->predicates[i];
        struct hr_check check = check_of_values(fields[predicate->field].type,
                                                hr_builder_data(builder, predicate->field));
        check.form = predicate->cut_count > 0 ? check.form : HR_CHECK_CONSTANT;
        check.keys = cuts + predicate->keys;
        check.bounds = cuts + predicate->bounds;
        check.cut_count = predicate->cut_count;
        check.keys_size = hr_cut_bounds(filter, predicate)[predicate->cut_count];
        check.is_inverted = predicate->is_inverted;
        check.starts_alternative = i > 0 && predicate->alternative != predicate[-1].alternative;
        int rc = hr_array_append(checks, &check, sizeof check);
        rc = rc != 0 ? rc : add_validities(predicate, builder, checks);
        if (rc != 0) {
            return rc;
        }
        ((struct hr_check *)checks->items)[checks->count - 1].ends_condition = true;
    }
    return 0;
}
