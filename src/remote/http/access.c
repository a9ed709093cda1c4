#include "remote/http/access.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "remote/http/keyring.h"

static const char *const option_names[HR_ACCESS_OPTION_COUNT] = {
    [HR_ACCESS_KEY_ID] = "access_key_id",
    [HR_ACCESS_SECRET_KEY] = "secret_access_key",
    [HR_ACCESS_SESSION_TOKEN] = "session_token",
    [HR_ACCESS_PROFILE] = "profile",
    [HR_ACCESS_ANONYMOUS] = "anonymous",
    [HR_ACCESS_REGION] = "region",
    [HR_ACCESS_ENDPOINT] = "endpoint",
    [HR_ACCESS_ADDRESSING_STYLE] = "addressing_style",
    [HR_ACCESS_REQUESTER_PAYS] = "requester_pays",
    [HR_ACCESS_TOKEN] = "token",
    [HR_ACCESS_GCS_ENDPOINT] = "gcs_endpoint",
    [HR_ACCESS_USER_PROJECT] = "user_project",
    [HR_ACCESS_ACCOUNT_NAME] = "account_name",
    [HR_ACCESS_ACCOUNT_KEY] = "account_key",
    [HR_ACCESS_SAS_TOKEN] = "sas_token",
    [HR_ACCESS_CONNECTION_STRING] = "connection_string",
    [HR_ACCESS_CA_FILE] = "ca_file",
    [HR_ACCESS_CACHE_DIR] = "cache_dir",
    [HR_ACCESS_CONFIGURED_ENDPOINT] = "configured_endpoint",
};

/* With another value for any of these, a reply could hold other bytes than those asked for. */
static const char *const own_headers[] = {
    "accept-encoding", "content-length",    "host",       "range",
    "if-range",        "transfer-encoding", "x-amz-date", "x-amz-content-sha256",
};

#define NAME_CHARACTERS                                                                            \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

const char *hr_access_find_header(const hr_remote *remote, const char *prefix)
{
    for (size_t i = 0; i < remote->headers.count; i++) {
        const char *header = hr_access_header(remote, i);
        if (hr_starts_with(header, prefix)) {
            return header + strlen(prefix);
        }
    }
    return NULL;
}

bool hr_is_customer_key(const char *line)
{
    return hr_starts_with(line, "x-amz-server-side-encryption-customer-key:") ||
           hr_starts_with(line, "x-goog-encryption-key:") ||
           hr_starts_with(line, "x-ms-encryption-key:");
}

const char *hr_access_customer_key(const hr_remote *remote)
{
    for (size_t i = 0; i < remote->headers.count; i++) {
        if (hr_is_customer_key(hr_access_header(remote, i))) {
            return hr_access_header(remote, i);
        }
    }
    return NULL;
}

void hr_access_drop_foreign_headers(hr_remote *remote, const char *own)
{
    static const char *const families[] = {"x-amz-", "x-goog-", "x-ms-"};
    char **lines = (char **)remote->headers.items;
    size_t kept = 0;
    for (size_t i = 0; i < remote->headers.count; i++) {
        bool is_foreign = false;
        for (size_t k = 0; k < HR_COUNT_OF(families); k++) {
            is_foreign |=
                hr_starts_with(lines[i], families[k]) && !hr_has_word(own, " ", families[k]);
        }
        if (is_foreign) {
            free(lines[i]);
        } else {
            lines[kept++] = lines[i];
        }
    }
    remote->headers.count = kept;
}

void hr_access_add_headers(const hr_remote *remote, struct hr_text *lines)
{
    for (size_t i = 0; i < remote->headers.count; i++) {
        hr_text_format(lines, "%s\n", hr_access_header(remote, i));
    }
}

bool hr_is_header_text(const char *text)
{
    for (; *text != '\0'; text++) {
        if ((unsigned char)*text < ' ' || *text == 0x7F) {
            return false;
        }
    }
    return true;
}

const char *hr_first_variable(const char *const *names)
{
    for (; *names != NULL; names++) {
        const char *value = getenv(*names);
        if (value != NULL && *value != '\0') {
            return value;
        }
    }
    return NULL;
}

static int replace(char **place, const char *value)
{
    char *copy = value != NULL ? strdup(value) : NULL;
    if (copy == NULL && value != NULL) {
        return hr_fail_no_memory();
    }
    free(*place);
    *place = copy;
    return 0;
}

int hr_remote_new(const hr_remote *parent, hr_remote **created)
{
    hr_remote *remote = calloc(1, sizeof *remote);
    int rc = remote != NULL ? 0 : hr_fail_no_memory();
    if (rc == 0 && parent != NULL) {
        remote->keyring = hr_keyring_retain(parent->keyring);
        for (size_t i = 0; i < HR_SERVICE_COUNT; i++) {
            remote->token_keyrings[i] = hr_keyring_retain(parent->token_keyrings[i]);
        }
        for (size_t i = 0; rc == 0 && i < HR_ACCESS_OPTION_COUNT; i++) {
            rc = replace(&remote->options[i], parent->options[i]);
        }
        for (size_t i = 0; rc == 0 && i < parent->headers.count; i++) {
            rc = hr_array_keep(&remote->headers, strdup(hr_access_header(parent, i)));
        }
    }
    if (rc < 0) {
        hr_remote_free(remote);
    }
    *created = rc == 0 ? remote : NULL;
    return rc;
}

void hr_remote_free(hr_remote *remote)
{
    if (remote == NULL) {
        return;
    }
    for (size_t i = 0; i < HR_ACCESS_OPTION_COUNT; i++) {
        free(remote->options[i]);
    }
    hr_array_free_kept(&remote->headers);
    hr_keyring_release(remote->keyring);
    for (size_t i = 0; i < HR_SERVICE_COUNT; i++) {
        hr_keyring_release(remote->token_keyrings[i]);
    }
    free(remote);
}

/* Of the ways to give keys, the last one counts. */
static void supersede_keys(hr_remote *remote, bool also_literal_ones)
{
    hr_keyring_release(remote->keyring);
    remote->keyring = NULL;
    replace(&remote->options[HR_ACCESS_ANONYMOUS], NULL);
    for (size_t i = HR_ACCESS_KEY_ID; also_literal_ones && i <= HR_ACCESS_SESSION_TOKEN; i++) {
        replace(&remote->options[i], NULL);
    }
}

static void supersede_azures_keys(hr_remote *remote)
{
    hr_keyring_release(remote->token_keyrings[HR_SERVICE_AZURE]);
    remote->token_keyrings[HR_SERVICE_AZURE] = NULL;
    replace(&remote->options[HR_ACCESS_ANONYMOUS], NULL);
    replace(&remote->options[HR_ACCESS_ACCOUNT_KEY], NULL);
    replace(&remote->options[HR_ACCESS_SAS_TOKEN], NULL);
}

int hr_remote_set(hr_remote *remote, const char *name, const char *value)
{
    size_t index = 0;
    while (index < HR_ACCESS_OPTION_COUNT &&
           (name == NULL || strcmp(name, option_names[index]) != 0)) {
        index++;
    }
    if (index == HR_ACCESS_OPTION_COUNT) {
        return hr_fail_argument("there is no remote option named '%.64s'",
                                name != NULL ? name : "");
    }
    if (value != NULL && !hr_is_header_text(value)) {
        return hr_fail_argument("the remote option %s has a control character", name);
    }
    bool is_switch = index == HR_ACCESS_ANONYMOUS || index == HR_ACCESS_REQUESTER_PAYS;
    if (is_switch && value != NULL && strcasecmp(value, "true") != 0) {
        return strcasecmp(value, "false") == 0
                   ? replace(&remote->options[index], NULL)
                   : hr_fail_argument("the remote option %s must be true or false", name);
    }
    if (index == HR_ACCESS_ADDRESSING_STYLE && value != NULL &&
        !hr_has_word("auto path virtual", " ", value)) {
        return hr_fail_argument("the remote option addressing_style must be auto, path or virtual");
    }
    if (value != NULL && (index == HR_ACCESS_KEY_ID || index == HR_ACCESS_PROFILE)) {
        supersede_keys(remote, index == HR_ACCESS_PROFILE);
    }
    if (value != NULL && index == HR_ACCESS_PROFILE) {
        replace(&remote->options[HR_ACCESS_CONFIGURED_ENDPOINT], NULL);
    }
    if (value != NULL && (index == HR_ACCESS_ACCOUNT_KEY || index == HR_ACCESS_SAS_TOKEN)) {
        supersede_azures_keys(remote);
    }
    return replace(&remote->options[index], value);
}

static int check_header(const char *name, const char *value)
{
    if (name == NULL || *name == '\0' || name[strspn(name, NAME_CHARACTERS)] != '\0') {
        /* The name is not shown, since it may be a whole header line with a secret. */
        return hr_fail_argument("a header's name is empty, or has a character that HTTP forbids");
    }
    for (size_t i = 0; i < HR_COUNT_OF(own_headers); i++) {
        if (strcasecmp(name, own_headers[i]) == 0) {
            return hr_fail_argument("the header %s is Headrace's own to set", name);
        }
    }
    return value == NULL || hr_is_header_text(value)
               ? 0
               : hr_fail_argument("the header %.64s has a control character", name);
}

static void remove_header(hr_remote *remote, const char *name)
{
    char **lines = (char **)remote->headers.items;
    for (size_t i = 0; i < remote->headers.count; i++) {
        if (strncasecmp(lines[i], name, strlen(name)) == 0 && lines[i][strlen(name)] == ':') {
            free(lines[i]);
            lines[i] = lines[--remote->headers.count];
            return;
        }
    }
}

int hr_remote_set_header(hr_remote *remote, const char *name, const char *value)
{
    int rc = check_header(name, value);
    if (rc != 0) {
        return rc;
    }
    remove_header(remote, name);
    if (value == NULL) {
        return 0;
    }
    char *line;
    if (asprintf(&line, "%s:%s", name, value + strspn(value, " ")) < 0) {
        return hr_fail_no_memory();
    }
    for (char *at = line; *at != ':'; at++) {
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at + ('a' - 'A') : *at);
    }
    return hr_array_keep(&remote->headers, line);
}

int hr_remote_set_credentials(hr_remote *remote, bool (*fetch)(void *, hr_credentials *),
                              void (*release)(void *), void *user_data)
{
    if (fetch == NULL) {
        return hr_fail_argument("the callback for credentials is NULL");
    }
    struct hr_keyring *keyring = hr_keyring_new((struct hr_key_source){
        .fetch = fetch, .release = release, .user_data = user_data, .may_block = true});
    if (keyring == NULL) {
        return hr_fail_no_memory();
    }
    supersede_keys(remote, true);
    remote->keyring = keyring;
    return 0;
}

int hr_remote_set_token_source(hr_remote *remote, const char *service,
                               bool (*fetch)(void *, hr_credentials *), void (*release)(void *),
                               void *user_data)
{
    enum hr_token_service index = HR_SERVICE_GOOGLE;
    while (index < HR_SERVICE_COUNT &&
           (service == NULL || strcmp(service, hr_service_name(index)) != 0)) {
        index++;
    }
    if (index == HR_SERVICE_COUNT || fetch == NULL) {
        return hr_fail_argument("a source of tokens needs a callback, and the service gs or azure");
    }
    struct hr_keyring *keyring = hr_keyring_new((struct hr_key_source){
        .fetch = fetch, .release = release, .user_data = user_data, .may_block = true});
    if (keyring == NULL) {
        return hr_fail_no_memory();
    }
    hr_keyring_release(remote->token_keyrings[index]);
    remote->token_keyrings[index] = keyring;
    return replace(&remote->options[HR_ACCESS_ANONYMOUS], NULL);
}
