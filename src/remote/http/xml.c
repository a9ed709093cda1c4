#include "remote/http/xml.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"

#define SPACES " \t\r\n"
#define CDATA_START "<![CDATA["
#define CDATA_END "]]>"

struct hr_xml hr_xml_of(const char *text)
{
    text = text != NULL ? text : "";
    return (struct hr_xml){text, strchr(text, '\0'), NULL};
}

static const char *find_byte(const char *at, const char *end, char byte)
{
    return memchr(at, byte, (size_t)(end - at));
}

static const char *skip_past(const char *at, const char *end, const char *mark)
{
    const char *found = memmem(at, (size_t)(end - at), mark, strlen(mark));
    return found != NULL ? found + strlen(mark) : NULL;
}

/* The end of the tag, comment or CDATA section that starts at `at`, or NULL if it has none. */
static const char *skip_markup(const char *at, const char *end)
{
    if (at[1] == '!' && (at[2] == '-' || hr_starts_with(at, CDATA_START))) {
        return skip_past(at, end, at[2] == '-' ? "-->" : CDATA_END);
    }
    for (; at != NULL && ++at < end;) {
        if (*at == '>') {
            return at + 1;
        }
        at = *at == '"' || *at == '\'' ? find_byte(at + 1, end, *at) : at;
    }
    return NULL;
}

static bool is_named(const char *at, const char *name)
{
    return hr_starts_with(at, name) && strspn(at + strlen(name), SPACES "/>") > 0;
}

bool hr_xml_next(struct hr_xml *rest, const char *name, struct hr_xml *element)
{
    struct hr_xml found = {0};
    size_t depth = 0;
    for (const char *at = rest->start, *tag; (tag = find_byte(at, rest->end, '<')) != NULL;) {
        at = skip_markup(tag, rest->end);
        if (at == NULL) {
            break;
        }
        if (is_named(tag + 1, name)) {
            found = depth == 0 ? (struct hr_xml){at, at, tag} : found;
            depth += at[-2] != '/';
        } else if (depth > 0 && tag[1] == '/' && is_named(tag + 2, name)) {
            found.end = tag;
            depth--;
        }
        if (found.tag != NULL && depth == 0) {
            rest->start = at;
            *element = found;
            return true;
        }
    }
    return false;
}

bool hr_xml_find(struct hr_xml within, const char *name, struct hr_xml *element)
{
    return hr_xml_next(&within, name, element);
}

static struct hr_xml trim(struct hr_xml element)
{
    element.start += hr_min(strspn(element.start, SPACES), (size_t)(element.end - element.start));
    while (element.start < element.end && strchr(SPACES, element.end[-1]) != NULL) {
        element.end--;
    }
    return element;
}

static bool is_text(struct hr_xml stretch, const char *text)
{
    stretch = trim(stretch);
    return (size_t)(stretch.end - stretch.start) == strlen(text) &&
           hr_starts_with(stretch.start, text);
}

bool hr_xml_holds(struct hr_xml within, const char *name, const char *value)
{
    struct hr_xml element;
    return hr_xml_find(within, name, &element) && is_text(element, value);
}

bool hr_xml_has_attribute(struct hr_xml element, const char *name, const char *value)
{
    const char *end = element.start;
    const char *at = element.tag != NULL ? element.tag + strcspn(element.tag, SPACES ">") : end;
    for (const char *equals; (equals = find_byte(at, end, '=')) != NULL;) {
        const char *open = equals + 1 + strspn(equals + 1, SPACES);
        const char *close = *open == '"' || *open == '\'' ? find_byte(open + 1, end, *open) : NULL;
        if (close == NULL) {
            break;
        }
        if (is_text((struct hr_xml){at, equals, NULL}, name)) {
            return is_text((struct hr_xml){open + 1, close, NULL}, value);
        }
        at = close + 1;
    }
    return false;
}

/* Adds the character that a reference such as &amp; or &#34; stands for, and returns its end. */
static const char *add_reference(struct hr_text *text, const char *at)
{
    static const char *const named[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&apos;"};
    for (size_t i = 0; i < HR_COUNT_OF(named); i++) {
        if (hr_starts_with(at, named[i])) {
            hr_text_append(text, &"&<>\"'"[i], 1);
            return at + strlen(named[i]);
        }
    }
    char *end = NULL;
    unsigned long code = 0;
    if (at[1] == '#') {
        code = at[2] == 'x' ? strtoul(at + 3, &end, 16) : strtoul(at + 2, &end, 10);
    }
    if (code == 0 || code > 0x10FFFF || *end != ';') {
        return NULL;
    }
    char bytes[4];
    hr_text_append(text, bytes, (size_t)(hr_utf8_put(bytes, (uint32_t)code) - bytes));
    return end + 1;
}

/* Of all markup, only a CDATA section holds text. */
static const char *add_markup(struct hr_text *text, const char *at, const char *end)
{
    const char *after = skip_markup(at, end);
    if (after != NULL && hr_starts_with(at, CDATA_START)) {
        at += strlen(CDATA_START);
        hr_text_append(text, at, (size_t)(after - at) - strlen(CDATA_END));
    }
    return after;
}

int hr_xml_decode(struct hr_xml element, struct hr_text *text)
{
    text->length = 0;
    hr_text_add(text, "");
    const char *at = element.start;
    while (at != NULL && at < element.end) {
        size_t plain = hr_min(strcspn(at, "&<"), (size_t)(element.end - at));
        hr_text_append(text, at, plain);
        at += plain;
        if (at < element.end) {
            at = *at == '&' ? add_reference(text, at) : add_markup(text, at, element.end);
        }
    }
    return at != NULL ? hr_text_check(text)
                      : hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply's XML is malformed");
}

int hr_xml_read(struct hr_xml within, const char *name, struct hr_text *text)
{
    struct hr_xml element = hr_xml_of(NULL);
    bool is_found = hr_xml_find(within, name, &element);
    int rc = hr_xml_decode(element, text);
    return is_found ? rc : hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply lacks a <%s>", name);
}

int hr_xml_read_number(struct hr_xml within, const char *name, uint64_t *number)
{
    struct hr_xml element = hr_xml_of(NULL);
    hr_xml_find(within, name, &element);
    element = trim(element);
    size_t digits = strspn(element.start, "0123456789");
    *number = strtoull(element.start, NULL, 10);
    return digits > 0 && element.start + digits == element.end && *number <= INT64_MAX
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply lacks a number in <%s>", name);
}
