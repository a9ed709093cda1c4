/* The least and greatest values in statistics, as far as each writer has got them right. */
#include <math.h>

#include "formats/orc/metadata/statistics.h"
#include "formats/orc/metadata/stripe.h"
#include "parse/number.h"

/* The versions of the Java writer that mended its bounds. Other writers count from 6. */
enum {
    SOUND_MAXIMA = 1,
    SOUND_TIMESTAMPS = 6,
    SOUND_SHORT_DECIMALS = 7
};

enum {
    MINIMUM = 1,
    MAXIMUM = 2,
    SUM = 3
};
enum {
    STRING_LOWER_BOUND = 4,
    STRING_UPPER_BOUND = 5
};
enum {
    TIMESTAMP_UTC_MINIMUM = 3,
    TIMESTAMP_UTC_MAXIMUM = 4
};
enum {
    BOOLEAN_COUNTS = 1
};

#define MAX_DECIMAL_SIZE 48
#define MILLISECONDS_A_DAY 86400000

static void set_integers(struct hr_zone *zone, __int128 min, __int128 max)
{
    zone->has_min = zone->has_max = min <= max;
    zone->min.integer = min;
    zone->max.integer = max;
}

static void bound_booleans(const struct hr_proto_record *statistics, struct hr_zone *zone)
{
    struct hr_proto_numbers counts = {.message = statistics->bytes[HR_STATISTIC_BOOLEANS],
                                      .number = BOOLEAN_COUNTS};
    uint64_t count = statistics->values[HR_STATISTIC_COUNT];
    uint64_t trues = 0;
    if (hr_proto_next_number(&counts, &trues) && trues <= count) {
        set_integers(zone, trues == count, trues > 0);
    }
}

/* Writers count in 64 bits, so a bound that the column cannot hold was cut when it was stored. */
static void bound_integers(const struct hr_proto_record *bounds, struct hr_zone *zone)
{
    __int128 limit = (__int128)1 << ((8 * zone->type.width) - 1);
    int64_t min = (int64_t)hr_unzigzag(bounds->values[MINIMUM]);
    int64_t max = (int64_t)hr_unzigzag(bounds->values[MAXIMUM]);
    if (bounds->has_value[MINIMUM] && bounds->has_value[MAXIMUM] && min >= -limit && max < limit) {
        set_integers(zone, min, max);
    }
}

static double real_of(const struct hr_proto_record *bounds, unsigned number)
{
    double value = NAN;
    if (bounds->has_value[number]) {
        memcpy(&value, &bounds->values[number], sizeof value);
    }
    return value;
}

/*
 * A stride that starts with NaN adds nothing to its stripe's bounds, and only the sum shows that.
 * Presto and Trino write no sum, but no bounds either once they have met NaN.
 */
static void bound_floats(const struct hr_proto_record *bounds, bool needs_sum, struct hr_zone *zone)
{
    double min = real_of(bounds, MINIMUM);
    double max = real_of(bounds, MAXIMUM);
    if (min <= max && !(needs_sum && isnan(real_of(bounds, SUM)))) {
        bool is_single = zone->type.width == sizeof(float);
        zone->has_min = zone->has_max = true;
        zone->has_no_nan = needs_sum;
        zone->min.real = min == 0 ? -0.0 : (is_single ? (float)min : min);
        zone->max.real = max == 0 ? 0.0 : (is_single ? (float)max : max);
    }
}

/* The C++ writer compares only up to a zero, and the Java one turns invalid bytes into U+FFFD. */
static size_t sound_prefix(struct hr_proto text)
{
    size_t size = strnlen((const char *)text.at, text.size);
    const uint8_t *replaced = memmem(text.at, size, "\xEF\xBF\xBD", 3);
    return replaced != NULL ? (size_t)(replaced - text.at) : size;
}

static void bound_strings(const struct hr_proto_record *bounds, struct hr_zone *zone)
{
    const struct hr_proto *bytes = bounds->bytes;
    struct hr_proto min = bytes[bytes[MINIMUM].at != NULL ? MINIMUM : STRING_LOWER_BOUND];
    struct hr_proto max = bytes[bytes[MAXIMUM].at != NULL ? MAXIMUM : STRING_UPPER_BOUND];
    zone->has_min = min.at != NULL;
    zone->has_max = max.at != NULL && sound_prefix(max) == max.size;
    zone->min = (struct hr_scalar){.bytes = min.at, .size = zone->has_min ? sound_prefix(min) : 0};
    zone->max = (struct hr_scalar){.bytes = max.at, .size = max.size};
}

static bool parse_decimal(struct hr_proto text, struct hr_type type, __int128 *value)
{
    uint8_t copy[MAX_DECIMAL_SIZE + HR_CURSOR_SLACK] = {0};
    if (text.size == 0 || text.size > MAX_DECIMAL_SIZE) {
        return false;
    }
    memcpy(copy, text.at, text.size);
    struct hr_number number;
    return hr_scan_number((struct hr_cursor){copy, copy + text.size},
                          (struct hr_notation){.decimal = '.'}, &number) &&
           hr_number_to_decimal(&number, type, (hr_uint128 *)value);
}

static void bound_decimals(const struct hr_proto_record *bounds, struct hr_zone *zone)
{
    __int128 min = 0;
    __int128 max = 0;
    if (parse_decimal(bounds->bytes[MINIMUM], zone->type, &min) &&
        parse_decimal(bounds->bytes[MAXIMUM], zone->type, &max)) {
        set_integers(zone, min, max);
    }
}

/* The bounds are whole milliseconds, on the writer's clock. */
static void bound_timestamps(const struct hr_proto_record *bounds, bool is_utc,
                             struct hr_zone *zone)
{
    __int128 min = (int64_t)hr_unzigzag(bounds->values[TIMESTAMP_UTC_MINIMUM]);
    __int128 max = (int64_t)hr_unzigzag(bounds->values[TIMESTAMP_UTC_MAXIMUM]);
    if (!bounds->has_value[TIMESTAMP_UTC_MINIMUM] || !bounds->has_value[TIMESTAMP_UTC_MAXIMUM] ||
        min > max) {
        return;
    }
    /*
     * The writer's rules for its zone may differ from this machine's. Before 1970, writers differ
     * in which second a fraction belongs to.
     */
    int margin = is_utc ? (min < 1000 ? 2000 : 0) : MILLISECONDS_A_DAY;
    min -= margin;
    max += margin + 1;
    for (unsigned scale = 3; scale < zone->type.scale; scale++) {
        min *= 10;
        max *= 10;
    }
    if (zone->type.scale == 0) {
        min = (min / 1000) - (min < 0);
        max = (max / 1000) + (max > 0);
    }
    set_integers(zone, min, max);
}

/* Which of the statistics' fields has sound bounds for a column, or 0. */
static unsigned choose_field(const struct hr_orc_footer *footer, unsigned kind, struct hr_type type)
{
    bool is_java = footer->writer == HR_ORC_JAVA;
    bool is_known = is_java || footer->writer == HR_ORC_CPP || footer->writer == HR_ORC_PRESTO ||
                    footer->writer == HR_ORC_TRINO;
    if (footer->writer_version < SOUND_MAXIMA) {
        return 0;
    }
    if (type.kind == HR_COLUMN_INT || type.kind == HR_COLUMN_DATE) {
        return type.kind == HR_COLUMN_INT ? HR_STATISTIC_INTEGERS : HR_STATISTIC_DATES;
    }
    switch (is_known ? kind : HR_ORC_KIND_COUNT) {
    case HR_ORC_BOOLEAN:
        return HR_STATISTIC_BOOLEANS;
    case HR_ORC_FLOAT:
    case HR_ORC_DOUBLE:
        return HR_STATISTIC_FLOATS;
    case HR_ORC_STRING:
    case HR_ORC_VARCHAR:
        return HR_STATISTIC_STRINGS;
    case HR_ORC_DECIMAL:
        return is_java && footer->writer_version < SOUND_SHORT_DECIMALS &&
                       type.precision <= HR_ORC_SHORT_PRECISION
                   ? 0
                   : HR_STATISTIC_DECIMALS;
    case HR_ORC_TIMESTAMP:
    case HR_ORC_INSTANT:
        return footer->writer_version >= SOUND_TIMESTAMPS ? HR_STATISTIC_TIMESTAMPS : 0;
    default:
        return 0;
    }
}

void hr_orc_find_bounds(const struct hr_orc_footer *footer, uint32_t column,
                        const struct hr_proto_record *statistics, struct hr_zone *zone)
{
    unsigned field = choose_field(footer, footer->columns[column].kind, zone->type);
    struct hr_proto_record bounds;
    if (field == 0 || !hr_proto_parse(statistics->bytes[field], &bounds)) {
        return;
    }
    if (field == HR_STATISTIC_BOOLEANS) {
        bound_booleans(statistics, zone);
    } else if (field == HR_STATISTIC_FLOATS) {
        bound_floats(&bounds, footer->writer == HR_ORC_JAVA || footer->writer == HR_ORC_CPP, zone);
    } else if (field == HR_STATISTIC_STRINGS) {
        bound_strings(&bounds, zone);
    } else if (field == HR_STATISTIC_DECIMALS) {
        bound_decimals(&bounds, zone);
    } else if (field == HR_STATISTIC_TIMESTAMPS) {
        const char *name = footer->stripes[footer->sample].directory->time_zone;
        bound_timestamps(&bounds, hr_time_zone_is_utc(name), zone);
    } else {
        bound_integers(&bounds, zone);
    }
}
