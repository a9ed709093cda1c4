#include "json_output.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static json_object *require_memory(bool has_memory, json_object *value)
{
    if (!has_memory) {
        complain("out of memory");
        exit(FAILURE);
    }
    return value;
}

static json_object *allocated(json_object *value)
{
    return require_memory(value != NULL, value);
}

json_object *new_object(void)
{
    return allocated(json_object_new_object());
}

json_object *new_array(void)
{
    return allocated(json_object_new_array());
}

json_object *new_boolean(bool value)
{
    return allocated(json_object_new_boolean(value));
}

json_object *new_string(const char *text)
{
    return text != NULL ? allocated(json_object_new_string(text)) : NULL;
}

json_object *new_string_of_size(const char *text, size_t size)
{
    return allocated(size < INT_MAX ? json_object_new_string_len(text, (int)size) : NULL);
}

json_object *new_count(uint64_t count)
{
    return new_number("%" PRIu64, count);
}

json_object *new_number(const char *format, ...)
{
    char digits[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(digits, sizeof digits, format, arguments);
    va_end(arguments);
    return allocated(json_object_new_double_s(strtod(digits, NULL), digits));
}

json_object *put(json_object *object, const char *key, json_object *value)
{
    return require_memory(json_object_object_add(object, key, value) == 0, value);
}

json_object *append(json_object *array, json_object *value)
{
    return require_memory(json_object_array_add(array, value) == 0, value);
}

void put_routes(json_object *object, const uint64_t routes[HR_MAX_ROUTES])
{
    json_object *taken = put(object, "routes", new_object());
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        if (routes[route] > 0) {
            put(taken, hr_route_name(route), new_count(routes[route]));
        }
    }
}

void put_reasons(json_object *object, const char reasons[][HR_REASON_MAX], size_t count)
{
    json_object *sentences = put(object, "reasons", new_array());
    for (size_t i = 0; i < count; i++) {
        append(sentences, new_string(reasons[i]));
    }
}

void put_report(json_object *object, const hr_report *report)
{
    put(object, "nbytes", new_count(report->nbytes));
    put(object, "seconds", new_number("%.9f", report->seconds));
    put_routes(object, report->routes);
    put_reasons(object, report->reasons, report->reason_count);
}

/* The length of the well-formed UTF-8 sequence at `bytes`, whose first is not ASCII, or 0. */
static size_t sequence_length(const unsigned char *bytes)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = 0;
    while (length < 5 && (bytes[0] & (0x80U >> length)) != 0) {
        length++;
    }
    if (length < 2 || length > 4) {
        return 0;
    }
    uint32_t code = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= smallest[length] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

/*
 * json-c passes on two kinds of bytes that need escapes. Those that are not UTF-8 come out as
 * Python's os.fsdecode would give them. DEL and the C1 controls would be obeyed by a terminal.
 */
void print_json(json_object *value, const char *end)
{
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_SPACED |
                                                                 JSON_C_TO_STRING_NOSLASHESCAPE);
    require_memory(text != NULL, value);
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0';) {
        size_t length = *at < 0x80 ? 1 : sequence_length(at);
        if (length == 0) {
            printf("\\u%04x", 0xDC00U + *at++);
        } else if (*at == 0x7F || (at[0] == 0xC2 && at[1] < 0xA0)) {
            printf("\\u%04x", at[length - 1]);
        } else {
            fwrite(at, 1, length, stdout);
        }
        at += length;
    }
    fputs(end, stdout);
    json_object_put(value);
}
