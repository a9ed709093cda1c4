/* The values in a .npy header: strings, shapes and types. */
#include <string.h>

#include "formats/tensors/npy.h"

#define MAX_DEPTH 32
#define MAX_ELEMENT_SIZE INT32_MAX /* NumPy's own */

const char *hr_npy_scan_string(struct hr_scanner *scanner, size_t *length)
{
    *length = 0;
    hr_scan_take(scanner, 'u'); /* from Python 2 */
    char quote = hr_scan_peek(scanner);
    if (quote != '\'' && quote != '"') {
        hr_scan_fail(scanner, "a string was expected");
        return "";
    }
    const char *string = ++scanner->at;
    while (*scanner->at != quote) {
        scanner->at += *scanner->at == '\\';
        if ((unsigned char)*scanner->at < ' ') {
            hr_scan_fail(scanner, "a string has a control character");
            return "";
        }
        scanner->at++;
    }
    *length = (size_t)(scanner->at++ - string);
    return string;
}

/* After an item of a tuple or a list, whether another follows. */
static bool goes_on(struct hr_scanner *scanner, char closer)
{
    if (hr_scan_take(scanner, ',')) {
        return !hr_scan_take(scanner, closer);
    }
    hr_scan_expect(scanner, closer, "a comma or a closing bracket was expected");
    return false;
}

size_t hr_npy_scan_shape(struct hr_scanner *scanner, int64_t shape[HR_MAX_RANK])
{
    size_t rank = 0;
    bool has_more =
        hr_scan_expect(scanner, '(', "a shape must be a tuple") && !hr_scan_take(scanner, ')');
    while (has_more) {
        if (rank == HR_MAX_RANK) {
            return hr_scan_fail(scanner, "a shape has over 64 dimensions");
        }
        shape[rank++] = hr_scan_count(scanner);
        hr_scan_take(scanner, 'L'); /* from Python 2 */
        if (rank == 1 && hr_scan_peek(scanner) == ')') {
            hr_scan_fail(scanner, "a shape must be a tuple");
        }
        has_more = goes_on(scanner, ')');
    }
    return rank;
}

static hr_dtype dtype_of_code(const char *code, size_t length)
{
    for (hr_dtype dtype = 0; dtype < HR_DTYPE_OTHER; dtype++) {
        const char *known = hr_dtype_npy_code(dtype);
        if (known != NULL && strlen(known) == length && memcmp(known, code, length) == 0) {
            return dtype;
        }
    }
    return HR_DTYPE_OTHER;
}

/* What may follow the size of a type that is not one of ours: a date's unit, or nothing. */
static bool is_other_type(char kind, uint64_t size, const char *rest, size_t rest_length)
{
    if (kind == 'M' || kind == 'm') {
        return size == 8 && (rest_length == 0 || (rest[0] == '[' && rest[rest_length - 1] == ']'));
    }
    bool is_long_double =
        (kind == 'f' && (size == 12 || size == 16)) || (kind == 'c' && (size == 24 || size == 32));
    return rest_length == 0 && (kind == 'S' || kind == 'U' || kind == 'V' || is_long_double);
}

/* Such as '<f4', '|S10' or '<M8[ns]'. */
static struct hr_npy_type scan_type_string(struct hr_scanner *scanner)
{
    hr_scan_peek(scanner);
    char *start = scanner->at;
    size_t length;
    const char *text = hr_npy_scan_string(scanner, &length);
    const char *end = text + length;
    const char *code = text + (length > 0 && strchr("<>|=", *text) != NULL);
    struct hr_npy_type type = {.dtype = dtype_of_code(code, (size_t)(end - code))};
    if (scanner->fault != NULL) {
        return type;
    }
    if (type.dtype != HR_DTYPE_OTHER) {
        type.size = hr_dtype_bits((int)type.dtype) / 8;
        type.is_big_endian = *text == '>' && type.size > 1;
        return type;
    }
    type.has_objects = *code == 'O';
    const char *rest = code + (code < end);
    for (; rest < end && *rest >= '0' && *rest <= '9' && type.size <= MAX_ELEMENT_SIZE; rest++) {
        type.size = (type.size * 10) + (uint64_t)(*rest - '0');
    }
    if (!type.has_objects &&
        (rest <= code + 1 || !is_other_type(*code, type.size, rest, (size_t)(end - rest)))) {
        scanner->at = start;
        hr_scan_fail(scanner, "the dtype is unknown");
    }
    type.size *= *code == 'U' ? 4 : 1;
    return type;
}

static struct hr_npy_type scan_type(struct hr_scanner *scanner, int depth);

static bool is_too_deep(struct hr_scanner *scanner, int depth)
{
    return depth > MAX_DEPTH && !hr_scan_fail(scanner, "a type is nested more than 32 deep");
}

/* A string, or a title and a string. NumPy takes any value as a title, and writes its repr. */
static void skip_field_name(struct hr_scanner *scanner, int depth, bool may_be_title)
{
    if (is_too_deep(scanner, depth)) {
        return;
    }
    if (hr_scan_take(scanner, '(')) {
        for (bool has_more = !hr_scan_take(scanner, ')'); has_more;
             has_more = goes_on(scanner, ')')) {
            skip_field_name(scanner, depth + 1, true);
        }
        return;
    }
    if (may_be_title) {
        size_t digits = strspn(scanner->at, "0123456789+-.ej");
        scanner->at += digits;
        if (digits > 0 || hr_scan_take_word(scanner, "None") ||
            hr_scan_take_word(scanner, "True") || hr_scan_take_word(scanner, "False")) {
            return;
        }
        hr_scan_take(scanner, 'b');
    }
    size_t length;
    hr_npy_scan_string(scanner, &length);
}

/* A type, perhaps a shape that repeats it, and the end of their tuple. */
static struct hr_npy_type scan_subarray(struct hr_scanner *scanner, int depth)
{
    struct hr_npy_type type = scan_type(scanner, depth + 1);
    if (goes_on(scanner, ')')) {
        int64_t shape[HR_MAX_RANK];
        size_t rank = hr_npy_scan_shape(scanner, shape);
        const char *fault;
        if (!hr_shape_bytes(shape, rank, type.size * 8, &type.size, &fault) ||
            goes_on(scanner, ')')) {
            hr_scan_fail(scanner, "a field has a bad shape");
        }
    }
    return type;
}

/* (name, type), or (name, type, shape). Padding is a field too. */
static struct hr_npy_type scan_field(struct hr_scanner *scanner, int depth)
{
    hr_scan_expect(scanner, '(', "a field must be a tuple");
    skip_field_name(scanner, depth, false);
    hr_scan_expect(scanner, ',', "a field has no type");
    return scan_subarray(scanner, depth);
}

/* A string or a list of fields. Inside a field it may also be (type, shape). */
static struct hr_npy_type scan_type(struct hr_scanner *scanner, int depth)
{
    struct hr_npy_type type = {.dtype = HR_DTYPE_OTHER};
    if (is_too_deep(scanner, depth)) {
        return type;
    }
    if (depth > 1 && hr_scan_take(scanner, '(')) {
        type = scan_subarray(scanner, depth);
    } else if (!hr_scan_take(scanner, '[')) {
        type = scan_type_string(scanner);
    } else {
        for (bool has_more = !hr_scan_take(scanner, ']'); has_more && type.size <= MAX_ELEMENT_SIZE;
             has_more = goes_on(scanner, ']')) {
            struct hr_npy_type field = scan_field(scanner, depth);
            type.size += field.size;
            type.has_objects |= field.has_objects;
        }
    }
    if (type.size > MAX_ELEMENT_SIZE) {
        type.size = hr_scan_fail(scanner, "an element is larger than 2 GiB");
    }
    return type;
}

struct hr_npy_type hr_npy_scan_type(struct hr_scanner *scanner)
{
    return scan_type(scanner, 1);
}
