#include "remote/stores/stores.h"

#include <string.h>

#include "base/location.h"
#include "remote/http/url.h"

/* The first row with a URL's scheme and the start of its path gives the store. */
static const struct {
    enum hr_scheme scheme;
    const char *path;
    const struct hr_remote_store *store;
} stores[] = {
    {HR_SCHEME_S3, "", &hr_s3_store},
    {HR_SCHEME_HF, "", &hr_hub_store},
    {HR_SCHEME_GS, "", &hr_gcs_store},
    {HR_SCHEME_GCS, "", &hr_gcs_store},
    {HR_SCHEME_WEBHDFS, "", &hr_webhdfs_store},
    {HR_SCHEME_SWEBHDFS, "", &hr_webhdfs_store},
    {HR_SCHEME_HTTP, "/webhdfs/v1/", &hr_webhdfs_store},
    {HR_SCHEME_HTTPS, "/webhdfs/v1/", &hr_webhdfs_store},
};

/* Any other URL is Azure's, or else plain HTTP. */
static const struct hr_remote_store *store_of(const struct hr_location *url)
{
    for (size_t i = 0; i < HR_COUNT_OF(stores); i++) {
        if (stores[i].scheme == url->scheme && hr_starts_with(url->path, stores[i].path)) {
            return stores[i].store;
        }
    }
    return hr_azure_serves(url) ? &hr_azure_store : &hr_http_store;
}

static int check_authority(const struct hr_location *url)
{
    if (url->path == url->host && url->scheme != HR_SCHEME_HF) {
        return hr_fail_argument("the URL has no %s", url->is_bucket ? "bucket" : "host");
    }
    return !url->is_bucket && strcspn(url->authority, "/?#") < (size_t)(url->host - url->authority)
               ? hr_fail_argument("a /, ? or # in the URL's password must be percent-encoded")
               : 0;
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

static int create(const char *url, const hr_remote *remote, bool is_folder,
                  struct hr_object **created)
{
    *created = NULL;
    struct hr_location location = hr_locate(url);
    int rc = check_authority(&location);
    rc = rc < 0 ? rc : hr_curl_load();
    if (rc != 0) {
        return rc;
    }
    struct hr_object *object = calloc(1, sizeof *object);
    if (object == NULL) {
        return hr_fail_no_memory();
    }
    object->store = store_of(&location);
    object->url = strdup(url);
    object->is_folder = is_folder;
    rc = object->url != NULL ? hr_remote_new(remote, &object->access) : hr_fail_no_memory();
    if (rc == 0 && object->store->open != NULL) {
        rc = object->store->open(object);
    }
    rc = rc != 0 ? rc : complete_access(object->access);
    if (rc != 0) {
        hr_object_free(object);
        return rc;
    }
    *created = object;
    return 0;
}

int hr_object_new(const char *url, const hr_remote *remote, struct hr_object **object)
{
    return create(url, remote, false, object);
}

int hr_object_new_folder(const char *url, const hr_remote *remote, struct hr_object **folder)
{
    *folder = NULL;
    struct hr_text with_slash = {0};
    hr_url_add_child(&with_slash, url, (size_t)(hr_locate(url).path_end - url), "");
    int rc = hr_text_check(&with_slash);
    rc = rc != 0 ? rc : create(with_slash.data, remote, true, folder);
    free(with_slash.data);
    return rc;
}

bool hr_url_can_be_listed(const char *url)
{
    struct hr_location location = hr_locate(url);
    return store_of(&location)->list_page != NULL;
}

bool hr_url_can_move(const char *url)
{
    struct hr_location location = hr_locate(url);
    return location.scheme != HR_SCHEME_NONE && store_of(&location)->pin != NULL;
}

void hr_object_free(struct hr_object *object)
{
    if (object != NULL) {
        if (object->start != NULL) {
            hr_reply_clear(&object->start->reply);
        }
        free(object->start);
        hr_keyring_release(object->keyring);
        hr_remote_free(object->access);
        free(object->state);
        free(object->url);
        free(object->local_path);
        free(object->cache_name.data);
        free(object->head);
        free(object->target);
        free(object->shortcut);
        free(object);
    }
}

int hr_url_pin(const char *url, const hr_remote *remote, const struct hr_settings *settings,
               const struct hr_cancel_check *cancel, char **pinned)
{
    struct hr_location location = hr_locate(url);
    struct hr_text text = {0};
    int rc = 0;
    if (store_of(&location)->pin == NULL) {
        hr_text_add(&text, url);
    } else {
        struct hr_object *object;
        rc = hr_object_new(url, remote, &object);
        rc = rc != 0 ? rc : object->store->pin(object, settings, cancel, &text);
        hr_object_free(object);
    }
    rc = rc != 0 ? rc : hr_text_check(&text);
    *pinned = rc == 0 ? text.data : NULL;
    if (rc != 0) {
        free(text.data);
    }
    return rc;
}

int hr_object_new_for_upload(const char *url, const hr_remote *remote, struct hr_object **object)
{
    return hr_locate(url).scheme == HR_SCHEME_S3
               ? hr_object_new(url, remote, object)
               : hr_fail(HR_ERROR_SYSTEM, EROFS, "of all URLs, only s3:// can be written");
}
