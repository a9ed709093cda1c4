/* Amazon S3, and the servers that imitate it. */
#include "remote/stores/s3/s3.h"

#include <string.h>

#include "base/thread.h"
#include "remote/http/url.h"
#include "remote/stores/s3/aws.h"
#include "remote/stores/s3/chain.h"
#include "remote/stores/s3/listing.h"
#include "remote/stores/s3/signature.h"
#include "remote/stores/stores.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define REGION_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define BUCKET_CHARACTERS REGION_CHARACTERS "."

struct s3_state {
    struct hr_aws_variant variant; /* counts only without an endpoint */
    char region[64];               /* a reply on any thread may change it */
};

/* For every object's region. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
HR_HOLD_ACROSS_FORK(lock)

static struct s3_state copy_state(const struct hr_object *object)
{
    pthread_mutex_lock(&lock);
    struct s3_state state = *(const struct s3_state *)object->state;
    pthread_mutex_unlock(&lock);
    return state;
}

/* The region becomes part of a host name, so a name that could end that is refused. */
static bool set_region(struct s3_state *state, const char *region)
{
    size_t length = strspn(region, REGION_CHARACTERS);
    if (length == 0 || length >= sizeof state->region || region[length] != '\0') {
        return false;
    }
    pthread_mutex_lock(&lock);
    state->variant.is_region_assumed &= state->region[0] == '\0';
    memcpy(state->region, region, length + 1);
    pthread_mutex_unlock(&lock);
    return true;
}

bool hr_s3_is_express(const struct hr_object *object)
{
    struct hr_location url = hr_locate(object->url);
    size_t length = strlen("--x-s3");
    return url.scheme == HR_SCHEME_S3 && (size_t)(url.path - url.host) > length &&
           hr_starts_with(url.path - length, "--x-s3");
}

static int check_url(const char *text, bool is_folder)
{
    struct hr_location url = hr_locate(text);
    if (url.host != url.authority) {
        return hr_fail_argument("an s3 URL cannot hold keys; give them as options");
    }
    if (url.host + strspn(url.host, BUCKET_CHARACTERS) != url.path) {
        return hr_fail_argument("a bucket's name has only letters, digits, '-', '.' and '_'");
    }
    return is_folder || strlen(url.path) > 1
               ? 0
               : hr_fail_argument("the URL names a bucket, but no key");
}

static int check_endpoint(const char *endpoint)
{
    struct hr_location url = hr_locate(endpoint);
    return hr_url_is_http(&url) && url.host == url.authority && url.path > url.host &&
                   *url.path_end == '\0'
               ? 0
               : hr_fail_argument(
                     "the S3 endpoint must be an http or https URL with no user or query");
}

/* As in release 0.1.0, so that its cached copies are still found. */
static int set_cache_name(struct hr_object *object, const char *endpoint)
{
    hr_text_format(&object->cache_name, "%s\n%s", object->url, endpoint != NULL ? endpoint : "");
    return hr_text_check(&object->cache_name);
}

static int open_object(struct hr_object *object)
{
    hr_remote *access = object->access;
    struct s3_state *state = object->state = calloc(1, sizeof *state);
    if (state == NULL) {
        return hr_fail_no_memory();
    }
    int rc = check_url(object->url, object->is_folder);
    rc = rc < 0 ? rc : hr_aws_complete(access, &state->variant);
    const char *endpoint = access->options[HR_ACCESS_ENDPOINT];
    rc = rc == 0 && endpoint != NULL ? check_endpoint(endpoint) : rc;
    if (rc == 0 && !set_region(state, access->options[HR_ACCESS_REGION])) {
        rc = hr_fail_argument("'%.64s' is not a region's name", access->options[HR_ACCESS_REGION]);
    }
    rc = rc < 0 ? rc : set_cache_name(object, endpoint);
    if (rc < 0 || access->options[HR_ACCESS_ANONYMOUS] != NULL) {
        return rc;
    }
    return hr_aws_keyring(
        access, state->variant.is_region_assumed ? NULL : access->options[HR_ACCESS_REGION],
        &object->keyring);
}

/* AWS's certificates cover no bucket with a dot in its name, so that goes in the path. */
static void address(const struct hr_object *object, const char *parameters, struct hr_text *url)
{
    struct hr_location given = hr_locate(object->url);
    const char *endpoint = object->access->options[HR_ACCESS_ENDPOINT];
    size_t bucket_length = (size_t)(given.path - given.host);
    bool is_in_host = endpoint == NULL && strspn(given.host, HOST_CHARACTERS) == bucket_length;
    if (endpoint != NULL) {
        hr_text_append(url, endpoint, strlen(endpoint) - hr_ends_with(endpoint, "/"));
    } else {
        struct s3_state state = copy_state(object);
        hr_text_add(url, "https://");
        hr_text_append(url, given.host, is_in_host ? bucket_length : 0);
        hr_text_add(url, is_in_host ? "." : "");
        hr_aws_add_host(url, state.region, state.variant);
    }
    /* A listing goes to the bucket, and names its folder in the parameters. */
    hr_url_append(url, is_in_host ? given.path : given.host - 1,
                  object->is_folder ? given.path + 1 : given.path_end, HR_ESCAPE_PATH);
    hr_url_add_query(url, parameters);
}

static int sign(const struct hr_object *object, const char *method, const char *url,
                const hr_credentials *keys, struct hr_text *headers)
{
    if (keys->access_key_id[0] == '\0') {
        return 0;
    }
    struct s3_state state = copy_state(object);
    if (state.variant.is_region_assumed && set_region(object->state, keys->region)) {
        return HR_KEYS_PENDING; /* the request is addressed again */
    }
    struct hr_signing request = {
        .method = method, .url = url, .region = state.region, .keys = keys, .now = time(NULL)};
    return hr_sign(&request, headers);
}

/* AWS names the bucket's region in a header, or in the error for a signature of the wrong one. */
static bool relocate(struct hr_object *object, struct hr_reply *refusal)
{
    const char *start;
    size_t length;
    if (refusal->status != 400 && !hr_reply_is_redirect(refusal)) {
        return false;
    }
    if (refusal->region[0] == '\0' && hr_reply_element(refusal, "Region", &start, &length)) {
        memcpy(refusal->region, start, hr_min(length, sizeof refusal->region - 1));
    }
    return set_region(object->state, refusal->region);
}

static bool has_chosen_keys(const hr_remote *access)
{
    return access->keyring != NULL || access->options[HR_ACCESS_KEY_ID] != NULL ||
           access->options[HR_ACCESS_SECRET_KEY] != NULL ||
           access->options[HR_ACCESS_PROFILE] != NULL;
}

/* Tries again unsigned if the environment's keys are refused, since the bucket may be public. */
static int probe(struct hr_object *object, const struct hr_settings *settings,
                 const struct hr_cancel_check *cancel)
{
    int rc = hr_http_store.probe(object, settings, cancel);
    if (rc != -EACCES || object->keyring == NULL || has_chosen_keys(object->access) ||
        hr_keyring_is_at_fault()) {
        return rc;
    }
    struct hr_saved_error refusal;
    hr_error_save(&refusal);
    hr_keyring_release(object->keyring);
    object->keyring = NULL;
    rc = hr_http_store.probe(object, settings, cancel);
    return rc == 0 || rc == -ECANCELED || rc == -ECHILD ? rc : hr_error_restore(&refusal);
}

const struct hr_remote_store hr_s3_store = {.open = open_object,
                                            .address = address,
                                            .sign = sign,
                                            .relocate = relocate,
                                            .probe = probe,
                                            .list_page = hr_s3_list_page};
