/*
 * The facts about values that bear on their column's type. A column's traits are the union of its
 * values', so they do not depend on the order of the rows, nor on how those fall into batches.
 */
#ifndef HR_FORMATS_CSV_PARSE_TRAITS_H
#define HR_FORMATS_CSV_PARSE_TRAITS_H

#include "rules.h"

enum hr_csv_trait {
    /* The sorts of value. A column that has two is text. */
    HR_BOOL = 1 << 0,
    HR_NUMBER = 1 << 1,
    HR_TIME = 1 << 2,
    HR_TEXT = 1 << 3,
    HR_SORTS = HR_BOOL | HR_NUMBER | HR_TIME | HR_TEXT,

    HR_NULL_WORD = 1 << 4,   /* NA */
    HR_STRAY_QUOTE = 1 << 5, /* "a "b" c", which has been kept as it was written */

    HR_SURELY_NUMBER = 1 << 6, /* unlike nan or 10.100.100.100 */
    HR_ZERO_IN_FRONT = 1 << 7, /* 007 */
    HR_PLUS = 1 << 8,          /* on an integer */
    HR_NEGATIVE = 1 << 9,
    HR_BARE_EXPONENT = 1 << 10, /* 12E3, as part numbers are spelled too */
    HR_FRACTION = 1 << 11,      /* or another exponent */
    HR_NOT_FINITE = 1 << 12,    /* inf or nan */
    HR_LONG_INTEGER = 1 << 13,  /* that a double would round */
    HR_NOT_INT64 = 1 << 14,
    HR_NOT_UINT64 = 1 << 15,
    HR_NOT_DOUBLE = 1 << 16,     /* 12E345 */
    HR_POINT_STYLE = 1 << 17,    /* 1.5 or 1,234,567 */
    HR_COMMA_STYLE = 1 << 18,    /* 1,5 or 1.234.567 */
    HR_DOUBTFUL_POINT = 1 << 19, /* 1.234 */
    HR_DOUBTFUL_COMMA = 1 << 20, /* 1,234 */

    HR_DAY_BEFORE_MONTH = 1 << 21, /* 31/01/2024 */
    HR_MONTH_BEFORE_DAY = 1 << 22, /* 01/31/2024 */
    HR_DOUBTFUL_ORDER = 1 << 23,   /* 01/02/2024 */
    HR_CLOCK = 1 << 24,            /* a time of day */
    HR_ZONE = 1 << 25,
    HR_NO_ZONE = 1 << 26,
    HR_NANOSECONDS = 1 << 27,
    HR_DISTANT = 1 << 28,     /* beyond the years that 64 bits of nanoseconds reach */
    HR_DATE_POINTS = 1 << 29, /* 01.02.2024 */
};

struct hr_csv_traits {
    uint32_t flags;
    int32_t whole_digits; /* the most before the decimal mark, if a double could round them */
    int32_t scale;        /* the most after it */
};

/* Up to here a double holds every integer. */
#define HR_MAX_EXACT_INTEGER ((uint64_t)1 << 53)
#define HR_EXACT_DIGITS 15

/* From 1970, with two to spare for a time of day and its zone. */
#define HR_MAX_NEAR_DAYS 106749

HR_INLINE bool hr_is_long_integer(const struct hr_number *number)
{
    return number->is_integer & (number->leading > HR_MAX_EXACT_INTEGER);
}

HR_INLINE void hr_add_traits(struct hr_csv_traits *traits, struct hr_csv_traits more)
{
    traits->flags |= more.flags;
    traits->whole_digits =
        more.whole_digits > traits->whole_digits ? more.whole_digits : traits->whole_digits;
    traits->scale = more.scale > traits->scale ? more.scale : traits->scale;
}

HR_INLINE bool hr_has_traits(struct hr_csv_traits traits, struct hr_csv_traits some)
{
    return (some.flags & ~traits.flags) == 0 && some.whole_digits <= traits.whole_digits &&
           some.scale <= traits.scale;
}

/*
 * The conversion notes what a wider type would need, so that no widening has to look at earlier
 * rows again. That is this for every number, and the sign of an integer or the scale of any other.
 */
HR_INLINE void hr_note_length(struct hr_csv_traits *traits, const struct hr_number *number)
{
    int32_t whole_digits = number->count + number->exponent;
    if (__builtin_expect(whole_digits > HR_EXACT_DIGITS, 0)) {
        struct hr_csv_traits own = {(uint32_t)hr_is_long_integer(number) * HR_LONG_INTEGER,
                                    whole_digits, 0};
        hr_add_traits(traits, own);
    }
}

HR_INLINE void hr_note_sign(struct hr_csv_traits *traits, const struct hr_number *number)
{
    traits->flags |= (uint32_t)number->is_negative * HR_NEGATIVE;
}

HR_INLINE void hr_note_scale(struct hr_csv_traits *traits, const struct hr_number *number)
{
    traits->scale = -number->exponent > traits->scale ? -number->exponent : traits->scale;
}

HR_INLINE void hr_note_days(struct hr_csv_traits *traits, int32_t days)
{
    if (__builtin_expect((uint32_t)(days + HR_MAX_NEAR_DAYS) > 2 * HR_MAX_NEAR_DAYS, 0)) {
        traits->flags |= HR_DISTANT;
    }
}

/* Whether no later value can make the column anything but text. */
HR_INLINE bool hr_is_surely_text(uint32_t flags)
{
    uint32_t sorts = flags & HR_SORTS;
    return (sorts & (sorts - 1)) != 0 || (flags & (HR_TEXT | HR_ZERO_IN_FRONT)) != 0;
}

#endif
