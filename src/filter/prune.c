/* Judges rows by the statistics of their zones. In any doubt they may match. */
#include "base/arith.h"
#include "filter/predicate.h"

/* How many rows match. A conjunction has the lesser of two verdicts, and a disjunction the greater.
 */
enum verdict {
    NONE,
    SOME,
    ALL,
};

/* An array of these covers a group. Neighbours differ in their verdicts. */
struct stretch {
    uint64_t end;
    enum verdict verdict;
};

/* The cuts below a key, and with `counts_equal` also one at it. */
static uint32_t rank(const struct hr_filter *filter, const struct hr_predicate *predicate,
                     const uint8_t *key, size_t size, bool counts_equal)
{
    const uint8_t *keys = (const uint8_t *)filter->cuts.data + predicate->keys;
    const uint32_t *bounds = hr_cut_bounds(filter, predicate);
    uint32_t first = 0;
    for (uint32_t end = predicate->cut_count; first < end;) {
        uint32_t cut = first + ((end - first) / 2);
        int order = hr_compare_keys(keys + bounds[cut], bounds[cut + 1] - bounds[cut], key, size);
        if (order < 0 || (order == 0 && counts_equal)) {
            first = cut + 1;
        } else {
            end = cut;
        }
    }
    return first;
}

static bool is_exact_number(struct hr_type type)
{
    return hr_is_number_kind(type.kind) && type.kind != HR_COLUMN_FLOAT;
}

static bool can_use_bounds(struct hr_type zone, struct hr_type column)
{
    bool is_alike = zone.kind == column.kind || (hr_is_own_key(zone) && hr_is_own_key(column)) ||
                    (is_exact_number(zone) && is_exact_number(column));
    return is_alike && zone.scale <= column.scale;
}

/* The rank of the least value that the zone may have, or of the greatest. */
static uint32_t rank_bound(const struct hr_filter *filter, const struct hr_predicate *predicate,
                           const struct hr_zone *zone, bool is_max)
{
    struct hr_type type = predicate->type;
    const struct hr_scalar *bound = is_max ? &zone->max : &zone->min;
    if (!(is_max ? zone->has_max : zone->has_min) || !can_use_bounds(zone->type, type)) {
        return is_max ? predicate->cut_count : 0;
    }
    if (hr_is_own_key(type)) {
        return rank(filter, predicate, bound->bytes, bound->size, true);
    }
    struct hr_key_range keys =
        type.kind == HR_COLUMN_FLOAT
            ? hr_keys_of_real(type, bound->real)
            : hr_keys_of_integer(type, bound->integer, type.scale - zone->type.scale);
    const struct hr_key *key = is_max ? &keys.high : &keys.low;
    return rank(filter, predicate, key->bytes, key->size, !is_max);
}

static enum verdict verdict_at(const struct hr_predicate *predicate, uint32_t cuts)
{
    return (cuts % 2 != 0) != predicate->is_inverted ? ALL : NONE;
}

static enum verdict judge_zone(const struct hr_filter *filter, const struct hr_predicate *predicate,
                               const struct hr_zone *zone)
{
    enum verdict of_nulls = predicate->takes_null ? ALL : NONE;
    if (zone->has_only_nulls || predicate->type.kind == HR_COLUMN_NULL) {
        return of_nulls;
    }
    uint32_t least = rank_bound(filter, predicate, zone, false);
    enum verdict verdict = verdict_at(predicate, least);
    bool may_have_nan = predicate->type.kind == HR_COLUMN_FLOAT && !zone->has_no_nan;
    bool is_mixed = least != rank_bound(filter, predicate, zone, true) ||
                    (!zone->has_no_nulls && of_nulls != verdict) ||
                    (may_have_nan && verdict_at(predicate, predicate->cut_count) != verdict);
    return is_mixed ? SOME : verdict;
}

static int extend(struct hr_array *stretches, uint64_t end, enum verdict verdict)
{
    struct stretch *all = stretches->items;
    bool continues = stretches->count > 0 && all[stretches->count - 1].verdict == verdict;
    struct stretch *last =
        continues ? &all[stretches->count - 1] : hr_array_add(stretches, sizeof *last);
    if (last == NULL) {
        return hr_fail_no_memory();
    }
    *last = (struct stretch){end, verdict};
    return 0;
}

/* Replaces `*into` by the lesser or the greater verdict on each row. */
static int combine(struct hr_array *into, const struct hr_array *other, bool takes_greater)
{
    const struct stretch *a = into->items;
    const struct stretch *b = other->items;
    struct hr_array result = {0};
    int rc = 0;
    for (size_t i = 0, k = 0; rc == 0 && i < into->count && k < other->count;) {
        uint64_t end = hr_min(a[i].end, b[k].end);
        bool takes_first = (a[i].verdict > b[k].verdict) == takes_greater;
        rc = extend(&result, end, takes_first ? a[i].verdict : b[k].verdict);
        i += a[i].end == end;
        k += b[k].end == end;
    }
    free(into->items);
    *into = result;
    return rc;
}

static bool zones_cover(const struct hr_array *zones, uint64_t rows)
{
    const struct hr_zone *all = zones->items;
    bool is_sound = zones->count > 0 && all[0].first_row == 0;
    for (size_t i = 1; is_sound && i < zones->count; i++) {
        is_sound = all[i].first_row >= all[i - 1].first_row && all[i].first_row <= rows;
    }
    return is_sound;
}

/* Narrows an alternative by one of its predicates. */
static int apply(const struct hr_filter *filter, const struct hr_predicate *predicate,
                 const struct hr_array *zones, uint64_t rows, struct hr_array *alternative)
{
    static const struct hr_zone unknown;
    bool is_known = zones_cover(zones, rows);
    const struct hr_zone *all = is_known ? zones->items : &unknown;
    size_t count = is_known ? zones->count : 1;
    struct hr_array stretches = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        uint64_t end = i + 1 < count ? all[i + 1].first_row : rows;
        if (end > all[i].first_row) {
            rc = extend(&stretches, end, judge_zone(filter, predicate, &all[i]));
        }
    }
    rc = rc != 0 ? rc : combine(alternative, &stretches, false);
    free(stretches.items);
    return rc;
}

static bool is_ruled_out(const struct hr_array *stretches)
{
    return stretches->count == 1 && ((const struct stretch *)stretches->items)->verdict == NONE;
}

/* A field's zones may take a read, so it asks at most once, and only while they can matter. */
static int judge_alternatives(const struct hr_filter *filter, uint64_t rows,
                              struct hr_zone_source source, struct hr_array *alternatives)
{
    struct hr_array zones = {0};
    uint32_t field = HR_NO_FIELD;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < filter->alternative_count; i++) {
        rc = extend(&alternatives[i], rows, ALL);
    }
    for (size_t i = 0; rc == 0 && i < filter->count; i++) {
        const struct hr_predicate *predicate = filter->by_field[i];
        struct hr_array *alternative = &alternatives[predicate->alternative];
        if (is_ruled_out(alternative)) {
            continue;
        }
        if (predicate->field != field) {
            field = predicate->field;
            zones.count = 0;
            rc = source.zones(source.argument, field, &zones);
        }
        rc = rc != 0 ? rc : apply(filter, predicate, &zones, rows, alternative);
    }
    free(zones.items);
    return rc;
}

static int list_ranges(const struct hr_array *stretches, struct hr_array *ranges, bool *is_exact)
{
    const struct stretch *all = stretches->items;
    struct hr_row_range *range = NULL;
    for (size_t i = 0; i < stretches->count; i++) {
        if (all[i].verdict == NONE) {
            range = NULL;
            continue;
        }
        if (range == NULL) {
            range = hr_array_add(ranges, sizeof *range);
            if (range == NULL) {
                return hr_fail_no_memory();
            }
            range->first = i > 0 ? all[i - 1].end : 0;
        }
        range->count = all[i].end - range->first;
        *is_exact &= all[i].verdict == ALL;
    }
    return 0;
}

int hr_filter_prune(const struct hr_filter *filter, uint64_t rows, struct hr_zone_source source,
                    struct hr_array *ranges, bool *is_exact)
{
    *is_exact = true;
    if (rows == 0) {
        return 0;
    }
    struct hr_array *alternatives = calloc(filter->alternative_count, sizeof *alternatives);
    if (alternatives == NULL) {
        return hr_fail_no_memory();
    }
    int rc = judge_alternatives(filter, rows, source, alternatives);
    for (size_t i = 1; rc == 0 && i < filter->alternative_count; i++) {
        rc = combine(&alternatives[0], &alternatives[i], true);
    }
    rc = rc != 0 ? rc : list_ranges(&alternatives[0], ranges, is_exact);
    for (size_t i = 0; i < filter->alternative_count; i++) {
        free(alternatives[i].items);
    }
    free(alternatives);
    return rc;
}
