/* Azure Blob Storage. An account with a hierarchical namespace is read through the same API. */
#include <string.h>

#include "remote/http/url.h"
#include "remote/stores/azure/listing.h"
#include "remote/stores/azure/shared_key.h"
#include "remote/stores/bearer.h"
#include "remote/stores/stores.h"

/* Tokens need 2017-11-09, and a listing of any name 2021-02-12. */
#define API_VERSION "2021-08-06"

struct azure_state {
    struct hr_bearer bearer;
    struct hr_azure_account account; /* empty for an http or https URL */
};

/* Each part points into the object's URL. */
struct parts {
    const char *host, *host_end; /* the account's; it may be empty */
    const char *container, *container_end;
    const char *key, *key_end;
};

/* The forms are CONTAINER/KEY, CONTAINER@HOST/KEY and HOST/CONTAINER/KEY. */
static struct parts split(const struct hr_location *url)
{
    size_t length = (size_t)(url->path - url->host);
    const char *at = memchr(url->host, '@', length);
    struct parts parts = {url->host, url->host, url->host, url->path, url->path, url->path_end};
    if (at != NULL) {
        parts.container_end = at;
        parts.host = at + 1;
        parts.host_end = url->path;
    } else if (hr_url_is_http(url) || memchr(url->host, '.', length) != NULL) {
        bool is_emulator = hr_url_is_http(url) && !hr_azure_is_blob_host(url->host, length);
        parts.host_end = url->path;
        parts.container = is_emulator ? strchr(url->path + 1, '/') : url->path;
        parts.container += parts.container < url->path_end;
        const char *slash = memchr(parts.container, '/', (size_t)(url->path_end - parts.container));
        parts.key = parts.container_end = slash != NULL ? slash : url->path_end;
    }
    parts.key += parts.key < parts.key_end;
    return parts;
}

static int check_url(const struct hr_object *object, const struct hr_location *url,
                     const struct parts *parts)
{
    if (url->host != url->authority) {
        return hr_fail_argument("an Azure URL cannot hold a password; give keys as options");
    }
    if (parts->container == parts->container_end || *parts->container == '.') {
        return hr_fail_argument("the URL names no container");
    }
    return object->is_folder || parts->key < parts->key_end
               ? 0
               : hr_fail_argument("the URL names a container, but no blob");
}

static int take_providers(struct hr_object *object, const struct hr_azure_account *account)
{
    static const char *const variables[] = {"AZURE_", "IDENTITY_", "MSI_", "IMDS_", "HOME=", NULL};
    static const char *const identities[] = {"AZURE_STORAGE_CLIENT_SECRET",
                                             "AZURE_CLIENT_SECRET",
                                             "AZURE_CLIENT_CERTIFICATE_PATH",
                                             "AZURE_FEDERATED_TOKEN_FILE",
                                             "IDENTITY_ENDPOINT",
                                             "MSI_ENDPOINT",
                                             "AZURE_CLIENT_ID"};
    struct hr_key_setup setup = {.variables = variables};
    for (size_t i = 0; setup.role == NULL && i < HR_COUNT_OF(identities); i++) {
        setup.role = HR_FIRST_VARIABLE(identities[i]) != NULL ? identities[i] : NULL;
    }
    return hr_bearer_take_providers(object, account->endpoint, account->name, &setup);
}

/* The account keeps its key or its SAS only if that is what is to be sent. */
static int choose_credentials(struct hr_object *object, bool has_own_sas)
{
    struct azure_state *state = object->state;
    struct hr_azure_account *account = &state->account;
    if (account->are_keys_given && object->access->options[HR_ACCESS_ANONYMOUS] == NULL) {
        /* Beside Azure's own options, it is for another server. */
        hr_remote_set_header(object->access, "authorization", NULL);
    }
    if (has_own_sas || hr_bearer_take_callers(object)) {
        account->key[0] = account->sas[0] = '\0';
        return 0;
    }
    if (account->key[0] == '\0' && account->sas[0] == '\0') {
        return take_providers(object, account);
    }
    state->bearer.source = account->are_keys_given ? HR_BEARER_GIVEN : HR_BEARER_FOUND;
    return account->key[0] != '\0' ? hr_azure_check_key(account) : 0;
}

/* An http or https URL carries its own SAS, and gets no other credentials. */
static int open_object(struct hr_object *object)
{
    struct azure_state *state = object->state = calloc(1, sizeof *state);
    if (state == NULL) {
        return hr_fail_no_memory();
    }
    state->bearer.service = HR_SERVICE_AZURE;
    hr_access_drop_foreign_headers(object->access, "x-ms-");
    struct hr_location url = hr_locate(object->url);
    struct parts parts = split(&url);
    if (hr_url_is_http(&url) && !object->is_folder) {
        return 0;
    }
    int rc = check_url(object, &url, &parts);
    if (rc != 0 || hr_url_is_http(&url)) {
        return rc;
    }
    rc = hr_azure_find_account(object->access, parts.host, (size_t)(parts.host_end - parts.host),
                               &state->account);
    return rc != 0 ? rc : choose_credentials(object, url.path_end < url.query_end);
}

static void add_sas(const struct hr_object *object, const struct hr_location *given,
                    const char *separator, struct hr_text *url)
{
    const char *sas = ((const struct azure_state *)object->state)->account.sas;
    bool is_in_url = given->path_end < given->query_end;
    if (is_in_url || *sas != '\0') {
        hr_text_add(url, separator);
        hr_url_append(url, is_in_url ? given->path_end + 1 : sas,
                      is_in_url ? given->query_end : sas + strcspn(sas, "#"), HR_ESCAPE_STRAYS);
    }
}

static void address(const struct hr_object *object, const char *parameters, struct hr_text *url)
{
    const struct azure_state *state = object->state;
    struct hr_location given = hr_locate(object->url);
    struct parts parts = split(&given);
    if (!hr_url_is_http(&given)) {
        hr_text_format(url, "%s/", state->account.endpoint);
        hr_url_append(url, parts.container, parts.container_end, HR_ESCAPE_VALUE);
        if (!object->is_folder) {
            hr_url_append(url, parts.key - 1, parts.key_end, HR_ESCAPE_PATH);
        }
    } else {
        hr_text_add(url, given.scheme == HR_SCHEME_HTTPS ? "https://" : "http://");
        hr_url_append(url, given.host, object->is_folder ? parts.container_end : parts.key_end,
                      HR_ESCAPE_STRAYS);
    }
    hr_url_add_query(url, parameters);
    add_sas(object, &given, parameters != NULL ? "&" : "?", url);
}

static void add_headers(const struct hr_object *object, const char *method, const char *parameters,
                        struct hr_text *headers)
{
    hr_bearer_add_headers(object, method, parameters, headers);
    if (hr_access_find_header(object->access, "x-ms-version:") == NULL) {
        hr_text_add(headers, "x-ms-version:" API_VERSION "\n");
    }
}

static int sign_last(const struct hr_object *object, const char *url, struct hr_text *headers)
{
    const struct azure_state *state = object->state;
    return state->account.key[0] != '\0' ? hr_azure_sign(&state->account, url, headers) : 0;
}

/* A hierarchical namespace has an empty blob for each folder. Hadoop and adlfs make them too. */
static int review(struct hr_exchange *exchange)
{
    static const char *const marks[][2] = {{"x-ms-resource-type", "directory"},
                                           {"x-ms-meta-hdi_isfolder", "true"},
                                           {"x-ms-meta-is_directory", "true"}};
    const struct hr_reply *reply = &exchange->reply;
    for (size_t i = 0; reply->status == 200 && reply->length == 0 && i < HR_COUNT_OF(marks); i++) {
        char value[16];
        if (hr_reply_header(reply, marks[i][0], value, sizeof value) &&
            strcmp(value, marks[i][1]) == 0) {
            return hr_fail_errno(EISDIR);
        }
    }
    return 0;
}

/* An empty blob refuses every range, and the refusal does not say whether it stands for a folder.
 */
static int check_empty_blob(struct hr_object *object, const struct hr_settings *settings,
                            const struct hr_cancel_check *cancel)
{
    struct hr_exchange exchange = {.object = object, .settings = settings};
    int rc = hr_exchange_run(&exchange, cancel);
    if (rc == 0 && exchange.reply.text.length > 0) {
        rc = hr_fail(HR_ERROR_SYSTEM, ESTALE, "it changed while it was being opened");
    }
    hr_reply_clear(&exchange.reply);
    return rc;
}

static int probe(struct hr_object *object, const struct hr_settings *settings,
                 const struct hr_cancel_check *cancel)
{
    int rc = hr_bearer_probe(object, settings, cancel);
    return rc == 0 && object->size == 0 ? check_empty_blob(object, settings, cancel) : rc;
}

static int list_page(struct hr_object *folder, const struct hr_folder_query *query,
                     struct hr_text *next)
{
    struct hr_location url = hr_locate(folder->url);
    struct parts parts = split(&url);
    struct hr_text key = {0};
    hr_text_format(&key, "%.*s", (int)(parts.key_end - parts.key), parts.key);
    int rc = hr_text_check(&key);
    if (rc == 0 && hr_url_is_http(&url) && !hr_url_decode(&key, false)) {
        rc = hr_fail_argument("the URL has a zero byte");
    }
    rc = rc != 0 ? rc : hr_azure_list_page(folder, key.data, query, next);
    free(key.data);
    return rc;
}

bool hr_azure_serves(const struct hr_location *url)
{
    if (!hr_url_is_http(url)) {
        return url->scheme >= HR_SCHEME_AZ;
    }
    return url->host == url->authority &&
           (hr_azure_is_blob_host(url->host, (size_t)(url->path - url->host)) ||
            hr_starts_with(url->path, "/devstoreaccount1/"));
}

const struct hr_remote_store hr_azure_store = {.open = open_object,
                                               .address = address,
                                               .add_headers = add_headers,
                                               .sign = hr_bearer_sign,
                                               .sign_last = sign_last,
                                               .review = review,
                                               .probe = probe,
                                               .list_page = list_page,
                                               .keeps_redirects = true};
