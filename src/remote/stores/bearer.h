/* Chooses the credentials of a store that takes bearer tokens, and changes them after a refusal. */
#ifndef HR_REMOTE_STORES_BEARER_H
#define HR_REMOTE_STORES_BEARER_H

#include "remote/http/object.h"
#include "remote/http/provider.h"

enum hr_bearer_source {
    HR_BEARER_UNSIGNED, /* by the caller's choice */
    HR_BEARER_CALLBACK, /* it is the object's keyring */
    HR_BEARER_GIVEN,    /* another kind of credential from the caller, which the store sends */
    HR_BEARER_FOUND,    /* the same from the environment */
    HR_BEARER_WITHHELD, /* none until a refusal, after which `open` chooses again */
    HR_BEARER_PROVIDER  /* it is the object's keyring, unless the process has no provider */
};

/* The first member of such a store's `state`. The store's `open` sets it. */
struct hr_bearer {
    enum hr_token_service service;
    enum hr_bearer_source source;
};

/* True if the caller has settled it, by `anonymous`, an Authorization header or a callback. */
bool hr_bearer_take_callers(struct hr_object *object);

/* Leaves it to the key provider. `endpoint` is the URL that its tokens will go to. */
int hr_bearer_take_providers(struct hr_object *object, const char *endpoint, const char *account,
                             const struct hr_key_setup *setup);

/* The store's `add_headers`. Beside a callback, an Authorization header is another server's. */
void hr_bearer_add_headers(const struct hr_object *object, const char *method,
                           const char *parameters, struct hr_text *headers);

/* The store's `sign`. */
int hr_bearer_sign(const struct hr_object *object, const char *method, const char *url,
                   const hr_credentials *keys, struct hr_text *headers);

/*
 * The next two may open the object again with other credentials: with none if the environment's are
 * refused, and with the environment's if the callback's are another service's.
 */

/* Probes as for plain HTTP. */
int hr_bearer_probe(struct hr_object *object, const struct hr_settings *settings,
                    const struct hr_cancel_check *cancel);

/* Gives the reply to a request for a listing. The caller frees `page`. */
int hr_bearer_fetch_page(struct hr_object *folder, const char *parameters,
                         const struct hr_folder_query *query, struct hr_text *page);

#endif
