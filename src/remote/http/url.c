#include "remote/http/url.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"
#include "remote/http/access.h"

static bool is_kept(unsigned char byte, enum hr_escape escape)
{
    if (escape == HR_ESCAPE_STRAYS) {
        return byte > ' ' && byte < 0x7F && strchr("\"<>\\^`{|}", byte) == NULL;
    }
    unsigned char lower = byte | 0x20;
    return (lower >= 'a' && lower <= 'z') || (byte >= '0' && byte <= '9') ||
           strchr("-._~", byte) != NULL || (byte == '/' && escape == HR_ESCAPE_PATH);
}

void hr_url_append(struct hr_text *url, const char *start, const char *end, enum hr_escape escape)
{
    static const char digits[] = "0123456789ABCDEF";
    for (const char *at = start; at < end; at++) {
        unsigned char byte = (unsigned char)*at;
        if (is_kept(byte, escape)) {
            hr_text_append(url, at, 1);
        } else {
            hr_text_append(url, (char[]){'%', digits[byte >> 4], digits[byte & 15]}, 3);
        }
    }
}

void hr_url_add(struct hr_text *url, const char *text, enum hr_escape escape)
{
    hr_url_append(url, text, strchr(text, '\0'), escape);
}

bool hr_url_decode(struct hr_text *text, bool is_form)
{
    size_t length = 0;
    for (size_t i = 0; i < text->length; i++) {
        const char *at = text->data + i;
        char byte = *at;
        if (byte == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            byte = (char)strtoul((char[]){at[1], at[2], '\0'}, NULL, 16);
            i += 2;
        } else if (byte == '+' && is_form) {
            byte = ' ';
        }
        text->data[length++] = byte;
    }
    text->length = length;
    hr_text_add(text, "");
    return text->has_failed || strlen(text->data) == length;
}

void hr_url_add_query(struct hr_text *url, const char *parameters)
{
    if (parameters != NULL) {
        hr_text_format(url, "?%s", parameters);
    }
}

/* Without the port, if that is the scheme's usual one. */
static size_t host_length(const struct hr_location *location)
{
    const char *usual = location->scheme == HR_SCHEME_HTTPS ? ":443" : ":80";
    size_t length = (size_t)(location->path - location->host);
    bool is_usual = length > strlen(usual) && hr_starts_with(location->path - strlen(usual), usual);
    return length - (is_usual ? strlen(usual) : 0);
}

bool hr_url_same_origin(const char *one, const char *other)
{
    struct hr_location a = hr_locate(one);
    struct hr_location b = hr_locate(other);
    return a.scheme == b.scheme && host_length(&a) == host_length(&b) &&
           strncasecmp(a.host, b.host, host_length(&a)) == 0;
}

int hr_url_check_endpoint(const char *endpoint, const char *name)
{
    struct hr_location url = hr_locate(endpoint);
    return hr_url_is_http(&url) && url.host == url.authority && url.path > url.host &&
                   *url.path_end == '\0' && hr_is_header_text(endpoint)
               ? 0
               : hr_fail_argument("%s must be an http or https URL with no user or query", name);
}

bool hr_url_is_private(const char *text)
{
    struct hr_location url = hr_locate(text);
    char host[256];
    size_t length = strcspn(url.host, *url.host == '[' ? "]" : ":/?#");
    snprintf(host, sizeof host, "%.*s", length < sizeof host ? (int)length : 0, url.host);
    struct in_addr address;
    return url.scheme == HR_SCHEME_HTTPS || strcmp(host, "localhost") == 0 ||
           hr_ends_with(host, ".localhost") || strcmp(host, "[::1") == 0 ||
           (inet_pton(AF_INET, host, &address) == 1 &&
            ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

/* The child keeps the query, which may hold a token for the whole folder. */
void hr_url_add_child(struct hr_text *child, const char *url, size_t length, const char *name)
{
    struct hr_location location = hr_locate(url);
    hr_text_append(child, url, length);
    hr_text_add(child, url[length - 1] == '/' ? "" : "/");
    if (location.is_bucket) {
        hr_text_add(child, name);
    } else {
        hr_url_add(child, name, HR_ESCAPE_PATH);
    }
    hr_text_add(child, location.path_end);
}

size_t hr_url_folder_length(const char *url)
{
    struct hr_location location = hr_locate(url);
    const char *slash = memrchr(location.path, '/', (size_t)(location.path_end - location.path));
    return (size_t)((slash != NULL ? slash + 1 : location.path) - url);
}
