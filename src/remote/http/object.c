#include "remote/http/object.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "remote/http/curl.h"
#include "remote/http/keyring.h"
#include "remote/http/url.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define BUCKET_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._"
#define WEBHDFS_ROOT "/webhdfs/v1"

/* For every object's region and shortcut. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
HR_HOLD_ACROSS_FORK(lock)

static bool is_http(const struct hr_location *url)
{
    return url->scheme == HR_SCHEME_HTTP || url->scheme == HR_SCHEME_HTTPS;
}

static enum hr_protocol protocol_of(const struct hr_location *url)
{
    if (url->scheme == HR_SCHEME_S3) {
        return HR_PROTOCOL_S3;
    }
    return is_http(url) && !hr_starts_with(url->path, WEBHDFS_ROOT "/") ? HR_PROTOCOL_HTTP
                                                                        : HR_PROTOCOL_WEBHDFS;
}

static int check_url(const struct hr_location *url)
{
    size_t host_length = (size_t)(url->path - url->host);
    if (host_length == 0) {
        return hr_fail_argument("the URL has no %s",
                                url->scheme == HR_SCHEME_S3 ? "bucket" : "host");
    }
    if (url->host != url->authority && url->scheme == HR_SCHEME_S3) {
        return hr_fail_argument("an s3 URL cannot hold keys; give them as options");
    }
    if (strcspn(url->authority, "/?#") < (size_t)(url->host - url->authority)) {
        return hr_fail_argument("a /, ? or # in the URL's password must be percent-encoded");
    }
    if (url->scheme != HR_SCHEME_S3) {
        return 0;
    }
    if (strspn(url->host, BUCKET_CHARACTERS) != host_length) {
        return hr_fail_argument("a bucket's name has only letters, digits, '-', '.' and '_'");
    }
    return strlen(url->path) > 1 ? 0 : hr_fail_argument("the URL names a bucket, but no key");
}

static int check_endpoint(const char *endpoint)
{
    struct hr_location url = hr_locate(endpoint);
    return is_http(&url) && url.host == url.authority && url.path > url.host &&
                   *url.path_end == '\0'
               ? 0
               : hr_fail_argument(
                     "the S3 endpoint must be an http or https URL with no user or query");
}

static int prepare_s3(struct hr_object *object)
{
    hr_remote *access = object->access;
    int rc = hr_aws_complete(access, &object->variant);
    if (rc == 0 && access->options[HR_ACCESS_ENDPOINT] != NULL) {
        rc = check_endpoint(access->options[HR_ACCESS_ENDPOINT]);
    }
    if (rc == 0 && !hr_object_move_to_region(object, access->options[HR_ACCESS_REGION])) {
        rc = hr_fail_argument("'%.64s' is not a region's name", access->options[HR_ACCESS_REGION]);
    }
    if (rc < 0 || access->options[HR_ACCESS_ANONYMOUS] != NULL) {
        return rc;
    }
    object->keyring = access->keyring != NULL
                          ? hr_keyring_retain(access->keyring)
                          : hr_keyring_new((struct hr_key_source){.fetch = hr_aws_fetch_keys,
                                                                  .user_data = access});
    return object->keyring != NULL ? 0 : hr_fail_no_memory();
}

static int complete_access(hr_remote *access)
{
    int rc = 0;
    if (access->options[HR_ACCESS_CA_FILE] == NULL) {
        rc = hr_remote_set(access, "ca_file", HR_FIRST_VARIABLE("CURL_CA_BUNDLE", "SSL_CERT_FILE"));
    }
    if (rc == 0 && access->options[HR_ACCESS_CACHE_DIR] == NULL) {
        rc = hr_remote_set(access, "cache_dir", HR_FIRST_VARIABLE("HEADRACE_REMOTE_CACHE_DIR"));
    }
    return rc;
}

int hr_object_new(const char *url, const hr_remote *remote, struct hr_object **created)
{
    *created = NULL;
    struct hr_location location = hr_locate(url);
    int rc = check_url(&location);
    rc = rc < 0 ? rc : hr_curl_load();
    if (rc != 0) {
        return rc;
    }
    struct hr_object *object = calloc(1, sizeof *object);
    if (object == NULL) {
        return hr_fail_no_memory();
    }
    object->protocol = protocol_of(&location);
    object->url = strdup(url);
    rc = object->url != NULL ? hr_remote_new(remote, &object->access) : hr_fail_no_memory();
    if (rc == 0 && object->protocol == HR_PROTOCOL_S3) {
        rc = prepare_s3(object);
    }
    rc = rc != 0 ? rc : complete_access(object->access);
    if (rc != 0) {
        hr_object_free(object);
        return rc;
    }
    *created = object;
    return 0;
}

void hr_object_free(struct hr_object *object)
{
    if (object != NULL) {
        hr_keyring_release(object->keyring);
        hr_remote_free(object->access);
        free(object->url);
        free(object->head);
        free(object->target);
        free(object->shortcut);
        free(object);
    }
}

/* AWS's certificates cover no bucket with a dot in its name, so that goes in the path. */
static void add_s3_address(const struct hr_object *object, const char *region, struct hr_text *url)
{
    struct hr_location given = hr_locate(object->url);
    const char *endpoint = object->access->options[HR_ACCESS_ENDPOINT];
    size_t bucket_length = (size_t)(given.path - given.host);
    bool is_in_host = endpoint == NULL && strspn(given.host, HOST_CHARACTERS) == bucket_length;
    if (endpoint != NULL) {
        hr_text_append(url, endpoint, strlen(endpoint) - hr_ends_with(endpoint, "/"));
    } else {
        hr_text_add(url, "https://");
        hr_text_append(url, given.host, is_in_host ? bucket_length : 0);
        hr_text_add(url, is_in_host ? "." : "");
        hr_aws_add_host(url, region, object->variant);
    }
    hr_url_add(url, is_in_host ? given.path : given.host - 1, HR_ESCAPE_PATH);
}

static bool names_parameter(const char *text, const char *name)
{
    return strncasecmp(text, name, strlen(name)) == 0 && text[strlen(name)] == '=';
}

/* All but those that each request sets for itself. */
static void add_webhdfs_query(const struct hr_location *given, struct hr_text *url)
{
    const char *user = HR_FIRST_VARIABLE("HADOOP_USER_NAME");
    for (const char *at = given->path_end, *end; at < given->query_end; at = end) {
        at++;
        end = at + strcspn(at, "&#");
        user = names_parameter(at, "user.name") || names_parameter(at, "delegation") ? NULL : user;
        if (end > at && !names_parameter(at, "op") && !names_parameter(at, "offset") &&
            !names_parameter(at, "length")) {
            hr_text_add(url, "&");
            hr_url_append(url, at, end, HR_ESCAPE_STRAYS);
        }
    }
    if (user != NULL) {
        hr_text_add(url, "&user.name=");
        hr_url_add(url, user, HR_ESCAPE_VALUE);
    }
}

static void add_web_address(const struct hr_object *object, const struct hr_location *given,
                            struct hr_text *url)
{
    bool has_tls = given->scheme == HR_SCHEME_HTTPS || given->scheme == HR_SCHEME_SWEBHDFS;
    hr_text_add(url, has_tls ? "https://" : "http://");
    hr_text_append(url, given->authority, (size_t)(given->path - given->authority));
    if (!is_http(given)) {
        const char *last_part = given->path - 1;
        while (last_part > given->host && strchr(":]", *last_part) == NULL) {
            last_part--;
        }
        const char *usual_port = has_tls ? ":9871" : ":9870";
        hr_text_add(url, *last_part == ':' ? "" : usual_port);
        hr_text_add(url, WEBHDFS_ROOT);
    }
    hr_url_append(url, given->path,
                  object->protocol == HR_PROTOCOL_HTTP ? given->query_end : given->path_end,
                  HR_ESCAPE_STRAYS);
}

void hr_object_address(const struct hr_object *object, const char *parameters, struct hr_text *url,
                       char region[HR_REGION_MAX])
{
    pthread_mutex_lock(&lock);
    memcpy(region, object->region, HR_REGION_MAX);
    pthread_mutex_unlock(&lock);
    struct hr_location given = hr_locate(object->url);
    if (object->protocol == HR_PROTOCOL_S3) {
        add_s3_address(object, region, url);
    } else {
        add_web_address(object, &given, url);
    }
    if (parameters != NULL) {
        hr_text_add(url, "?");
        hr_text_add(url, parameters);
    }
    if (object->protocol == HR_PROTOCOL_WEBHDFS) {
        add_webhdfs_query(&given, url);
    }
}

/* The name becomes part of a host's, so it must not be able to end that. */
bool hr_object_move_to_region(struct hr_object *object, const char *region)
{
    size_t length = strspn(region, HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_");
    if (length == 0 || length >= HR_REGION_MAX || region[length] != '\0') {
        return false;
    }
    pthread_mutex_lock(&lock);
    memcpy(object->region, region, length + 1);
    pthread_mutex_unlock(&lock);
    return true;
}

char *hr_object_shortcut(const struct hr_object *object)
{
    pthread_mutex_lock(&lock);
    char *url = object->shortcut != NULL ? strdup(object->shortcut) : NULL;
    pthread_mutex_unlock(&lock);
    return url;
}

void hr_object_set_shortcut(struct hr_object *object, const char *url)
{
    char *copy = url != NULL ? strdup(url) : NULL;
    pthread_mutex_lock(&lock);
    free(object->shortcut);
    object->shortcut = copy;
    pthread_mutex_unlock(&lock);
}
