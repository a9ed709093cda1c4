/*
 * Rounds a number to the nearest float or double, with ties to even.
 *
 * Its first 19 digits times 128 bits of a power of ten bracket the value closely. Only if the point
 * halfway between two floats lies in that bracket are all digits compared with that point's.
 */
#ifndef HR_FORMATS_CSV_PARSE_REAL_H
#define HR_FORMATS_CSV_PARSE_REAL_H

#include "rules.h"

#define HR_LIMB_BASE 1000000000U
#define HR_LIMB_DIGITS 9

/* A halfway point has at most 768 digits. */
#define HR_MAX_LIMBS 87

struct hr_real_format {
    int32_t bits;           /* in the significand, with the hidden one */
    int32_t least_exponent; /* the smallest value is 2 to this */
    uint64_t infinity;
    uint64_t sign;
};

HR_INLINE struct hr_real_format hr_real_format_of(unsigned width)
{
    struct hr_real_format single = {24, -149, 0x7F800000U, 0x80000000U};
    struct hr_real_format twice = {53, -1074, 0x7FF0000000000000U, 0x8000000000000000U};
    return width == 4 ? single : twice;
}

HR_INLINE uint64_t hr_not_a_number(struct hr_real_format format)
{
    return format.infinity | ((uint64_t)1 << (format.bits - 2));
}

struct hr_long_decimal {
    uint32_t limbs[HR_MAX_LIMBS]; /* lowest first */
    int32_t count;
};

/* Multiplies it by `factor`, then adds `carry`. */
HR_INLINE void hr_long_multiply(struct hr_long_decimal *value, uint32_t factor, uint64_t carry)
{
    for (int32_t i = 0; i < value->count; i++) {
        carry += (uint64_t)value->limbs[i] * factor;
        value->limbs[i] = (uint32_t)(carry % HR_LIMB_BASE);
        carry /= HR_LIMB_BASE;
    }
    for (; carry > 0; carry /= HR_LIMB_BASE) {
        value->limbs[value->count++] = (uint32_t)(carry % HR_LIMB_BASE);
    }
}

/* Negative, zero or positive as the number's size is below, at or above odd * 2^exponent. */
HR_OUTLINE int hr_compare_exactly(struct hr_number number, uint64_t odd, int32_t exponent)
{
    /* 2^-n has the digits of 5^n. */
    struct hr_long_decimal other;
    other.count = 0;
    hr_long_multiply(&other, 1, odd);
    for (int32_t left = exponent < 0 ? -exponent : exponent; left > 0;) {
        uint32_t factor = 1;
        for (; left > 0 && factor < HR_LIMB_BASE / 5; left--) {
            factor *= exponent < 0 ? 5 : 2;
        }
        hr_long_multiply(&other, factor, 0);
    }
    hr_drop_zeros(&number);
    int32_t zeros_in_front = (other.count * HR_LIMB_DIGITS) + (exponent < 0 ? exponent : 0) -
                             (number.count + number.exponent);
    if (zeros_in_front < 0) {
        return 1;
    }
    for (int32_t i = other.count - 1; i >= 0; i--) {
        uint32_t limb = 0;
        for (int digit = 0; digit < HR_LIMB_DIGITS; digit++, zeros_in_front--) {
            limb = (limb * 10) + (zeros_in_front > 0 ? 0 : hr_next_digit(&number.digits));
        }
        if (limb != other.limbs[i]) {
            return limb < other.limbs[i] ? -1 : 1;
        }
    }
    hr_drop_zeros(&number);
    return number.digits.at < number.digits.end;
}

/* The bits of its size. */
HR_INLINE uint64_t hr_round_size(const struct hr_number *number, struct hr_real_format format,
                                 const struct hr_power *powers)
{
    int32_t dropped = number->count > HR_KEPT_DIGITS ? number->count - HR_KEPT_DIGITS : 0;
    int32_t power = number->exponent + dropped;
    if (number->leading == 0 || power < HR_LEAST_POWER) {
        return 0;
    }
    if (power > HR_GREATEST_POWER) {
        return format.infinity;
    }
    struct hr_power ten = powers[power - HR_LEAST_POWER];
    int32_t shift = hr_leading_zeros(number->leading);
    uint64_t digits = number->leading << shift;
    hr_uint128 product = ((hr_uint128)digits * ten.high) + (((hr_uint128)digits * ten.low) >> 64);

    /* The size is (top + x) * 2^exponent, for an x from 0 to below `slack`. */
    uint64_t top = (uint64_t)(product >> 64);
    uint64_t slack = 1 + ((uint64_t)product >= UINT64_MAX - 1) + (dropped > 0 ? 2U << shift : 0);
    int32_t exponent = ((power * 217706) >> 16) + 1 - shift; /* 217706 / 2^16 is log2(10) */

    int32_t spare = 63 + (int32_t)(top >> 63) - format.bits;
    spare = exponent + spare < format.least_exponent ? format.least_exponent - exponent : spare;
    int32_t unit = exponent + spare;
    if (spare > 65) {
        return 0;
    }
    if (spare > 63) {
        top >>= spare - 63;
        slack++;
        spare = 63;
    }
    uint64_t significand = top >> spare;
    uint64_t bits = ((uint64_t)(unit - format.least_exponent) << (format.bits - 1)) + significand;
    if (unit - format.least_exponent >= (int32_t)(format.infinity >> (format.bits - 1)) - 1) {
        return format.infinity;
    }
    uint64_t half = (uint64_t)1 << (spare - 1);
    uint64_t rest = top & ((2 * half) - 1);
    if (half - rest >= slack) {
        return bits + (rest > half);
    }
    /* Just above the halfway point, the lower bits may already show that it is no tie. */
    if (rest == half && (uint64_t)product != 0) {
        return bits + 1;
    }
    int side = hr_compare_exactly(*number, (2 * significand) + 1, unit - 1);
    return bits + (side > 0 || (side == 0 && (significand & 1) != 0));
}

HR_INLINE bool hr_parse_special_real(struct hr_cursor text, struct hr_real_format format,
                                     uint64_t *bits)
{
    uint64_t sign = hr_take_sign(&text) ? format.sign : 0;
    bool is_infinite = hr_is_word(text, "inf") || hr_is_word(text, "infinity");
    *bits = sign | (is_infinite ? format.infinity : hr_not_a_number(format));
    return is_infinite || hr_is_word(text, "nan");
}

#endif
