/* Amazon S3, and the servers that imitate it. */
#include "remote/stores/s3/s3.h"

#include <stdio.h>
#include <string.h>

#include "remote/http/url.h"
#include "remote/stores/s3/address.h"
#include "remote/stores/s3/chain.h"
#include "remote/stores/s3/express.h"
#include "remote/stores/s3/headers.h"
#include "remote/stores/s3/listing.h"
#include "remote/stores/s3/signature.h"
#include "remote/stores/stores.h"
#include "remote/stores/unsigned.h"

#define BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static bool has_suffix(const struct hr_location *bucket, const char *suffix)
{
    return (size_t)(bucket->path - bucket->host) > strlen(suffix) &&
           hr_starts_with(bucket->path - strlen(suffix), suffix);
}

bool hr_s3_is_express(const struct hr_object *object)
{
    struct hr_location url = hr_locate(object->url);
    /* The second is an access point's. */
    return url.scheme == HR_SCHEME_S3 &&
           (has_suffix(&url, "--x-s3") || has_suffix(&url, "--xa-s3"));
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

/* As in release 0.1.0, so that its cached copies are still found. */
static int set_cache_name(struct hr_object *object, const char *endpoint)
{
    hr_text_format(&object->cache_name, "%s\n%s", object->url, endpoint != NULL ? endpoint : "");
    return hr_text_check(&object->cache_name);
}

static bool has_chosen_keys(const hr_remote *access)
{
    return access->keyring != NULL || access->options[HR_ACCESS_KEY_ID] != NULL ||
           access->options[HR_ACCESS_SECRET_KEY] != NULL ||
           access->options[HR_ACCESS_PROFILE] != NULL;
}

/* Google's servers speak S3's protocol too. */
static void drop_others_headers(hr_remote *access)
{
    const char *endpoint = access->options[HR_ACCESS_ENDPOINT];
    bool is_googles = endpoint != NULL && (hr_ends_with(endpoint, ".googleapis.com") ||
                                           hr_ends_with(endpoint, ".googleapis.com/"));
    hr_access_drop_foreign_headers(access, is_googles ? "x-amz- x-goog-" : "x-amz-");
    /* Beside S3's own options, it is for another server. */
    if (has_chosen_keys(access) && access->options[HR_ACCESS_ANONYMOUS] == NULL) {
        hr_remote_set_header(access, "authorization", NULL);
    }
}

static int open_object(struct hr_object *object)
{
    hr_remote *access = object->access;
    struct hr_aws_variant variant = {0};
    int rc = check_url(object->url, object->is_folder);
    rc = rc < 0 ? rc : hr_aws_complete(access, &variant);
    const char *endpoint = access->options[HR_ACCESS_ENDPOINT];
    rc = rc == 0 && endpoint != NULL ? hr_url_check_endpoint(endpoint, "the S3 endpoint") : rc;
    drop_others_headers(access);
    rc = rc < 0 ? rc : hr_s3_place_object(object, variant);
    rc = rc < 0 ? rc : hr_s3_complete_headers(access);
    rc = rc < 0 ? rc : set_cache_name(object, endpoint);
    if (rc < 0 || access->options[HR_ACCESS_ANONYMOUS] != NULL) {
        return rc;
    }
    return hr_aws_keyring(access,
                          variant.is_region_assumed ? NULL : access->options[HR_ACCESS_REGION],
                          &object->keyring);
}

static int trade_keys(const struct hr_object *object, const struct hr_settings *settings,
                      struct hr_key_claim *claim, hr_credentials *keys)
{
    if (hr_s3_suggest_region(object, keys->region)) {
        return HR_KEYS_PENDING; /* the request is addressed again */
    }
    return hr_s3_is_express(object) && keys->access_key_id[0] != '\0'
               ? hr_express_trade_keys(object, settings, claim, keys)
               : 0;
}

static bool is_in_region(const char *text, const char *region)
{
    struct hr_location url = hr_locate(text);
    char label[HR_S3_REGION_SIZE + 2];
    int length = snprintf(label, sizeof label, ".%s.", region);
    return memmem(url.host, (size_t)(url.path - url.host), label, (size_t)length) != NULL;
}

int hr_s3_sign(const struct hr_object *object, const char *method, const char *url,
               const hr_credentials *keys, struct hr_text *headers)
{
    if (keys->access_key_id[0] == '\0') {
        return 0;
    }
    struct hr_s3_place place = hr_s3_place_of(object);
    /* Another thread has learnt the region meanwhile, and the old host would name its own. */
    if (object->access->options[HR_ACCESS_ENDPOINT] == NULL && !is_in_region(url, place.region)) {
        return HR_KEYS_PENDING;
    }
    bool is_express = hr_s3_is_express(object);
    struct hr_signing request = {.method = method,
                                 .url = url,
                                 .region = place.region,
                                 .keys = keys,
                                 .now = time(NULL) + place.clock_offset,
                                 .is_express = is_express,
                                 .is_in_session = is_express && object->store->trade_keys != NULL};
    return hr_sign(&request, headers);
}

/* Only a role's keys come with their expiry. */
static bool has_role(const struct hr_object *object)
{
    struct hr_saved_error error;
    hr_error_save(&error);
    hr_credentials keys = {0};
    bool has_expiry = object->keyring != NULL &&
                      hr_keyring_get(object->keyring, &(struct hr_key_claim){0}, &keys) == 0 &&
                      keys.expires_at != 0;
    explicit_bzero(&keys, sizeof keys);
    hr_error_restore(&error);
    return has_expiry;
}

static void explain(const struct hr_exchange *exchange)
{
    if (hr_reply_has_code(&exchange->reply, "ExpiredToken") && has_role(exchange->object)) {
        exchange->object->has_expired_role = true;
    }
    hr_s3_suggest_style(exchange);
}

/* If the environment's keys were refused, drops them for a second try: the bucket may be public. */
static bool turn_unsigned(struct hr_object *object, int rc, struct hr_saved_error *refusal)
{
    if (object->keyring == NULL || !hr_were_keys_refused(object->keyring, rc, refusal) ||
        has_chosen_keys(object->access) || object->has_expired_role || hr_s3_is_express(object)) {
        return false;
    }
    hr_keyring_release(object->keyring);
    object->keyring = NULL;
    return true;
}

static int probe(struct hr_object *object, const struct hr_settings *settings,
                 const struct hr_cancel_check *cancel)
{
    struct hr_saved_error refusal;
    int rc = hr_http_store.probe(object, settings, cancel);
    return turn_unsigned(object, rc, &refusal)
               ? hr_conclude_unsigned(hr_http_store.probe(object, settings, cancel), &refusal)
               : rc;
}

static int list_page(struct hr_object *folder, const struct hr_folder_query *query,
                     struct hr_text *next)
{
    struct hr_saved_error refusal;
    bool is_first = next->length == 0;
    int rc = hr_s3_list_page(folder, query, next);
    if (!is_first || !turn_unsigned(folder, rc, &refusal)) {
        return rc;
    }
    next->length = 0;
    return hr_conclude_unsigned(hr_s3_list_page(folder, query, next), &refusal);
}

const struct hr_remote_store hr_s3_store = {.open = open_object,
                                            .address = hr_s3_address,
                                            .add_headers = hr_s3_add_headers,
                                            .trade_keys = trade_keys,
                                            .sign = hr_s3_sign,
                                            .relocate = hr_s3_relocate,
                                            .explain = explain,
                                            .probe = probe,
                                            .list_page = list_page};
