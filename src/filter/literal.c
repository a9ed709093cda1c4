#include "filter/literal.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/text.h"
#include "parse/calendar.h"

#define BILLION 1000000000
#define NANOSECONDS_A_DAY ((int64_t)HR_SECONDS_A_DAY * BILLION)

/* So that a number's count of digits cannot overflow. */
#define MAX_PARSED_SIZE HR_MIB

#define MAX_SHOWN_SIZE 64

/* The calendar repeats itself after so long. */
#define CYCLE_YEARS 400
#define CYCLE_DAYS 146097
#define MAX_YEAR_DIGITS 16

struct reading {
    struct hr_cursor text; /* zeros follow it */
    hr_literal_kind kind;
    const struct hr_field *field;
    bool is_member;
    struct hr_place *place;
    const char *remark; /* why it does not suit, if that is not plain to see */
};

static bool is_text(const struct reading *reading)
{
    return reading->kind == HR_LITERAL_ANY || reading->kind == HR_LITERAL_STRING;
}

static bool scan_number(struct hr_cursor text, struct hr_number *number)
{
    return hr_scan_number(text, (struct hr_notation){.decimal = '.'}, number);
}

/* inf or nan */
static bool scan_special(struct hr_cursor text, double *value)
{
    double infinity = hr_take_sign(&text) ? -INFINITY : INFINITY;
    bool is_infinite = hr_is_word(text, "inf") || hr_is_word(text, "infinity");
    *value = is_infinite ? infinity : NAN;
    return is_infinite || hr_is_word(text, "nan");
}

static bool read_integer(struct reading *reading)
{
    struct hr_type type = reading->field->type;
    struct hr_number number;
    double special;
    if (scan_number(reading->text, &number)) {
        reading->place->keys = hr_keys_of_number(type, number);
        return true;
    }
    if (!scan_special(reading->text, &special)) {
        return false;
    }
    reading->place->is_nan = isnan(special);
    reading->place->keys = hr_keys_of_integer(type, special < 0 ? -1 : 1, 3 * HR_MAX_KEY_SIZE);
    return true;
}

static bool read_real(struct reading *reading)
{
    struct hr_number number;
    double value;
    if (!scan_special(reading->text, &value)) {
        locale_t plain = scan_number(reading->text, &number) ? newlocale(LC_ALL_MASK, "C", 0) : 0;
        if (plain == 0) {
            return false;
        }
        value = strtod_l((const char *)reading->text.at, NULL, plain);
        freelocale(plain);
    }
    struct hr_type type = reading->field->type;
    reading->place->is_nan = isnan(value);
    reading->place->keys =
        reading->is_member ? hr_nearest_key(type, value) : hr_keys_of_real(type, value);
    return true;
}

/* False and true are 0 and 1, as in Python. */
static bool read_number(struct reading *reading)
{
    static const uint8_t digits[2][1 + HR_CURSOR_SLACK] = {"0", "1"};
    uint8_t kind = reading->field->type.kind;
    bool is_true = hr_is_word(reading->text, "true");
    bool is_bool =
        (is_true || hr_is_word(reading->text, "false")) &&
        (reading->kind == HR_LITERAL_BOOL || (is_text(reading) && kind == HR_COLUMN_BOOL));
    if (is_bool) {
        reading->text = (struct hr_cursor){digits[is_true], digits[is_true] + 1};
    } else if (reading->kind != HR_LITERAL_NUMBER && !is_text(reading)) {
        return false;
    }
    return kind == HR_COLUMN_FLOAT ? read_real(reading) : read_integer(reading);
}

static void place_nanoseconds(const struct reading *reading, __int128 nanoseconds)
{
    struct hr_type type = reading->field->type;
    int64_t unit = type.kind == HR_COLUMN_DATE ? NANOSECONDS_A_DAY : BILLION;
    for (unsigned i = 0; i < type.scale; i++) {
        unit /= 10;
    }
    reading->place->keys = hr_keys_of_fraction(type, nanoseconds, unit);
}

static bool read_time(const struct reading *reading)
{
    struct hr_cursor text = reading->text;
    int32_t seconds;
    int64_t fraction = 0;
    if (!hr_take_time(&text, HR_FRACTION_DIGITS, &seconds, &fraction) || text.at < text.end) {
        return false;
    }
    place_nanoseconds(reading, ((__int128)seconds * BILLION) + fraction);
    return true;
}

/* A clock with no zone names no instant. Text is taken to be in UTC only where the column is. */
static bool zones_agree(struct reading *reading, bool has_zone)
{
    const struct hr_field *field = reading->field;
    bool is_in_utc = field->zone == NULL || strcmp(field->zone, "UTC") == 0;
    if (field->type.kind == HR_COLUMN_TIMESTAMP && has_zone) {
        reading->remark = ", which has a time zone";
    } else if (field->type.kind == HR_COLUMN_TIMESTAMP_UTC && !has_zone &&
               !(is_in_utc && is_text(reading))) {
        reading->remark = ", which has no time zone";
    }
    return reading->remark[0] == '\0';
}

/* A year may have a sign and more than four digits, as in ISO 8601's expanded form. */
static bool take_date(struct hr_cursor *text, int64_t *days)
{
    bool is_negative = hr_take_sign(text);
    int64_t year = 0;
    int digits = 0;
    for (; digits < MAX_YEAR_DIGITS && hr_is_digit(hr_peek(*text)); digits++) {
        year = (year * 10) + (*text->at++ - '0');
    }
    year = is_negative ? -year : year;
    int64_t cycles = (year / CYCLE_YEARS) - is_negative;
    struct hr_date date = {.year = (int32_t)(year - (cycles * CYCLE_YEARS))};
    date.month = hr_take(text, '-') ? hr_take_part(text, 2, 2) : -1;
    date.day = hr_take(text, '-') ? hr_take_part(text, 2, 2) : -1;
    int32_t own;
    /* NumPy counts the minus as one of the four. */
    if (digits + is_negative < 4 || !hr_date_to_days(date, &own)) {
        return false;
    }
    *days = (cycles * CYCLE_DAYS) + own;
    return true;
}

/* A date alone is its midnight in UTC, as in pyarrow. */
static bool read_moment(struct reading *reading)
{
    struct hr_cursor text = reading->text;
    int64_t days;
    int32_t seconds = 0;
    int64_t fraction = 0;
    if (!take_date(&text, &days)) {
        return false;
    }
    if (text.at < text.end) {
        if (!(hr_take(&text, ' ') || hr_take_word(&text, "t")) ||
            !hr_take_time(&text, HR_FRACTION_DIGITS, &seconds, &fraction)) {
            return false;
        }
        bool has_zone = text.at < text.end;
        if ((has_zone && !hr_take_zone(&text, &seconds)) || text.at < text.end ||
            !zones_agree(reading, has_zone)) {
            return false;
        }
    }
    if (reading->is_member && reading->field->type.kind == HR_COLUMN_DATE) {
        seconds = 0;
        fraction = 0;
    }
    __int128 whole = ((__int128)days * HR_SECONDS_A_DAY) + seconds;
    place_nanoseconds(reading, (whole * BILLION) + fraction);
    return true;
}

static bool read_keys(struct reading *reading)
{
    switch (reading->field->type.kind) {
    case HR_COLUMN_DATE:
    case HR_COLUMN_TIMESTAMP:
    case HR_COLUMN_TIMESTAMP_UTC:
        return (reading->kind == HR_LITERAL_MOMENT || is_text(reading)) && read_moment(reading);
    case HR_COLUMN_TIME:
        return (reading->kind == HR_LITERAL_TIME || is_text(reading)) && read_time(reading);
    case HR_COLUMN_DURATION:
        return (reading->kind == HR_LITERAL_DURATION || reading->kind == HR_LITERAL_ANY) &&
               read_integer(reading);
    default:
        return read_number(reading);
    }
}

int hr_fail_comparison(const struct hr_schema *schema, uint32_t field, const char *what)
{
    char *type = hr_field_type_name(schema, field);
    if (type == NULL) {
        return hr_fail_no_memory();
    }
    int rc = hr_fail_argument("the column '%.128s', of type %.128s, cannot be compared with %s",
                              schema->fields[field].name, type, what);
    free(type);
    return rc;
}

static int refuse(const struct reading *reading, size_t size, const struct hr_schema *schema,
                  uint32_t field)
{
    static const char *const kinds[] = {
        [HR_LITERAL_ANY] = "",
        [HR_LITERAL_BOOL] = "the boolean ",
        [HR_LITERAL_NUMBER] = "the number ",
        [HR_LITERAL_STRING] = "the string ",
        [HR_LITERAL_MOMENT] = "the date or timestamp ",
        [HR_LITERAL_TIME] = "the time ",
        [HR_LITERAL_DURATION] = "the duration ",
    };
    const char *text = (const char *)reading->place->text;
    size_t shown = 0;
    while (shown < hr_min(size, MAX_SHOWN_SIZE) && text[shown] != '\0' &&
           hr_utf8_length(text + shown) > 0) {
        shown += hr_utf8_length(text + shown);
    }
    char what[3 * MAX_SHOWN_SIZE];
    snprintf(what, sizeof what, "%s'%.*s%s'%s", kinds[reading->kind], (int)shown, text,
             shown < size ? "..." : "", reading->remark);
    return hr_fail_comparison(schema, field, what);
}

static bool fill(struct reading *reading, size_t size)
{
    struct hr_place *place = reading->place;
    if (hr_is_own_key(reading->field->type)) {
        /* The next string after any is that one with a zero more. */
        place->low = place->high = place->text;
        place->low_size = size;
        place->high_size = size + 1;
        if (reading->kind == HR_LITERAL_NUMBER) {
            reading->remark = "; give a string, such as '01' for a folder named month=01";
        }
        return is_text(reading);
    }
    if (size > MAX_PARSED_SIZE || !read_keys(reading)) {
        return false;
    }
    place->low = place->keys.low.bytes;
    place->low_size = place->keys.low.size;
    place->high = place->keys.high.bytes;
    place->high_size = place->keys.high.size;
    return true;
}

int hr_literal_place(const hr_literal *literal, const struct hr_schema *schema, uint32_t field,
                     bool is_member, struct hr_place **place)
{
    if ((unsigned)literal->kind > HR_LITERAL_DURATION || literal->text == NULL) {
        return hr_fail_comparison(schema, field, "a value that has no text, or an unknown kind");
    }
    size_t size = literal->length != 0 ? literal->length : strlen(literal->text);
    struct hr_place *made = calloc(1, sizeof *made + size + HR_CURSOR_SLACK);
    if (made == NULL) {
        return hr_fail_no_memory();
    }
    memcpy(made->text, literal->text, size);
    struct reading reading = {.text = {made->text, made->text + size},
                              .kind = literal->kind,
                              .field = &schema->fields[field],
                              .is_member = is_member,
                              .place = made,
                              .remark = ""};
    if (!fill(&reading, size)) {
        int rc = refuse(&reading, size, schema, field);
        free(made);
        return rc;
    }
    *place = made;
    return 0;
}
