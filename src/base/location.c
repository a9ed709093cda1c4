#include "base/location.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/text.h"

#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-."

static const struct {
    const char *prefix;
    bool is_bucket;
} schemes[] = {
    [HR_SCHEME_HTTP] = {"http://", false},
    [HR_SCHEME_HTTPS] = {"https://", false},
    [HR_SCHEME_S3] = {"s3://", true},
    [HR_SCHEME_HF] = {"hf://", true},
    [HR_SCHEME_WEBHDFS] = {"webhdfs://", false},
    [HR_SCHEME_SWEBHDFS] = {"swebhdfs://", false},
    [HR_SCHEME_GS] = {"gs://", true},
    [HR_SCHEME_GCS] = {"gcs://", true},
    [HR_SCHEME_AZ] = {"az://", true},
    [HR_SCHEME_ABFS] = {"abfs://", true},
    [HR_SCHEME_ABFSS] = {"abfss://", true},
    [HR_SCHEME_WASB] = {"wasb://", true},
    [HR_SCHEME_WASBS] = {"wasbs://", true},
};

static enum hr_scheme scheme_of(const char *text)
{
    for (size_t scheme = HR_SCHEME_HTTP; scheme < HR_COUNT_OF(schemes); scheme++) {
        if (strncasecmp(text, schemes[scheme].prefix, strlen(schemes[scheme].prefix)) == 0) {
            return (enum hr_scheme)scheme;
        }
    }
    return HR_SCHEME_NONE;
}

/* A password may hold a bare slash, as AWS keys do. What precedes it is then no host and port. */
static const char *find_user_end(const char *authority)
{
    size_t length = strcspn(authority, "/?#");
    const char *at = memrchr(authority, '@', length);
    const char *colon = memchr(authority, ':', length);
    if (at != NULL || colon == NULL || *authority == '[') {
        return at;
    }
    bool is_port = colon + 1 + strspn(colon + 1, "0123456789") == authority + length;
    return is_port ? NULL : strchr(authority, '@');
}

static const char *find_host(const char *authority)
{
    const char *user_end = find_user_end(authority);
    return user_end != NULL ? user_end + 1 : authority;
}

/* The ? that starts a final query with a signature, or else the end of the text. */
static const char *find_sas(const char *text)
{
    const char *mark = strrchr(text, '?');
    bool is_signed =
        mark != NULL && (hr_starts_with(mark, "?sig=") || strstr(mark, "&sig=") != NULL);
    return is_signed ? mark : strchr(text, '\0');
}

/* On the hub an @ starts a revision, and in Azure it ends a container, unless that has a colon. */
static const char *find_schemes_host(enum hr_scheme scheme, const char *authority)
{
    const char *host = find_host(authority);
    bool has_password = memchr(authority, ':', (size_t)(host - authority)) != NULL;
    return scheme == HR_SCHEME_HF || (scheme >= HR_SCHEME_AZ && !has_password) ? authority : host;
}

struct hr_location hr_locate(const char *text)
{
    const char *end = strchr(text, '\0');
    struct hr_location location = {scheme_of(text), false, text, text, text, end, end};
    if (location.scheme == HR_SCHEME_NONE) {
        return location;
    }
    location.is_bucket = schemes[location.scheme].is_bucket;
    location.authority = text + strlen(schemes[location.scheme].prefix);
    location.host = find_schemes_host(location.scheme, location.authority);
    /* No bucket's URL has a user. One that does was meant otherwise, and its query may be secret.
     */
    bool is_literal = location.is_bucket && location.host == location.authority;
    location.path = location.host + strcspn(location.host, is_literal ? "/" : "/?#");
    if (!is_literal) {
        location.path_end = location.path + strcspn(location.path, "?#");
        location.query_end = location.path_end + strcspn(location.path_end, "#");
    } else if (location.scheme >= HR_SCHEME_AZ) {
        location.path_end = find_sas(location.host);
        location.path = location.path < location.path_end ? location.path : location.path_end;
    }
    return location;
}

bool hr_path_ends_with(const struct hr_location *url, const char *suffix)
{
    size_t length = strlen(suffix);
    return (size_t)(url->path_end - url->path) >= length &&
           memcmp(url->path_end - length, suffix, length) == 0;
}

const char *hr_next_parameter(const struct hr_location *url, const char *at)
{
    const char *separator = at != NULL ? at + strcspn(at, "&#") : url->path_end;
    return separator < url->query_end ? separator + 1 : NULL;
}

bool hr_is_url(const char *path)
{
    return path != NULL && scheme_of(path) != HR_SCHEME_NONE;
}

bool hr_is_mistaken_url(const char *path)
{
    char first[NAME_MAX + 1];
    size_t length = strcspn(path, "/");
    if (hr_is_url(path) || length < 3 || length > NAME_MAX ||
        strncmp(path + length - 1, ":/", 2) != 0) {
        return false;
    }
    snprintf(first, length + 1, "%s", path);
    return access(first, F_OK) < 0;
}

static bool is_known_scheme(const char *start, const char *colon)
{
    for (size_t scheme = HR_SCHEME_HTTP; scheme < HR_COUNT_OF(schemes); scheme++) {
        if (strncasecmp(start, schemes[scheme].prefix, (size_t)(colon + 1 - start)) == 0) {
            return true;
        }
    }
    return false;
}

/*
 * Finds the authority of what was meant as a URL, though it will be taken for a path. Its scheme
 * may be foreign, and a library for paths may have merged its slashes and put a folder before it.
 */
static const char *find_stray_authority(const char *text)
{
    for (const char *colon = text; (colon = strstr(colon, ":/")) != NULL; colon++) {
        const char *start = colon;
        while (start > text && strchr(SCHEME_CHARACTERS, start[-1]) != NULL) {
            start--;
        }
        const char *authority = colon + 1 + strspn(colon + 1, "/");
        bool has_user = find_host(authority) != authority;
        if (start < colon &&
            (start == text || colon[2] == '/' || has_user || is_known_scheme(start, colon))) {
            return authority;
        }
    }
    return NULL;
}

/* A plain path has nothing between `authority` and `host`, and nothing after `path_end`. */
static struct hr_location locate_secrets(const char *path)
{
    struct hr_location url = hr_locate(path);
    const char *stray = url.authority == url.path ? find_stray_authority(path) : NULL;
    if (stray != NULL) {
        url.authority = stray;
        url.host = find_host(stray);
        url.path_end = url.host + strcspn(url.host, "?#");
    }
    return url;
}

void hr_redact(const char *path, char *text, size_t capacity)
{
    struct hr_location url = locate_secrets(path);
    snprintf(text, capacity, "%.*s%.*s", (int)(url.authority - path), path,
             (int)(url.path_end - url.host), url.host);
}

void hr_redact_quoted(char *message)
{
    for (char *name = message; (name = strstr(name, " '")) != NULL;) {
        name += strlen(" '");
        char *end = strchrnul(name, '\'');
        while (*end != '\0' && strchr(" :,", end[1]) == NULL) {
            end = strchrnul(end + 1, '\'');
        }
        char quote = *end;
        *end = '\0';
        struct hr_location url = locate_secrets(name);
        *end = quote;
        size_t kept = (size_t)(url.path_end - url.host);
        name += url.authority - name;
        memmove(name, url.host, kept);
        name += kept;
        memmove(name, end, strlen(end) + 1);
    }
}
