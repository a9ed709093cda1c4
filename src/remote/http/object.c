/*
 * Which resource an object is, and where its redirects lead. An ETag tells only the versions of one
 * resource apart: many servers make it from a time and a size.
 */
#include "remote/http/object.h"

#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/location.h"
#include "base/thread.h"

/* For every object's shortcut. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
HR_HOLD_ACROSS_FORK(lock)

/*
 * The parameters that say only who may read, and until when. They count as that only beside the
 * marks of their kind of signature: by itself, `st` may well choose a state.
 */
static const struct signature {
    const char *marks[4];
    const char *others[12];
} signatures[] = {
    {{"X-Amz-Signature"},
     {"X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-Security-Token",
      "X-Amz-SignedHeaders"}},
    {{"X-Goog-Signature"},
     {"X-Goog-Algorithm", "X-Goog-Credential", "X-Goog-Date", "X-Goog-Expires",
      "X-Goog-SignedHeaders"}},
    {{"AWSAccessKeyId", "Signature"}, {"Expires", "x-amz-security-token"}},
    {{"GoogleAccessId", "Signature"}, {"Expires"}},
    /* CloudFront's. */
    {{"Key-Pair-Id", "Signature"}, {"Expires", "Policy"}},
    /* Azure's. */
    {{"sig", "sv", "se"}, {"st", "sp", "skt", "ske"}},
};

static bool is_named(const char *parameter, const char *name)
{
    return hr_starts_with(parameter, name) && parameter[strlen(name)] == '=';
}

static bool is_among(const char *parameter, const char *const *names)
{
    while (*names != NULL && !is_named(parameter, *names)) {
        names++;
    }
    return *names != NULL;
}

static bool has_marks(const struct hr_location *url, const struct signature *signature)
{
    for (const char *const *mark = signature->marks; *mark != NULL; mark++) {
        const char *at = hr_next_parameter(url, NULL);
        while (at != NULL && !is_named(at, *mark)) {
            at = hr_next_parameter(url, at);
        }
        if (at == NULL) {
            return false;
        }
    }
    return true;
}

static bool is_for_signing(const struct hr_location *url, const char *parameter)
{
    for (const struct signature *kind = signatures; kind < signatures + HR_COUNT_OF(signatures);
         kind++) {
        if ((is_among(parameter, kind->marks) || is_among(parameter, kind->others)) &&
            has_marks(url, kind)) {
            return true;
        }
    }
    return false;
}

/* Adds the URL without its signature. */
static void add_resource(struct hr_text *text, const char *address)
{
    struct hr_location url = hr_locate(address);
    hr_text_append(text, address, (size_t)(url.path_end - address));
    const char *separator = "?";
    for (const char *at = NULL; (at = hr_next_parameter(&url, at)) != NULL;) {
        if (!is_for_signing(&url, at)) {
            hr_text_add(text, separator);
            hr_text_append(text, at, strcspn(at, "&#"));
            separator = "&";
        }
    }
}

/*
 * Release 0.1.0 named a copy by its URL, without redirects or parameters such as `st`. Such a copy
 * may be another resource's, so the prefix here keeps it from being found.
 */
static void add_name_by_address(struct hr_text *text, const struct hr_object *object)
{
    struct hr_text address = {0};
    object->store->address(object, NULL, &address);
    text->has_failed |= address.has_failed;
    hr_text_add(text, "resource ");
    add_resource(text, address.has_failed ? "" : address.data);
    free(address.data);
}

int hr_object_identity(const struct hr_object *object, struct hr_hex_digest *identity)
{
    struct hr_text text = {0};
    if (object->cache_name.length > 0) {
        hr_text_add(&text, object->cache_name.data);
    } else {
        add_name_by_address(&text, object);
    }
    for (size_t i = 0; i < object->access->headers.count; i++) {
        hr_text_format(&text, "\n%s", hr_access_header(object->access, i));
    }
    if (object->target != NULL) {
        hr_text_add(&text, "\nat ");
        add_resource(&text, object->target);
    }
    int rc = hr_curl_load_sha256();
    rc = rc < 0 ? rc : hr_text_check(&text);
    if (rc == 0) {
        *identity = hr_digest_of_text(text.data);
    }
    free(text.data);
    return rc;
}

static bool have_same_path(const char *one, const char *other)
{
    struct hr_location a = hr_locate(one);
    struct hr_location b = hr_locate(other);
    return a.path_end - a.path == b.path_end - b.path &&
           memcmp(a.path, b.path, (size_t)(a.path_end - a.path)) == 0;
}

/*
 * Another host may be a mirror, and another query a new ticket of a kind that is not listed above.
 * A read can go on from those by their ETag. A cached copy outlives it, so that needs proof.
 */
int hr_object_check_target(struct hr_object *object, const char *target)
{
    if (!object->store->keeps_redirects || (target == NULL && object->target == NULL)) {
        return 0;
    }
    struct hr_text own = {0};
    struct hr_text opened = {0};
    struct hr_text now = {0};
    object->store->address(object, NULL, &own);
    if (!own.has_failed) {
        add_resource(&opened, object->target != NULL ? object->target : own.data);
        add_resource(&now, target != NULL ? target : own.data);
    }
    int rc = 0;
    if (opened.data == NULL || now.data == NULL || opened.has_failed || now.has_failed) {
        rc = hr_fail_no_memory();
    } else if (!have_same_path(opened.data, now.data)) {
        rc = hr_fail(HR_ERROR_SYSTEM, ESTALE,
                     "it has changed since it was opened: its redirect leads elsewhere");
    } else if (strcmp(opened.data, now.data) != 0) {
        object->has_moved = true;
    }
    free(own.data);
    free(opened.data);
    free(now.data);
    return rc;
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
