#include "base/location.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"

static const char *const prefixes[] = {
    [HR_SCHEME_HTTP] = "http://",
    [HR_SCHEME_HTTPS] = "https://",
    [HR_SCHEME_S3] = "s3://",
    [HR_SCHEME_WEBHDFS] = "webhdfs://",
    [HR_SCHEME_SWEBHDFS] = "swebhdfs://",
};

static enum hr_scheme scheme_of(const char *text)
{
    for (size_t scheme = HR_SCHEME_HTTP; scheme < HR_COUNT_OF(prefixes); scheme++) {
        if (strncasecmp(text, prefixes[scheme], strlen(prefixes[scheme])) == 0) {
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

struct hr_location hr_locate(const char *text)
{
    const char *end = strchr(text, '\0');
    struct hr_location location = {scheme_of(text), text, text, text, end, end};
    if (location.scheme == HR_SCHEME_NONE) {
        return location;
    }
    bool is_s3 = location.scheme == HR_SCHEME_S3;
    location.authority = text + strlen(prefixes[location.scheme]);
    const char *user_end = find_user_end(location.authority);
    location.host = user_end != NULL ? user_end + 1 : location.authority;
    location.path = location.host + strcspn(location.host, is_s3 ? "/" : "/?#");
    if (!is_s3) {
        location.path_end = location.path + strcspn(location.path, "?#");
        location.query_end = location.path_end + strcspn(location.path_end, "#");
    }
    return location;
}

bool hr_is_url(const char *path)
{
    return path != NULL && scheme_of(path) != HR_SCHEME_NONE;
}

void hr_redact(const char *path, char *text, size_t capacity)
{
    struct hr_location location = hr_locate(path);
    snprintf(text, capacity, "%.*s%.*s", (int)(location.authority - path), path,
             (int)(location.path_end - location.host), location.host);
}
