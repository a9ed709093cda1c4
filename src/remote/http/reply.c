#include "remote/http/reply.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/hash.h"
#include "remote/http/curl.h"

#define MAX_RETRY_AFTER 60

void hr_reply_clear(struct hr_reply *reply)
{
    free(reply->text.data);
    free(reply->target);
    free(reply->headers.data);
    free(reply->explanation.data);
    *reply = (struct hr_reply){
        .length = HR_UNKNOWN, .first = HR_UNKNOWN, .end = HR_UNKNOWN, .total = HR_UNKNOWN};
}

/* Reads a number and moves past it. HR_UNKNOWN if there is none, or it exceeds any offset. */
static uint64_t take_number(const char **at)
{
    size_t digits = strspn(*at, "0123456789");
    uint64_t number = digits > 0 ? strtoull(*at, NULL, 10) : HR_UNKNOWN;
    *at += digits;
    return number < INT64_MAX ? number : HR_UNKNOWN;
}

static void take_content_range(struct hr_reply *reply, const char *value)
{
    if (strncasecmp(value, "bytes ", strlen("bytes ")) != 0) {
        return;
    }
    const char *at = value + strlen("bytes ");
    uint64_t first = take_number(&at);
    at += *at == '-' || *at == '*';
    uint64_t last = take_number(&at);
    if (*at++ != '/') {
        return;
    }
    reply->total = take_number(&at);
    if (first <= last && last < reply->total) {
        reply->first = first;
        reply->end = last + 1;
    }
}

static void take_retry_after(struct hr_reply *reply, const char *value)
{
    const char *at = value;
    uint64_t seconds = take_number(&at);
    if (*at != '\0') {
        time_t wait = hr_curl.getdate(value, NULL) - time(NULL);
        seconds = wait > 0 ? (uint64_t)wait : 0;
    }
    reply->retry_after = hr_min(seconds, MAX_RETRY_AFTER) * HR_SECOND;
}

/* A value that is too long ends in a hash of all of it, so that two still compare rightly. */
static void copy_value(char copy[HR_VALIDATOR_MAX], const char *start, const char *end)
{
    snprintf(copy, HR_VALIDATOR_MAX, "%.*s", (int)(end - start), start);
    if (end - start >= HR_VALIDATOR_MAX) {
        uint64_t hash = 0;
        for (const char *at = start; at < end; at++) {
            hash = hr_hash_byte(hash, (unsigned char)*at);
        }
        snprintf(copy + HR_VALIDATOR_MAX - 17, 17, "%016" PRIx64, hash);
    }
}

static bool is_named(const char *line, const char *colon, const char *name)
{
    return (size_t)(colon - line) == strlen(name) && strncasecmp(line, name, strlen(name)) == 0;
}

static void take_header(struct hr_reply *reply, const char *line, const char *colon,
                        const char *value)
{
    if (is_named(line, colon, "content-length")) {
        reply->length = reply->is_chunked ? HR_UNKNOWN : take_number(&value);
    } else if (is_named(line, colon, "transfer-encoding") && strcasestr(value, "chunked") != NULL) {
        reply->is_chunked = true;
        reply->length = HR_UNKNOWN;
    } else if (is_named(line, colon, "content-range")) {
        take_content_range(reply, value);
    } else if (is_named(line, colon, "retry-after")) {
        take_retry_after(reply, value);
    } else if (is_named(line, colon, "etag")) {
        memcpy(reply->etag, value, strlen(value) + 1);
    } else if (is_named(line, colon, "last-modified")) {
        memcpy(reply->modified, value, strlen(value) + 1);
    }
}

void hr_reply_take_line(struct hr_reply *reply, const char *line, size_t length)
{
    bool is_status = length > strlen("HTTP/") && memcmp(line, "HTTP/", strlen("HTTP/")) == 0;
    const char *separator = memchr(line, is_status ? ' ' : ':', length);
    if (separator == NULL) {
        return;
    }
    const char *start = separator + 1;
    const char *end = line + length;
    while (start < end && (unsigned char)*start <= ' ') {
        start++;
    }
    while (end > start && (unsigned char)end[-1] <= ' ') {
        end--;
    }
    char value[HR_VALIDATOR_MAX];
    copy_value(value, start, end);
    if (is_status) {
        hr_reply_clear(reply);
        reply->status = (unsigned)strtoul(value, NULL, 10);
    } else {
        take_header(reply, line, separator, value);
    }
}

bool hr_reply_header(const struct hr_reply *reply, const char *name, char *value, size_t capacity)
{
    bool is_found = false;
    *value = '\0';
    for (const char *line = reply->headers.data; line != NULL && *line != '\0';) {
        const char *end = line + strcspn(line, "\r\n");
        const char *colon = memchr(line, ':', (size_t)(end - line));
        if (colon != NULL && is_named(line, colon, name)) {
            const char *start = colon + 1 + strspn(colon + 1, " \t");
            size_t length = strlen(value);
            snprintf(value + length, capacity - length, "%s%.*s", is_found ? "," : "",
                     (int)(end - start), start);
            is_found = true;
        }
        line = end + strspn(end, "\r\n");
    }
    return is_found;
}

bool hr_reply_is_redirect(const struct hr_reply *reply)
{
    return (reply->status >= 301 && reply->status <= 303) || reply->status == 307 ||
           reply->status == 308;
}

bool hr_reply_is_throttle(const struct hr_reply *reply)
{
    return reply->status == 429 || reply->status == 503;
}
