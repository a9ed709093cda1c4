#include "remote/stores/bearer.h"

#include <string.h>

#include "remote/http/url.h"
#include "remote/stores/stores.h"
#include "remote/stores/unsigned.h"

bool hr_bearer_take_callers(struct hr_object *object)
{
    struct hr_bearer *bearer = object->state;
    const hr_remote *access = object->access;
    bool is_anonymous = access->options[HR_ACCESS_ANONYMOUS] != NULL;
    if (!is_anonymous && access->token_keyrings[bearer->service] != NULL) {
        bearer->source = HR_BEARER_CALLBACK;
        object->keyring = hr_keyring_retain(access->token_keyrings[bearer->service]);
    } else if (hr_access_find_header(access, "authorization:") != NULL) {
        bearer->source = HR_BEARER_GIVEN;
    } else if (is_anonymous) {
        bearer->source = HR_BEARER_UNSIGNED;
    } else {
        return false;
    }
    return true;
}

int hr_bearer_take_providers(struct hr_object *object, const char *endpoint, const char *account,
                             const struct hr_key_setup *setup)
{
    struct hr_bearer *bearer = object->state;
    bearer->source = HR_BEARER_PROVIDER;
    if (!hr_url_is_private(endpoint)) {
        return 0;
    }
    hr_key_request request = {
        .size = sizeof request, .service = hr_service_name(bearer->service), .name = account};
    int rc = hr_provider_keyring(&request, setup, &object->keyring);
    return rc == 0 && object->keyring == NULL && setup->role != NULL
               ? hr_fail(
                     HR_ERROR_SYSTEM, EACCES,
                     "%s cannot be used, since the program has no key provider; give a callback "
                     "for tokens, or set the option anonymous",
                     setup->role)
               : rc;
}

void hr_bearer_add_headers(const struct hr_object *object, const char *method,
                           const char *parameters, struct hr_text *headers)
{
    (void)method;
    (void)parameters;
    const struct hr_bearer *bearer = object->state;
    for (size_t i = 0; i < object->access->headers.count; i++) {
        const char *line = hr_access_header(object->access, i);
        if (bearer->source != HR_BEARER_CALLBACK || !hr_starts_with(line, "authorization:")) {
            hr_text_format(headers, "%s\n", line);
        }
    }
}

int hr_bearer_sign(const struct hr_object *object, const char *method, const char *url,
                   const hr_credentials *keys, struct hr_text *headers)
{
    (void)object;
    (void)method;
    (void)url;
    if (keys->access_key_id[0] != '\0') {
        return hr_fail(HR_ERROR_SYSTEM, ENOKEY, "the keys that were given are another service's");
    }
    hr_text_format(headers, "authorization:Bearer %s\n", keys->session_token);
    return 0;
}

static bool open_again(struct hr_object *object, int *rc)
{
    hr_keyring_release(object->keyring);
    free(object->state);
    object->keyring = NULL;
    object->state = NULL;
    *rc = object->store->open(object);
    return *rc == 0;
}

/* True if the request that gave `rc` is to be made again. `refusal` is zero at first. */
static bool retries(struct hr_object *object, int *rc, struct hr_saved_error *refusal)
{
    const struct hr_bearer *bearer = object->state;
    if (refusal->code < 0) {
        *rc = hr_conclude_unsigned(*rc, refusal);
        return false;
    }
    if (*rc == -ENOKEY && bearer->source == HR_BEARER_CALLBACK) {
        /* Python gives a plain function to every service, not knowing whose keys it has. */
        hr_keyring_release(object->access->token_keyrings[bearer->service]);
        object->access->token_keyrings[bearer->service] = NULL;
        return open_again(object, rc);
    }
    if (*rc == -EACCES && bearer->source == HR_BEARER_WITHHELD) {
        return open_again(object, rc);
    }
    if (*rc == -EACCES && bearer->source == HR_BEARER_PROVIDER && object->keyring == NULL) {
        hr_note_no_keys("they need https and a key provider");
        return false;
    }
    bool is_ambient = bearer->source == HR_BEARER_FOUND || bearer->source == HR_BEARER_PROVIDER;
    if (!is_ambient || !hr_were_keys_refused(object->keyring, *rc, refusal)) {
        return false;
    }
    *rc = hr_remote_set(object->access, "anonymous", "true");
    return *rc == 0 && open_again(object, rc);
}

int hr_bearer_probe(struct hr_object *object, const struct hr_settings *settings,
                    const struct hr_cancel_check *cancel)
{
    struct hr_saved_error refusal = {.kind = HR_ERROR_SYSTEM};
    int rc;
    do {
        rc = hr_http_store.probe(object, settings, cancel);
    } while (retries(object, &rc, &refusal));
    return rc;
}

int hr_bearer_fetch_page(struct hr_object *folder, const char *parameters,
                         const struct hr_folder_query *query, struct hr_text *page)
{
    struct hr_saved_error refusal = {.kind = HR_ERROR_SYSTEM};
    int rc;
    do {
        struct hr_exchange exchange = {
            .object = folder, .settings = query->settings, .parameters = parameters};
        rc = hr_exchange_run(&exchange, query->cancel);
        if (rc == 0) {
            *page = exchange.reply.text;
            exchange.reply.text.data = NULL;
        }
        hr_reply_clear(&exchange.reply);
    } while (retries(folder, &rc, &refusal));
    return rc != 0 ? rc : hr_text_check(page);
}
