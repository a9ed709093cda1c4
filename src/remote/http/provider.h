/* The process's provider of keys, which hr_set_key_provider names. Everything is thread-safe. */
#ifndef HR_REMOTE_HTTP_PROVIDER_H
#define HR_REMOTE_HTTP_PROVIDER_H

#include "remote/http/keyring.h"

/*
 * Gives the keyring that all objects with this request share, or NULL if there is no provider. The
 * caller releases it. `variables` ends with NULL, and has the starts of the names of those
 * variables whose change calls for other keys.
 */
int hr_provider_keyring(const hr_key_request *request, const char *const *variables,
                        struct hr_keyring **keyring);

/* What a store has found out for itself. */
struct hr_key_setup {
    const char *const *variables; /* as above */
    const char *files;            /* their text, whose change calls for other keys too, or NULL */
    const char
        *role; /* names the one that is configured, if any; to get no keys is then a failure */
};

/* The same, for a store that reads the service's configuration. */
int hr_provider_keyring_for(const hr_key_request *request, const struct hr_key_setup *setup,
                            struct hr_keyring **keyring);

#endif
