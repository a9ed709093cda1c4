/* Text for people, and JSON. */
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>

#include "cli.h"

void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("headrace: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

enum status library_failure(const char *context)
{
    const hr_error *error = hr_last_error();
    complain("%s%s%s", context != NULL ? context : "", context != NULL ? ": " : "", error->message);
    return error->kind == HR_ERROR_ARGUMENT ? BAD_USAGE : FAILURE;
}

struct text format_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++) {
        value /= 1024;
    }
    struct text text;
    snprintf(text.chars, sizeof text.chars, "%.4g %s", value, units[unit]);
    return text;
}

struct text format_duration(double seconds)
{
    struct text text;
    if (seconds >= 1) {
        snprintf(text.chars, sizeof text.chars, "%.2f s", seconds);
    } else if (seconds >= 1e-3) {
        snprintf(text.chars, sizeof text.chars, "%.2f ms", seconds * 1e3);
    } else {
        snprintf(text.chars, sizeof text.chars, "%.1f us", seconds * 1e6);
    }
    return text;
}

struct text format_device(int device)
{
    struct text text = {"cpu"};
    if (device >= 0) {
        snprintf(text.chars, sizeof text.chars, "cuda:%d", device);
    }
    return text;
}

struct text describe_device(int device)
{
    struct text text = {"host memory"};
    if (device >= 0 && hr_device_name(device, text.chars, sizeof text.chars) < 0) {
        return (struct text){"a GPU of unknown name"};
    }
    return text;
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

void print_json_string(const char *text)
{
    print_json_bytes(text, strlen(text));
}

void print_json_bytes(const char *text, size_t size)
{
    putchar('"');
    const unsigned char *end = (const unsigned char *)text + size;
    for (const unsigned char *at = (const unsigned char *)text; at < end;) {
        size_t length = *at < 0x80 ? 1 : sequence_length(at);
        if (length == 0 || *at < 0x20 || *at == 0x7F) {
            printf("\\u%04x", length == 0 ? 0xDC00U + *at : *at);
            at++;
        } else if (at[0] == 0xC2 && at[1] < 0xA0) {
            printf("\\u%04x", at[1]); /* a terminal obeys these controls too */
            at += 2;
        } else if (*at == '"' || *at == '\\') {
            printf("\\%c", *at++);
        } else {
            fwrite(at, 1, length, stdout);
            at += length;
        }
    }
    putchar('"');
}

const char *shown_path(const char *path)
{
    static char text[PATH_MAX];
    hr_redact(path, text, sizeof text);
    return text;
}

void print_json_routes(const uint64_t routes[HR_MAX_ROUTES])
{
    const char *separator = "";
    putchar('{');
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        if (routes[route] > 0) {
            printf("%s\"%s\": %" PRIu64, separator, hr_route_name(route), routes[route]);
            separator = ", ";
        }
    }
    putchar('}');
}

void print_json_reasons(const char reasons[][HR_REASON_MAX], size_t count)
{
    putchar('[');
    for (size_t i = 0; i < count; i++) {
        fputs(i > 0 ? ", " : "", stdout);
        print_json_string(reasons[i]);
    }
    putchar(']');
}

void print_routes_and_reasons(const uint64_t routes[HR_MAX_ROUTES],
                              const char reasons[][HR_REASON_MAX], size_t count)
{
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        if (routes[route] > 0) {
            printf("route     %s: %s\n", hr_route_name(route), format_size(routes[route]).chars);
        }
    }
    for (size_t i = 0; i < count; i++) {
        printf("because   %s\n", reasons[i]);
    }
}
