#include "filter/key.h"

#include <string.h>

#include "base/arith.h"
#include "filter/tasks.h"

#define WORDS ((HR_MAX_KEY_SIZE / 8) + 1)

/* In two's complement, lowest word first. The last word keeps what is beyond all keys so. */
struct wide {
    uint64_t words[WORDS];
};

int hr_compare_keys(const uint8_t *one, size_t size, const uint8_t *other, size_t other_size)
{
    size_t common = hr_min(size, other_size);
    int order = common > 0 ? memcmp(one, other, common) : 0;
    return order != 0 ? order : (size > other_size) - (size < other_size);
}

static void add_at(struct wide *value, unsigned word, uint64_t carry)
{
    for (; word < WORDS; word++) {
        carry = __builtin_add_overflow(value->words[word], carry, &value->words[word]);
    }
}

/* For one that is not negative. It stops growing once it is beyond all keys. */
static void append_digit(struct wide *value, uint32_t digit)
{
    if (value->words[WORDS - 1] != 0) {
        return;
    }
    hr_uint128 carry = digit;
    for (unsigned i = 0; i < WORDS; i++, carry >>= 64) {
        carry += (hr_uint128)value->words[i] * 10;
        value->words[i] = (uint64_t)carry;
    }
}

/* The first key that is not below it. */
static struct hr_key key_at(struct wide value, uint32_t size)
{
    struct hr_key key = {.size = (uint8_t)size};
    if ((int64_t)value.words[WORDS - 1] < 0) {
        return key;
    }
    for (unsigned i = size / 8; i < WORDS; i++) {
        if (value.words[i] != 0) {
            memset(key.bytes, 0xFF, ++key.size);
            return key;
        }
    }
    for (unsigned i = 0; i < size; i++) {
        key.bytes[size - 1 - i] = (uint8_t)(value.words[i / 8] >> (8 * (i % 8)));
    }
    return key;
}

/* For `floor`, or unless `is_exact` for a value between that and the next. */
static struct hr_key_range keys_from(struct wide floor, bool is_exact, uint32_t size)
{
    struct wide next = floor;
    add_at(&next, 0, 1);
    return (struct hr_key_range){key_at(is_exact ? floor : next, size), key_at(next, size)};
}

/* `value` is the whole part of the magnitude. */
static struct hr_key_range integer_keys(struct hr_type type, struct wide value, bool is_negative,
                                        bool is_exact)
{
    if (is_negative) {
        for (unsigned i = 0; i < WORDS; i++) {
            value.words[i] = ~value.words[i];
        }
        add_at(&value, 0, is_exact);
    }
    if (hr_is_signed_key(type)) {
        uint32_t sign = (8 * type.width) - 1;
        add_at(&value, sign / 64, (uint64_t)1 << (sign % 64));
    }
    return keys_from(value, is_exact, hr_key_size(type));
}

struct hr_key_range hr_keys_of_number(struct hr_type type, struct hr_number number)
{
    hr_drop_zeros(&number);
    struct wide value = {{0}};
    int64_t whole_digits =
        number.count > 0 ? (int64_t)number.count + number.exponent + type.scale : 0;
    for (int64_t i = 0; i < whole_digits && value.words[WORDS - 1] == 0; i++) {
        append_digit(&value, hr_next_digit(&number.digits));
    }
    hr_drop_zeros(&number);
    return integer_keys(type, value, number.is_negative, number.digits.at == number.digits.end);
}

static struct wide magnitude_of(__int128 value)
{
    hr_uint128 size = value < 0 ? 0 - (hr_uint128)value : (hr_uint128)value;
    return (struct wide){{(uint64_t)size, (uint64_t)(size >> 64)}};
}

struct hr_key_range hr_keys_of_integer(struct hr_type type, __int128 value, unsigned power)
{
    struct wide size = magnitude_of(value);
    for (unsigned i = 0; i < power; i++) {
        append_digit(&size, 0);
    }
    return integer_keys(type, size, value < 0, true);
}

struct hr_key_range hr_keys_of_fraction(struct hr_type type, __int128 value, int64_t divisor)
{
    return integer_keys(type, magnitude_of(value / divisor), value < 0, value % divisor == 0);
}

/* A double in a format of `width` bytes, rounded towards zero. */
struct narrowed {
    uint64_t sign;
    uint64_t size;
    bool is_exact;
    bool rounds_up; /* the next size is nearer */
};

/* With integers alone, since another library may have had the CPU flush small floats to zero. */
static struct narrowed narrow(double value, uint32_t width)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint64_t size = bits & INT64_MAX;
    uint64_t infinity = hr_infinity_bits(width);
    struct narrowed result = {bits >> 63 << ((8 * width) - 1), size, true, false};
    if (width == 8 || size == 0) {
        return result;
    }
    if (size >= hr_infinity_bits(8)) {
        result.size = infinity + (size > hr_infinity_bits(8));
        return result;
    }
    int fraction_bits = hr_trailing_zeros(infinity);
    int bias = (int)(infinity >> fraction_bits) / 2;
    int exponent = (int)(size >> 52) - 1023 + bias - 1; /* 0 for the least normal numbers */
    if (exponent >= 2 * bias) {
        return (struct narrowed){result.sign, infinity - 1, false, true};
    }
    uint64_t hidden = (uint64_t)1 << 52;
    uint64_t significand = (size % hidden) | hidden;
    int dropped = 52 - fraction_bits + (exponent < 0 ? -exponent : 0);
    int shift = dropped < 63 ? dropped : 63;
    uint64_t half = (uint64_t)1 << (shift - 1);
    uint64_t rest = significand % (2 * half);
    result.size =
        ((uint64_t)(exponent < 0 ? 0 : exponent) << fraction_bits) + (significand >> shift);
    result.is_exact = rest == 0;
    result.rounds_up = rest + (result.size % 2) > half;
    return result;
}

static struct hr_key_range float_keys(uint64_t floor, bool is_exact, uint32_t width)
{
    return keys_from((struct wide){{hr_float_key(floor, width)}}, is_exact, 8);
}

struct hr_key_range hr_keys_of_real(struct hr_type type, double value)
{
    struct narrowed cut = narrow(value, type.width);
    if (cut.size == 0 && cut.is_exact) {
        return (struct hr_key_range){hr_nearest_key(type, -0.0).low, hr_nearest_key(type, 0).high};
    }
    uint64_t floor = cut.sign | (cut.size + (cut.sign != 0 && !cut.is_exact));
    return float_keys(floor, cut.is_exact, type.width);
}

struct hr_key_range hr_nearest_key(struct hr_type type, double value)
{
    struct narrowed cut = narrow(value, type.width);
    return float_keys(cut.sign | (cut.size + cut.rounds_up), true, type.width);
}
