/* Google Cloud Storage, through its JSON API, which the emulators serve too. */
#include <stdio.h>
#include <string.h>

#include "remote/http/date.h"
#include "remote/http/json.h"
#include "remote/http/url.h"
#include "remote/stores/bearer.h"
#include "remote/stores/stores.h"

#define BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"
#define MAX_CREDENTIALS_FILE HR_MIB

#define fail_listing() hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply is not a listing of objects")

struct gcs_state {
    struct hr_bearer bearer;
    char endpoint[]; /* with no final slash */
};

static int check_url(const struct hr_object *object)
{
    struct hr_location url = hr_locate(object->url);
    if (url.host != url.authority) {
        return hr_fail_argument("a gs URL cannot hold keys; give them as options");
    }
    if (url.host + strspn(url.host, BUCKET_CHARACTERS) != url.path || *url.host == '.') {
        return hr_fail_argument("a bucket's name has only letters, digits, '-', '.' and '_'");
    }
    return object->is_folder || strlen(url.path) > 1
               ? 0
               : hr_fail_argument("the URL names a bucket, but no key");
}

/* NULL if there is none. gcsfs takes "default" for that, and a host with no scheme for http. */
static const char *emulator_of(const hr_remote *access)
{
    const char *host = HR_FIRST_VARIABLE("STORAGE_EMULATOR_HOST");
    bool counts = host != NULL && strcmp(host, "default") != 0 &&
                  access->options[HR_ACCESS_GCS_ENDPOINT] == NULL;
    return counts ? host : NULL;
}

/* In the order of Google's own client. */
static int choose_endpoint(const hr_remote *access, struct hr_text *endpoint)
{
    const char *option = access->options[HR_ACCESS_GCS_ENDPOINT];
    const char *emulator = emulator_of(access);
    const char *override = HR_FIRST_VARIABLE("API_ENDPOINT_OVERRIDE");
    const char *universe = HR_FIRST_VARIABLE("GOOGLE_CLOUD_UNIVERSE_DOMAIN");
    if (emulator != NULL) {
        hr_text_format(endpoint, "%s%s", strstr(emulator, "://") ? "" : "http://", emulator);
    } else if (option != NULL || override != NULL) {
        hr_text_add(endpoint, option != NULL ? option : override);
    } else {
        hr_text_format(endpoint, "https://storage.%s", universe ? universe : "googleapis.com");
    }
    int rc = hr_text_check(endpoint);
    if (rc != 0) {
        return rc;
    }
    endpoint->length -= hr_ends_with(endpoint->data, "/");
    return hr_url_check_endpoint(endpoint->data, emulator != NULL ? "STORAGE_EMULATOR_HOST"
                                                                  : "Cloud Storage's endpoint");
}

/* Names the file of application default credentials, or gives NULL if none is configured. */
static const char *read_credentials(struct hr_text *text)
{
    const char *named = HR_FIRST_VARIABLE("GOOGLE_APPLICATION_CREDENTIALS");
    if (named != NULL) {
        (void)hr_text_read_file(text, named, MAX_CREDENTIALS_FILE);
        return "GOOGLE_APPLICATION_CREDENTIALS";
    }
    const char *folder = HR_FIRST_VARIABLE("CLOUDSDK_CONFIG");
    const char *home = HR_FIRST_VARIABLE("HOME");
    struct hr_text path = {0};
    if (folder != NULL || home != NULL) {
        hr_text_format(&path, "%s%s/application_default_credentials.json", folder ? folder : home,
                       folder ? "" : "/.config/gcloud");
    }
    bool exists = path.length > 0 && hr_text_read_file(text, path.data, MAX_CREDENTIALS_FILE) == 0;
    free(path.data);
    return exists ? "gcloud's application_default_credentials.json" : NULL;
}

/*
 * Like Google's client, it gives an emulator no default credentials. One that then refuses is no
 * mere emulator, and gets those that the variable names: as an option, its address is like any
 * other.
 */
static int withhold_credentials(hr_remote *access, struct gcs_state *state)
{
    if (HR_FIRST_VARIABLE("GOOGLE_APPLICATION_CREDENTIALS") == NULL) {
        return 0;
    }
    state->bearer.source = HR_BEARER_WITHHELD;
    return hr_remote_set(access, "gcs_endpoint", state->endpoint);
}

static int choose_credentials(struct hr_object *object)
{
    static const char *const variables[] = {"GOOGLE_",      "GCE_",  "CLOUDSDK_",
                                            "NO_GCE_CHECK", "HOME=", NULL};
    if (hr_bearer_take_callers(object)) {
        return 0;
    }
    struct gcs_state *state = object->state;
    if (emulator_of(object->access) != NULL) {
        return withhold_credentials(object->access, state);
    }
    struct hr_text file = {0};
    struct hr_key_setup setup = {.variables = variables, .role = read_credentials(&file)};
    setup.files = file.data;
    int rc = hr_bearer_take_providers(object, state->endpoint, NULL, &setup);
    free(file.data);
    return rc;
}

static int open_object(struct hr_object *object)
{
    hr_access_drop_foreign_headers(object->access, "x-goog-");
    struct hr_text endpoint = {0};
    int rc = check_url(object);
    rc = rc != 0 ? rc : choose_endpoint(object->access, &endpoint);
    struct gcs_state *state = rc == 0 ? calloc(1, sizeof *state + endpoint.length + 1) : NULL;
    if (state != NULL) {
        state->bearer.service = HR_SERVICE_GOOGLE;
        snprintf(state->endpoint, endpoint.length + 1, "%s", endpoint.data);
        object->state = state;
        rc = choose_credentials(object);
    }
    free(endpoint.data);
    return rc == 0 && state == NULL ? hr_fail_no_memory() : rc;
}

static void address(const struct hr_object *object, const char *parameters, struct hr_text *url)
{
    const struct gcs_state *state = object->state;
    struct hr_location given = hr_locate(object->url);
    hr_text_format(url, "%s%s/storage/v1/b/%.*s/o", state->endpoint,
                   object->is_folder ? "" : "/download", (int)(given.path - given.host),
                   given.host);
    if (!object->is_folder) {
        hr_text_add(url, "/");
        hr_url_add(url, given.path + 1, HR_ESCAPE_VALUE);
    }
    hr_url_add_query(url, parameters != NULL ? parameters : "alt=media");
    const char *payer = object->access->options[HR_ACCESS_USER_PROJECT];
    if (payer != NULL && *payer != '\0') {
        hr_text_add(url, "&userProject=");
        hr_url_add(url, payer, HR_ESCAPE_VALUE);
    }
}

static int sign(const struct hr_object *object, const char *method, const char *url,
                const hr_credentials *keys, struct hr_text *headers)
{
    const char *quota_project = keys->region;
    if (*quota_project != '\0' && hr_is_header_text(quota_project) &&
        hr_access_find_header(object->access, "x-goog-user-project:") == NULL) {
        hr_text_format(headers, "x-goog-user-project:%s\n", quota_project);
    }
    return hr_bearer_sign(object, method, url, keys, headers);
}

/* The JSON API's ETag changes with the metadata too, and some emulators give none. */
static int review(struct hr_exchange *exchange)
{
    struct hr_reply *reply = &exchange->reply;
    char generation[32];
    if (hr_reply_header(reply, "x-goog-generation", generation, sizeof generation)) {
        snprintf(reply->etag, sizeof reply->etag, "\"%s\"", generation);
    }
    return 0;
}

/* `item` is an object's description, or the string that is a folder's prefix. */
static int visit_item(json_object *item, bool is_folder, const char *folder_key,
                      const struct hr_folder_query *query)
{
    const char *key = hr_json_string(is_folder ? item : json_object_object_get(item, "name"));
    int64_t size = is_folder ? 0 : json_object_get_int64(json_object_object_get(item, "size"));
    if (key == NULL || size < 0) {
        return fail_listing();
    }
    if (!hr_starts_with(key, folder_key)) {
        return 0;
    }
    const char *rest = key + strlen(folder_key);
    char *name = strndup(rest, strlen(rest) - (is_folder && hr_ends_with(rest, "/")));
    const char *updated = hr_json_string_in(item, "updated");
    struct hr_folder_entry entry = {.name = name, .is_folder = is_folder, .size = (uint64_t)size};
    hr_parse_iso_date(updated != NULL ? updated : "", &entry.modified);
    int rc = name != NULL ? query->visit(query->argument, &entry) : hr_fail_no_memory();
    free(name);
    return rc;
}

/* A page leaves out a list that would be empty. */
static int visit_items(json_object *items, bool are_folders, const char *folder_key,
                       const struct hr_folder_query *query)
{
    int rc = items == NULL || json_object_is_type(items, json_type_array) ? 0 : fail_listing();
    for (size_t i = 0; rc == 0 && items != NULL && i < json_object_array_length(items); i++) {
        rc = visit_item(json_object_array_get_idx(items, i), are_folders, folder_key, query);
    }
    return rc;
}

static int parse_page(const char *text, const char *folder_key, const struct hr_folder_query *query,
                      struct hr_text *next)
{
    json_object *page = text != NULL ? json_tokener_parse(text) : NULL;
    json_object *token = json_object_object_get(page, "nextPageToken");
    bool is_sound = json_object_is_type(page, json_type_object) &&
                    json_object_object_get(page, "error") == NULL &&
                    (token == NULL || hr_json_string(token) != NULL);
    int rc = is_sound ? 0 : fail_listing();
    rc = rc < 0 ? rc : visit_items(json_object_object_get(page, "items"), false, folder_key, query);
    rc = rc < 0 ? rc
                : visit_items(json_object_object_get(page, "prefixes"), true, folder_key, query);
    next->length = 0;
    hr_text_add(next, rc == 0 && token != NULL ? json_object_get_string(token) : "");
    json_object_put(page);
    return rc;
}

static int list_page(struct hr_object *folder, const struct hr_folder_query *query,
                     struct hr_text *next)
{
    const char *key = hr_locate(folder->url).path + 1;
    struct hr_text parameters = {0};
    hr_text_add(&parameters, "fields=");
    hr_url_add(&parameters, "items(name,size,updated),prefixes,nextPageToken", HR_ESCAPE_VALUE);
    hr_text_add(&parameters, query->is_deep ? "&prefix=" : "&delimiter=%2F&prefix=");
    hr_url_add(&parameters, key, HR_ESCAPE_VALUE);
    hr_url_add(&parameters, query->prefix, HR_ESCAPE_VALUE);
    if (next->length > 0) {
        hr_text_add(&parameters, "&pageToken=");
        hr_url_add(&parameters, next->data, HR_ESCAPE_VALUE);
    }
    struct hr_text page = {0};
    int rc = hr_text_check(&parameters);
    rc = rc != 0 ? rc : hr_bearer_fetch_page(folder, parameters.data, query, &page);
    rc = rc != 0 ? rc : parse_page(page.data, key, query, next);
    free(page.data);
    free(parameters.data);
    return rc;
}

const struct hr_remote_store hr_gcs_store = {.open = open_object,
                                             .address = address,
                                             .add_headers = hr_bearer_add_headers,
                                             .sign = sign,
                                             .review = review,
                                             .probe = hr_bearer_probe,
                                             .list_page = list_page};
