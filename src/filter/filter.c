#include "filter/filter.h"

#include <math.h>

#include "base/arith.h"
#include "filter/literal.h"
#include "filter/predicate.h"

#define MAX_CUTS_SIZE HR_GIB

/* One predicate's cuts, as they are added in their order. */
struct cutter {
    struct hr_predicate *predicate;
    const struct hr_schema *schema;
    struct hr_text *keys;
    uint32_t *bounds;
};

static void add_cut(struct cutter *cutter, const uint8_t *key, size_t size)
{
    struct hr_predicate *predicate = cutter->predicate;
    bool is_above_all = !hr_is_own_key(predicate->type) && size > hr_key_size(predicate->type);
    if (is_above_all || cutter->keys->has_failed || cutter->keys->length > MAX_CUTS_SIZE) {
        return;
    }
    uint32_t *end = &cutter->bounds[predicate->cut_count];
    if (predicate->cut_count > 0) {
        const uint8_t *last = (const uint8_t *)cutter->keys->data + predicate->keys + end[-1];
        /* Two cuts at one key undo each other, which joins neighbours into one range. */
        if (hr_compare_keys(last, end[0] - end[-1], key, size) == 0) {
            cutter->keys->length -= size;
            predicate->cut_count--;
            return;
        }
    }
    hr_text_append(cutter->keys, key, size);
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a value gives at most two cuts. */
    end[1] = end[0] + (uint32_t)size;
    predicate->cut_count++;
}

static void cut_around(struct cutter *cutter, hr_comparison comparison,
                       const struct hr_place *place)
{
    bool is_upper_limit = comparison == HR_LESS || comparison == HR_LESS_OR_EQUAL;
    bool is_lower_limit = comparison == HR_GREATER || comparison == HR_GREATER_OR_EQUAL;
    cutter->predicate->is_inverted =
        comparison == HR_NOT_EQUAL || (is_upper_limit && !place->is_nan);
    if (place->is_nan) {
        return;
    }
    if (comparison != HR_LESS_OR_EQUAL && comparison != HR_GREATER) {
        add_cut(cutter, place->low, place->low_size);
    }
    if (comparison != HR_LESS && comparison != HR_GREATER_OR_EQUAL) {
        add_cut(cutter, place->high, place->high_size);
    }
    if (is_lower_limit && cutter->predicate->type.kind == HR_COLUMN_FLOAT) {
        struct hr_key nan = hr_nearest_key(cutter->predicate->type, NAN).low;
        add_cut(cutter, nan.bytes, nan.size);
    }
}

/* No comparison with a null holds. */
static int cut_comparison(struct cutter *cutter, const hr_condition *condition)
{
    const struct hr_predicate *predicate = cutter->predicate;
    if (condition->values->kind == HR_LITERAL_NULL || predicate->type.kind == HR_COLUMN_NULL) {
        return 0;
    }
    struct hr_place *place;
    int rc = hr_literal_place(condition->values, cutter->schema, predicate->field, false, &place);
    if (rc == 0) {
        cut_around(cutter, condition->comparison, place);
        free(place);
    }
    return rc;
}

static int compare_places(const void *one, const void *other)
{
    const struct hr_place *a = *(const struct hr_place *const *)one;
    const struct hr_place *b = *(const struct hr_place *const *)other;
    return hr_compare_keys(a->low, a->low_size, b->low, b->low_size);
}

/* Keeps its place, unless no value of the column equals it. */
static int add_member(const struct cutter *cutter, const hr_literal *member,
                      struct hr_array *places)
{
    struct hr_place *place;
    int rc = hr_literal_place(member, cutter->schema, cutter->predicate->field, true, &place);
    if (rc != 0) {
        return rc;
    }
    if (hr_compare_keys(place->low, place->low_size, place->high, place->high_size) == 0) {
        free(place);
        return 0;
    }
    return hr_array_keep(places, place);
}

/* In a set, a null equals a null and a NaN equals a NaN. */
static int cut_set(struct cutter *cutter, const hr_condition *condition)
{
    struct hr_predicate *predicate = cutter->predicate;
    struct hr_array places = {0};
    bool has_null = false;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < condition->value_count; i++) {
        if (condition->values[i].kind == HR_LITERAL_NULL) {
            has_null = true;
        } else if (predicate->type.kind != HR_COLUMN_NULL) {
            rc = add_member(cutter, &condition->values[i], &places);
        }
    }
    predicate->is_inverted = condition->comparison == HR_NOT_IN;
    predicate->takes_null = has_null != predicate->is_inverted;
    hr_array_sort(&places, 0, sizeof(void *), compare_places);
    const struct hr_place *const *sorted = (const struct hr_place *const *)places.items;
    for (size_t i = 0; rc == 0 && i < places.count; i++) {
        if (i == 0 || compare_places((const void *)&sorted[i - 1], (const void *)&sorted[i]) != 0) {
            add_cut(cutter, sorted[i]->low, sorted[i]->low_size);
            add_cut(cutter, sorted[i]->high, sorted[i]->high_size);
        }
    }
    hr_array_free_kept(&places);
    return rc;
}

static bool is_set(const hr_condition *condition)
{
    return condition->comparison == HR_IN || condition->comparison == HR_NOT_IN;
}

static int check_condition(const hr_condition *condition, const struct hr_schema *schema,
                           uint32_t field)
{
    const struct hr_field *fields = schema->fields;
    const char *name = fields[field].name;
    if ((unsigned)condition->comparison > HR_NOT_IN) {
        return hr_fail_argument("the filter on '%.128s' has an unknown comparison", name);
    }
    size_t given = condition->values != NULL ? condition->value_count : 0;
    size_t needed = is_set(condition) ? condition->value_count : 1;
    if (given != needed) {
        return hr_fail_argument("the filter on '%.128s' has %zu values, and needs %zu", name, given,
                                needed);
    }
    if (fields[field].type.kind >= HR_COLUMN_LIST) {
        return hr_fail_comparison(schema, field, "a value, since it is nested");
    }
    for (uint32_t at = fields[field].parent; at != HR_NO_FIELD; at = fields[at].parent) {
        if (fields[at].type.kind != HR_COLUMN_STRUCT) {
            return hr_fail_comparison(schema, field,
                                      "a value, since it lies within a list, a map or a union");
        }
    }
    return 0;
}

static int bind_condition(struct hr_text *cuts, const hr_condition *condition,
                          const struct hr_schema *schema, struct hr_predicate *predicate)
{
    int rc = check_condition(condition, schema, predicate->field);
    if (rc != 0) {
        return rc;
    }
    struct cutter cutter = {predicate, schema, cuts,
                            calloc(condition->value_count + 1, 2 * sizeof(uint32_t))};
    if (cutter.bounds == NULL) {
        return hr_fail_no_memory();
    }
    predicate->type = schema->fields[predicate->field].type;
    predicate->keys = cuts->length;
    rc = is_set(condition) ? cut_set(&cutter, condition) : cut_comparison(&cutter, condition);
    if (predicate->type.kind == HR_COLUMN_NULL) {
        predicate->is_inverted = predicate->takes_null;
    }
    hr_text_pad(cuts, 8, 0);
    predicate->bounds = cuts->length;
    hr_text_append(cuts, cutter.bounds, (predicate->cut_count + (size_t)1) * sizeof(uint32_t));
    hr_text_pad(cuts, 8, 0);
    free(cutter.bounds);
    if (rc == 0 && cuts->length > MAX_CUTS_SIZE) {
        return hr_fail_argument("the values in the filters take more than 1 GiB");
    }
    return rc != 0 ? rc : hr_text_check(cuts);
}

/* Within an alternative strings come last, so that the sieve can skip most of them. */
static int compare_alternatives(const void *one, const void *other)
{
    const struct hr_predicate *a = one;
    const struct hr_predicate *b = other;
    if (a->alternative != b->alternative) {
        return a->alternative < b->alternative ? -1 : 1;
    }
    return hr_is_own_key(a->type) - hr_is_own_key(b->type);
}

static int compare_fields(const void *one, const void *other)
{
    uint32_t a = (*(const struct hr_predicate *const *)one)->field;
    uint32_t b = (*(const struct hr_predicate *const *)other)->field;
    return (a > b) - (a < b);
}

static void put_in_order(struct hr_filter *filter)
{
    qsort(filter->predicates, filter->count, sizeof *filter->predicates, compare_alternatives);
    size_t given = filter->predicates[0].alternative;
    filter->alternative_count = 1;
    for (size_t i = 0; i < filter->count; i++) {
        struct hr_predicate *predicate = &filter->predicates[i];
        filter->alternative_count += predicate->alternative != given;
        given = predicate->alternative;
        predicate->alternative = filter->alternative_count - 1;
        filter->by_field[i] = predicate;
    }
    qsort((void *)filter->by_field, filter->count, sizeof(void *), compare_fields);
}

int hr_filter_new(const hr_condition *conditions, const uint32_t *fields, size_t count,
                  const struct hr_schema *schema, struct hr_filter **filter)
{
    struct hr_filter *made = calloc(1, sizeof *made);
    if (made == NULL) {
        return hr_fail_no_memory();
    }
    made->count = count;
    made->predicates = calloc(count + 1, sizeof *made->predicates);
    made->by_field = (const struct hr_predicate **)calloc(count + 1, sizeof(void *));
    int rc = made->predicates != NULL && made->by_field != NULL ? 0 : hr_fail_no_memory();
    for (size_t i = 0; rc == 0 && i < count; i++) {
        made->predicates[i].field = fields[i];
        made->predicates[i].alternative = conditions[i].alternative;
        rc = bind_condition(&made->cuts, &conditions[i], schema, &made->predicates[i]);
    }
    if (rc != 0) {
        hr_filter_free(made);
        return rc;
    }
    put_in_order(made);
    *filter = made;
    return 0;
}

void hr_filter_free(struct hr_filter *filter)
{
    if (filter != NULL) {
        free(filter->predicates);
        free((void *)filter->by_field);
        free(filter->cuts.data);
        free(filter);
    }
}
