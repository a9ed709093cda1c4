/* The options, headers and keys with which a caller reaches servers. */
#ifndef HR_REMOTE_HTTP_ACCESS_H
#define HR_REMOTE_HTTP_ACCESS_H

#include "base/array.h"
#include "base/text.h"
#include "headrace/remote.h"

enum hr_access_option {
    HR_ACCESS_KEY_ID,
    HR_ACCESS_SECRET_KEY,
    HR_ACCESS_SESSION_TOKEN,
    HR_ACCESS_PROFILE,
    HR_ACCESS_ANONYMOUS,
    HR_ACCESS_REGION,
    HR_ACCESS_ENDPOINT,
    HR_ACCESS_CONFIGURED_ENDPOINT,
    HR_ACCESS_ADDRESSING_STYLE, /* "auto", "path" or "virtual" */
    HR_ACCESS_REQUESTER_PAYS,
    HR_ACCESS_TOKEN, /* the hub's, and no other store's */
    HR_ACCESS_GCS_ENDPOINT,
    HR_ACCESS_USER_PROJECT,
    HR_ACCESS_ACCOUNT_NAME,
    HR_ACCESS_ACCOUNT_KEY,
    HR_ACCESS_SAS_TOKEN,
    HR_ACCESS_CONNECTION_STRING,
    HR_ACCESS_CA_FILE,
    HR_ACCESS_CACHE_DIR,
    HR_ACCESS_OPTION_COUNT
};

enum hr_token_service {
    HR_SERVICE_GOOGLE,
    HR_SERVICE_AZURE,
    HR_SERVICE_COUNT
};

/* As in hr_key_request. */
static inline const char *hr_service_name(enum hr_token_service service)
{
    return service == HR_SERVICE_GOOGLE ? "gs" : "azure";
}

struct hr_remote {
    char *options[HR_ACCESS_OPTION_COUNT]; /* NULL where unset */
    struct hr_array headers;               /* of "name:value", with the name in lower case */
    struct hr_keyring *keyring;            /* for the keys from a callback, or NULL */
    struct hr_keyring *token_keyrings[HR_SERVICE_COUNT]; /* the same for tokens */
};

static inline const char *hr_access_header(const hr_remote *remote, size_t index)
{
    return ((char *const *)remote->headers.items)[index];
}

/* The rest of the caller's first header that starts with `prefix`, such as "range:", or NULL. */
const char *hr_access_find_header(const hr_remote *remote, const char *prefix);

/* Whether a header's line holds the key with which a server is to encrypt objects. */
bool hr_is_customer_key(const char *line);

/* The first such line of the caller's, or NULL. */
const char *hr_access_customer_key(const hr_remote *remote);

/*
 * Removes the headers that start with x-amz-, x-goog- or x-ms-, which may hold another service's
 * keys. `own` has the prefixes to keep, with spaces between them.
 */
void hr_access_drop_foreign_headers(hr_remote *remote, const char *own);

/* Adds the caller's headers, each with a newline. */
void hr_access_add_headers(const hr_remote *remote, struct hr_text *lines);

/* Whether the text can be a header's value: it has no control character. */
bool hr_is_header_text(const char *text);

/* The first of the variables that is set and not empty, or NULL. The list ends with NULL. */
const char *hr_first_variable(const char *const *names);
#define HR_FIRST_VARIABLE(...) hr_first_variable((const char *const[]){__VA_ARGS__, NULL})

#endif
