#include "formats/csv/rules.h"

#include <pthread.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "formats/csv/parse/machine.h"

/* Enough for 10^308, and for 128 bits to be left of the top one after division by 10^342. */
#define LIMBS 22

static struct hr_power powers[HR_GREATEST_POWER - HR_LEAST_POWER + 1];

static struct hr_power leading_bits(const uint64_t limbs[LIMBS])
{
    int top = LIMBS - 1;
    while (top > 2 && limbs[top] == 0) {
        top--;
    }
    int shift = hr_leading_zeros(limbs[top]);
    hr_uint128 bits = (((hr_uint128)limbs[top] << 64) | limbs[top - 1]) << shift;
    bits |= ((hr_uint128)limbs[top - 2] << shift) >> 64;
    return (struct hr_power){(uint64_t)(bits >> 64), (uint64_t)bits};
}

static void compute_powers(void)
{
    uint64_t rising[LIMBS] = {[2] = 1};
    for (int power = 0; power <= HR_GREATEST_POWER; power++) {
        powers[power - HR_LEAST_POWER] = leading_bits(rising);
        hr_uint128 carry = 0;
        for (int i = 0; i < LIMBS; i++, carry >>= 64) {
            carry += (hr_uint128)rising[i] * 10;
            rising[i] = (uint64_t)carry;
        }
    }
    /* Rounding down at each step gives the same as rounding down once. */
    uint64_t falling[LIMBS] = {[LIMBS - 1] = 1};
    for (int power = -1; power >= HR_LEAST_POWER; power--) {
        hr_uint128 rest = 0;
        for (int i = LIMBS - 1; i >= 0; i--, rest %= 10) {
            rest = (rest << 64) | falling[i];
            falling[i] = (uint64_t)(rest / 10);
        }
        powers[power - HR_LEAST_POWER] = leading_bits(falling);
    }
}

static int set_nulls(struct hr_csv_rules *rules, const char *const *nulls, size_t count)
{
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if (nulls[i] == NULL) {
            return hr_fail_argument("one of null_values is NULL");
        }
        const uint8_t *bytes = (const uint8_t *)nulls[i];
        struct hr_cursor text = hr_trim((struct hr_cursor){bytes, bytes + strlen(nulls[i])});
        size_t length = (size_t)(text.end - text.at);
        if (length > UINT8_MAX || used + length + 1 >= HR_CSV_NULLS_SIZE) {
            return hr_fail_argument("null_values may have %d bytes each, and %d in all", UINT8_MAX,
                                    HR_CSV_NULLS_SIZE);
        }
        rules->nulls[used] = (uint8_t)length;
        memcpy(&rules->nulls[used + 1], text.at, length);
        used += length > 0 ? length + 1 : 0; /* an empty field is null anyway */
    }
    rules->nulls[used] = 0;
    return 0;
}

/* Numbers are tried with a decimal point and with a decimal comma, unless the options choose. */
static void set_styles(struct hr_csv_rules *rules, const hr_csv_options *options)
{
    int given = options->decimal;
    if (given == HR_CSV_GUESS && (options->thousands == '.' || options->thousands == ',')) {
        given = options->thousands == '.' ? ',' : '.';
    }
    rules->style_count = given == HR_CSV_GUESS ? 2 : 1;
    for (size_t i = 0; i < rules->style_count; i++) {
        int decimal = given == HR_CSV_GUESS ? ".,"[i] : given;
        int other = decimal == '.' ? ',' : decimal == ',' ? '.' : 0;
        rules->styles[i] =
            (struct hr_notation){.decimal = (uint8_t)decimal,
                                 .thousands = (uint8_t)(options->thousands > 0 ? options->thousands
                                                        : options->thousands == 0 ? other
                                                                                  : 0),
                                 .is_lax = options->thousands > 0};
    }
}

int hr_csv_rules_start(struct hr_csv_rules *rules, const hr_csv_options *options)
{
    static const char *const usual[] = {"NA",   "N/A",  "n/a",  "#N/A", "NULL",
                                        "null", "None", "<NA>", "\\N"};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compute_powers);
    memcpy(rules->powers, powers, sizeof powers);
    rules->quote = (uint8_t)options->quote;
    rules->escape = (uint8_t)(options->escape != options->quote ? options->escape : 0);
    rules->pads_short_rows = (options->flags & HR_CSV_PAD_SHORT_ROWS) != 0;
    if (options->day_first != HR_CSV_GUESS) {
        rules->date_order = options->day_first ? HR_DAY_FIRST : HR_MONTH_FIRST;
    }
    set_styles(rules, options);
    rules->has_given_nulls = options->null_values != NULL;
    return rules->has_given_nulls
               ? set_nulls(rules, options->null_values, options->null_value_count)
               : set_nulls(rules, usual, HR_COUNT_OF(usual));
}

static uint32_t move_from_field_start(const struct hr_csv_rules *rules, uint8_t byte)
{
    if (byte == rules->quote && byte != 0) {
        return HR_IN_QUOTES;
    }
    return rules->dialect.skips_spaces && hr_is_blank(byte) ? HR_AT_FIELD : HR_IN_FIELD;
}

static uint32_t move_at_line_end(const struct hr_csv_rules *rules, enum hr_csv_state state,
                                 uint8_t byte)
{
    bool keeps_blanks = rules->dialect.keeps_blank_lines;
    bool is_blank = state == HR_AT_LINE || (state == HR_AFTER_RETURN && byte == '\r');
    return (keeps_blanks && byte == '\r' ? HR_AFTER_RETURN : HR_AT_LINE) |
           (state >= HR_AT_FIELD || (keeps_blanks && is_blank) ? HR_ENDS_FIELD : 0);
}

static uint32_t move(const struct hr_csv_rules *rules, enum hr_csv_state state, uint8_t byte)
{
    bool is_quote = byte == rules->quote && byte != 0;
    bool is_escape = byte == rules->escape && byte != 0;
    if (state == HR_AFTER_ESCAPE || state == HR_AFTER_QUOTED_ESCAPE) {
        return state == HR_AFTER_ESCAPE ? HR_IN_FIELD : HR_IN_QUOTES;
    }
    if (state == HR_IN_QUOTES) {
        return is_quote ? HR_AT_FIELD : is_escape ? HR_AFTER_QUOTED_ESCAPE : HR_IN_QUOTES;
    }
    if (hr_is_line_end(byte)) {
        return move_at_line_end(rules, state, byte);
    }
    state = state == HR_AFTER_RETURN && rules->dialect.width == 1 ? HR_AT_LINE : state;
    if (state == HR_IN_COMMENT ||
        (state == HR_AT_LINE && byte == rules->dialect.comment && byte != 0)) {
        return HR_IN_COMMENT;
    }
    if (byte == rules->dialect.delimiter) {
        return HR_AT_FIELD | HR_ENDS_FIELD;
    }
    if (is_escape) {
        return HR_AFTER_ESCAPE;
    }
    /* A line of spaces is blank, except where they could be the only column's value. */
    if (state < HR_AT_FIELD && hr_is_blank(byte) && rules->dialect.width != 1) {
        return HR_IN_INDENT;
    }
    if (state == HR_AT_LINE || state == HR_AT_FIELD ||
        (state == HR_IN_INDENT && rules->dialect.skips_spaces)) {
        return move_from_field_start(rules, byte);
    }
    return HR_IN_FIELD;
}

void hr_csv_rules_set_moves(struct hr_csv_rules *rules)
{
    for (unsigned byte = 0; byte < HR_COUNT_OF(rules->moves); byte++) {
        rules->moves[byte] = 0;
        for (enum hr_csv_state state = HR_AT_LINE; state < HR_STATE_COUNT; state++) {
            rules->moves[byte] |= move(rules, state, (uint8_t)byte) << (HR_MOVE_BITS * state);
        }
    }
}
