/* Dates and times, in the Gregorian calendar. A year has four digits, so none is ever guessed. */
#ifndef HR_PARSE_CALENDAR_H
#define HR_PARSE_CALENDAR_H

#include "cursor.h"

#define HR_SECONDS_A_DAY 86400
#define HR_FRACTION_DIGITS 9

enum hr_date_order {
    HR_ORDER_UNKNOWN,
    HR_DAY_FIRST,
    HR_MONTH_FIRST
};

/* The parsers return a part as -1 if it is not there, which no later check lets through. */
struct hr_date {
    int32_t year;
    int32_t month;
    int32_t day;
};

HR_INLINE int32_t hr_take_part(struct hr_cursor *text, int least_digits, int most_digits)
{
    int32_t value = 0;
    int count = 0;
    for (; count < most_digits && hr_is_digit(hr_peek(*text)); count++) {
        value = (value * 10) + (*text->at++ - '0');
    }
    return count >= least_digits ? value : -1;
}

/* An English name, whole or cut short after three letters or more. */
HR_INLINE int32_t hr_take_month_name(struct hr_cursor *text)
{
    const char *name = "january february march april may june july august september october "
                       "november december ";
    int32_t length = 0;
    while (text->at + length < text->end && (uint8_t)((text->at[length] | 0x20) - 'a') < 26) {
        length++;
    }
    for (int32_t month = 1; month <= 12 && length >= 3; month++) {
        int32_t same = 0;
        while (same < length && (text->at[same] | 0x20) == name[same]) {
            same++;
        }
        if (same == length) {
            text->at += length;
            return month;
        }
        while (*name++ != ' ') {
        }
    }
    return -1;
}

HR_INLINE bool hr_is_date_separator(uint8_t byte)
{
    return byte == '-' || byte == '/' || byte == '.';
}

/* Jan 31, 2024 */
HR_INLINE struct hr_date hr_take_date_from_month(struct hr_cursor *text)
{
    struct hr_date date = {-1, hr_take_month_name(text), -1};
    hr_take(text, '.');
    date.day = hr_take(text, ' ') ? hr_take_part(text, 1, 2) : -1;
    hr_take(text, ',');
    date.year = hr_take(text, ' ') ? hr_take_part(text, 4, 4) : -1;
    return date;
}

/* 2024/1/31, 31.01.2024, 1/31/2024, 31 Jan 2024, 31-Jan-2024 or Jan 31, 2024 */
HR_OUTLINE struct hr_date hr_take_other_date(struct hr_cursor *text, uint8_t order)
{
    const uint8_t *start = text->at;
    if (!hr_is_digit(hr_peek(*text))) {
        return hr_take_date_from_month(text);
    }
    struct hr_date none = {-1, -1, -1};
    int32_t first = hr_take_part(text, 1, 4);
    int32_t first_digits = (int32_t)(text->at - start);
    uint8_t separator = hr_peek(*text);
    if (first_digits == 3 || !(hr_is_date_separator(separator) || separator == ' ')) {
        return none;
    }
    text->at++;
    bool is_named = !hr_is_digit(hr_peek(*text));
    int32_t second = is_named ? hr_take_month_name(text) : hr_take_part(text, 1, 2);
    if (!hr_take(text, separator) || (separator == ' ' && !is_named)) {
        return none;
    }
    if (first_digits == 4) {
        struct hr_date date = {first, second, hr_take_part(text, 1, 2)};
        return date;
    }
    if (is_named || first == second) {
        order = HR_DAY_FIRST;
    }
    struct hr_date date = {hr_take_part(text, 4, 4), order == HR_DAY_FIRST ? second : first,
                           order == HR_DAY_FIRST ? first : second};
    return order == HR_ORDER_UNKNOWN ? none : date;
}

/* 2024-01-31 */
HR_INLINE bool hr_take_iso_date(struct hr_cursor *text, struct hr_date *date)
{
    const uint8_t *at = text->at;
    if (text->end - at < 10 || at[4] != '-' || at[7] != '-') {
        return false;
    }
    /* Eight digits side by side, each checked and then joined to its neighbour at once. */
    uint64_t head = hr_load_word(at);
    uint64_t digits = (head & 0xFFFFFFFFU) | ((head >> 8) & 0xFFFF00000000U) |
                      (uint64_t)at[8] << 48 | (uint64_t)at[9] << 56;
    digits ^= HR_EACH_BYTE('0');
    if (hr_above_nine(digits) != 0) {
        return false;
    }
    uint64_t pairs = (digits * 10) + (digits >> 8);
    date->year = ((uint8_t)pairs * 100) + (uint8_t)(pairs >> 16);
    date->month = (uint8_t)(pairs >> 32);
    date->day = (uint8_t)(pairs >> 48);
    text->at += 10;
    return true;
}

HR_INLINE bool hr_date_to_days(struct hr_date date, int32_t *days)
{
    if (date.year < 0 || date.month < 1 || date.month > 12 || date.day < 1) {
        return false;
    }
    /* Two bits a month, from the third: its days beyond 28. */
    if (date.day > 28 + ((0x3BBEECC >> (2 * date.month)) & 3)) {
        bool is_leap = date.year % 4 == 0 && (date.year % 100 != 0 || date.year % 400 == 0);
        if (!is_leap || date.month != 2 || date.day != 29) {
            return false;
        }
    }
    /* Years from March put the leap day last, and 400 more keep them positive. */
    uint32_t year = (uint32_t)date.year + 400 - (date.month < 3);
    uint32_t month = (uint32_t)(date.month < 3 ? date.month + 9 : date.month - 3);
    uint32_t count = (365 * year) + (year / 4) - (year / 100) + (year / 400) +
                     (((153 * month) + 2) / 5) + (uint32_t)date.day;
    *days = (int32_t)count - 865566; /* the count for 1970-01-01 */
    return true;
}

HR_INLINE bool hr_take_date(struct hr_cursor *text, uint8_t order, int32_t *days)
{
    struct hr_date date;
    if (!hr_take_iso_date(text, &date)) {
        struct hr_cursor rest = *text; /* so that `text` can stay in registers */
        date = hr_take_other_date(&rest, order);
        *text = rest;
    }
    return hr_date_to_days(date, days);
}

/* In units of 10^-scale, or -1 if those would lose a digit. */
HR_INLINE int64_t hr_take_fraction(struct hr_cursor *text, int32_t scale)
{
    int64_t fraction = hr_is_digit(hr_peek(*text)) ? 0 : -1;
    for (int32_t place = 0; fraction >= 0 && place < scale; place++) {
        fraction = (fraction * 10) + (hr_is_digit(hr_peek(*text)) ? *text->at++ - '0' : 0);
    }
    while (hr_take(text, '0')) {
    }
    return hr_is_digit(hr_peek(*text)) ? -1 : fraction;
}

/* The hour from 0 to 23, after any AM or PM. */
HR_INLINE int32_t hr_take_half_of_day(struct hr_cursor *text, int32_t hour)
{
    hr_take(text, ' ');
    bool is_afternoon = hr_take_word(text, "pm");
    if (!is_afternoon && !hr_take_word(text, "am")) {
        return hour;
    }
    hr_take(text, ' ');
    return hour >= 1 && hour <= 12 ? (hour % 12) + (is_afternoon ? 12 : 0) : -1;
}

/* 17:06, 5:06:07 PM or 17:06:07.089 */
HR_INLINE bool hr_take_time(struct hr_cursor *text, int32_t scale, int32_t *seconds,
                            int64_t *fraction)
{
    int32_t hour;
    int32_t minute;
    int32_t second = 0;
    bool has_second = true;
    /* In 17:06:07, the colons become zeros and the digits their values. */
    uint64_t digits = hr_load_word(text->at) ^ 0x30303A30303A3030U;
    if (text->end - text->at >= 8 && (hr_above_nine(digits) | (digits & 0xFF0000FF0000U)) == 0) {
        uint64_t pairs = (digits * 10) + (digits >> 8);
        hour = (uint8_t)pairs;
        minute = (uint8_t)(pairs >> 24);
        second = (uint8_t)(pairs >> 48);
        text->at += 8;
    } else {
        hour = hr_take_part(text, 1, 2);
        minute = hr_take(text, ':') ? hr_take_part(text, 2, 2) : -1;
        has_second = hr_take(text, ':');
        second = has_second ? hr_take_part(text, 2, 2) : 0;
    }
    if (text->at < text->end) {
        if (has_second && (hr_take(text, '.') || hr_take(text, ','))) {
            *fraction = hr_take_fraction(text, scale);
        }
        hour = hr_take_half_of_day(text, hour);
    }
    *seconds = (hour * 3600) + (minute * 60) + second;
    return (uint32_t)hour < 24 && (uint32_t)minute < 60 && (uint32_t)second < 60 && *fraction >= 0;
}

/* Z, UTC, +01, +0100 or +01:00, which it takes off `*seconds`. */
HR_INLINE bool hr_take_zone(struct hr_cursor *text, int32_t *seconds)
{
    if (hr_take_word(text, "z") || hr_take_word(text, "utc")) {
        return true;
    }
    bool is_behind = hr_take(text, '-');
    int32_t hours = is_behind || hr_take(text, '+') ? hr_take_part(text, 2, 2) : -1;
    int32_t minutes = hr_take(text, ':') || text->at < text->end ? hr_take_part(text, 2, 2) : 0;
    *seconds += (is_behind ? 60 : -60) * ((hours * 60) + minutes);
    return (uint32_t)hours < 24 && (uint32_t)minutes < 60;
}

/* What follows a date; nothing is its midnight. A zone must be there with `has_zone`, and only
 * then. */
HR_INLINE bool hr_parse_time_of(int32_t days, struct hr_cursor text, int32_t scale, bool has_zone,
                                uint64_t *value)
{
    int32_t seconds = 0;
    int64_t fraction = 0;
    if (has_zone || text.at < text.end) {
        hr_take(&text, ',');
        if (!(hr_take(&text, ' ') || hr_take_word(&text, "t")) ||
            !hr_take_time(&text, scale, &seconds, &fraction) ||
            (has_zone && !hr_take_zone(&text, &seconds)) || text.at < text.end) {
            return false;
        }
    }
    static const int32_t ticks_a_second[4] = {1, 1000, 1000000, 1000000000};
    int64_t per_second = ticks_a_second[(uint32_t)scale / 3];
    __int128 ticks =
        ((__int128)(((int64_t)days * HR_SECONDS_A_DAY) + seconds) * per_second) + fraction;
    *value = (uint64_t)ticks;
    return ticks >= INT64_MIN && ticks <= INT64_MAX;
}

#endif
