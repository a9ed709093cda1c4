/* Parses tzdata's files (RFC 9636): a list of transitions, and a POSIX rule for later years. */
#include <string.h>

#include "formats/orc/metadata/time_zone.h"

#define HEADER_SIZE 44
#define TYPE_SIZE 6
#define HOUR 3600
#define DAY 86400
#define MEAN_YEAR (HR_ORC_CYCLE / 400)
#define LAST_YEAR 10000

/* The rule is followed from the year before the last transition until a whole cycle has passed. */
#define YEARS_BEFORE_CYCLE 4
#define RULE_YEARS (YEARS_BEFORE_CYCLE + 402)

/* The data of one version. */
struct block {
    size_t time_size;
    uint32_t time_count;
    uint32_t type_count;
    const uint8_t *times;
    const uint8_t *type_numbers;
    const uint8_t *types;
    const uint8_t *end;
};

struct table {
    int64_t *times;
    int32_t *offsets;
    uint32_t count;
};

/* When in a year the clocks change. */
struct change {
    char form; /* 'M' for a weekday in a month, 'J' for a day without February 29, or else 0 */
    int32_t month;
    int32_t week; /* 5 is the last */
    int32_t day;
    int32_t time;   /* on the clock before it */
    int32_t offset; /* after it */
};

static int64_t big_endian(const uint8_t *bytes, size_t size)
{
    uint64_t value = bytes[0] >= 0x80 ? UINT64_MAX : 0;
    for (size_t i = 0; i < size; i++) {
        value = (value << 8) | bytes[i];
    }
    return (int64_t)value;
}

static bool find_block(const uint8_t *at, const uint8_t *end, size_t time_size, struct block *block)
{
    enum {
        UTC_FLAGS,
        STANDARD_FLAGS,
        LEAPS,
        TIMES,
        TYPES,
        CHARACTERS,
        COUNT
    };
    if (end - at < HEADER_SIZE || memcmp(at, "TZif", 4) != 0) {
        return false;
    }
    uint64_t counts[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        counts[i] = (uint32_t)big_endian(at + HEADER_SIZE - (4 * (COUNT - i)), 4);
    }
    uint64_t size = HEADER_SIZE + (counts[TIMES] * (time_size + 1)) + (counts[TYPES] * TYPE_SIZE) +
                    counts[CHARACTERS] + (counts[LEAPS] * (time_size + 4)) +
                    counts[STANDARD_FLAGS] + counts[UTC_FLAGS];
    if (size > (uint64_t)(end - at) || counts[TYPES] == 0) {
        return false;
    }
    *block = (struct block){.time_size = time_size,
                            .time_count = counts[TIMES],
                            .type_count = counts[TYPES],
                            .times = at + HEADER_SIZE,
                            .end = at + size};
    block->type_numbers = block->times + (counts[TIMES] * time_size);
    block->types = block->type_numbers + counts[TIMES];
    return true;
}

/* A change at the very time of the last one replaces that, and an earlier one is left out. */
static void append(struct table *table, int64_t time, int32_t offset)
{
    if (time >= table->times[table->count - 1]) {
        table->count += time > table->times[table->count - 1];
        table->times[table->count - 1] = time;
        table->offsets[table->count - 1] = offset;
    }
}

/* Before all transitions, ORC's readers take the first standard time, and not local mean time. */
static bool add_transitions(const struct block *block, struct table *table)
{
    table->times[0] = INT64_MIN;
    table->offsets[0] = (int32_t)big_endian(block->types, 4);
    table->count = 1;
    bool has_standard = false;
    for (size_t i = 0; i < block->time_count; i++) {
        if (block->type_numbers[i] >= block->type_count) {
            return false;
        }
        const uint8_t *type = block->types + ((size_t)block->type_numbers[i] * TYPE_SIZE);
        int32_t offset = (int32_t)big_endian(type, 4);
        append(table, big_endian(block->times + (i * block->time_size), block->time_size), offset);
        if (!has_standard && type[4] == 0) {
            has_standard = true;
            table->offsets[0] = offset;
        }
    }
    return true;
}

static bool take(const char **at, char expected)
{
    bool is_there = **at == expected;
    *at += is_there;
    return is_there;
}

static bool take_number(const char **at, int32_t least, int32_t most, int32_t *number)
{
    const char *start = *at;
    for (*number = 0; **at >= '0' && **at <= '9' && *number <= most; ++*at) {
        *number = (*number * 10) + (**at - '0');
    }
    return *at > start && *number >= least && *number <= most;
}

/* Such as -3:30. */
static bool take_time(const char **at, int32_t *seconds)
{
    bool is_negative = !take(at, '+') && take(at, '-');
    int32_t parts[3] = {0};
    bool is_sound = take_number(at, 0, 167, &parts[0]);
    for (size_t i = 1; is_sound && i < 3 && take(at, ':'); i++) {
        is_sound = take_number(at, 0, 59, &parts[i]);
    }
    *seconds = ((parts[0] * HOUR) + (parts[1] * 60) + parts[2]) * (is_negative ? -1 : 1);
    return is_sound;
}

/* Such as PST or <+03>. */
static bool take_name(const char **at)
{
    bool is_quoted = take(at, '<');
    size_t length = strcspn(*at, is_quoted ? ">" : "0123456789+-,");
    *at += length;
    return length > 0 && (!is_quoted || take(at, '>'));
}

/* Such as ",M3.2.0/2". */
static bool take_change(const char **at, struct change *change)
{
    bool is_sound = take(at, ',');
    if (take(at, 'M')) {
        change->form = 'M';
        is_sound = is_sound && take_number(at, 1, 12, &change->month) && take(at, '.') &&
                   take_number(at, 1, 5, &change->week) && take(at, '.') &&
                   take_number(at, 0, 6, &change->day);
    } else {
        change->form = take(at, 'J') ? 'J' : 0;
        is_sound = is_sound && take_number(at, change->form == 'J', 365, &change->day);
    }
    change->time = 2 * HOUR;
    return is_sound && (!take(at, '/') || take_time(at, &change->time));
}

/* Since 1970. The year is positive, and the month from 1 to 13. */
static int64_t first_day(int64_t year, int32_t month)
{
    /* Years from March put the leap day last. */
    year -= month < 3;
    int64_t day_of_year = ((153 * (month < 3 ? month + 9 : month - 3)) + 2) / 5;
    return (365 * year) + (year / 4) - (year / 100) + (year / 400) + day_of_year - 719468;
}

static int64_t day_of(const struct change *change, int64_t year)
{
    if (change->form == 'J') {
        return change->day < 60 ? first_day(year, 1) + change->day - 1
                                : first_day(year, 3) + change->day - 60;
    }
    if (change->form != 'M') {
        return first_day(year, 1) + change->day;
    }
    int64_t first = first_day(year, change->month);
    int64_t weekday = ((first % 7) + 11) % 7; /* 1970 began on a Thursday */
    int64_t day = first + ((change->day - weekday + 7) % 7) + (7 * (change->week - 1));
    return day < first_day(year, change->month + 1) ? day : day - 7;
}

/* Returns the start of the cycle. */
static int64_t follow_rule(const struct change changes[2], int64_t first_year, struct table *table)
{
    for (int64_t year = first_year; year < first_year + RULE_YEARS; year++) {
        int64_t times[2];
        for (size_t i = 0; i < 2; i++) {
            times[i] = (day_of(&changes[i], year) * DAY) + changes[i].time - changes[1 - i].offset;
        }
        size_t first = times[1] < times[0];
        append(table, times[first], changes[first].offset);
        append(table, times[1 - first], changes[1 - first].offset);
    }
    return first_day(first_year + YEARS_BEFORE_CYCLE, 1) * DAY;
}

/* Such as PST8PDT,M3.2.0,M11.1.0. Its offsets count westward. */
static bool add_rule(const char *at, struct table *table, int64_t *cycle_start)
{
    int32_t standard = 0;
    if (*at == '\0') {
        return true;
    }
    if (!take_name(&at) || !take_time(&at, &standard)) {
        return false;
    }
    if (*at == '\0') {
        return true; /* the last transition has led to this offset */
    }
    int32_t summer = standard - HOUR;
    bool is_sound = take_name(&at) && (*at == ',' || take_time(&at, &summer));
    struct change changes[2] = {{.offset = -summer}, {.offset = -standard}};
    int64_t last = table->times[table->count - 1];
    int64_t first_year = 1969 + (last > 0 ? last / MEAN_YEAR : 0);
    if (!is_sound || !take_change(&at, &changes[0]) || !take_change(&at, &changes[1]) ||
        *at != '\0' || first_year > LAST_YEAR) {
        return false;
    }
    *cycle_start = follow_rule(changes, first_year, table);
    return true;
}

/* It lies between two line feeds. */
static bool copy_rule(const uint8_t *at, size_t size, char *rule, size_t capacity)
{
    if (size < 2 || size - 2 >= capacity || at[0] != '\n' || at[size - 1] != '\n') {
        return false;
    }
    memcpy(rule, at + 1, size - 2);
    rule[size - 2] = '\0';
    return true;
}

int hr_tzif_parse(const uint8_t *bytes, size_t size, struct hr_orc_time_zone *zone)
{
    struct block block;
    char rule[128] = "";
    bool is_sound = size > 0 && find_block(bytes, bytes + size, 4, &block);
    if (is_sound && bytes[4] != 0) {
        const uint8_t *end = bytes + size;
        is_sound = find_block(block.end, end, 8, &block) &&
                   copy_rule(block.end, end - block.end, rule, sizeof rule);
    }
    if (is_sound) {
        size_t capacity = 1 + (size_t)block.time_count + (2 * RULE_YEARS);
        struct table table = {.times = calloc(capacity, sizeof *table.times),
                              .offsets = calloc(capacity, sizeof *table.offsets)};
        *zone = (struct hr_orc_time_zone){table.times, table.offsets, .cycle_start = INT64_MAX};
        if (table.times == NULL || table.offsets == NULL) {
            return hr_fail_no_memory();
        }
        is_sound = add_transitions(&block, &table) && add_rule(rule, &table, &zone->cycle_start);
        zone->count = table.count;
    }
    return is_sound ? 0 : hr_fail_format("its file from tzdata is not in the TZif format");
}
