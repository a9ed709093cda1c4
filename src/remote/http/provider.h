/* The process's provider of keys, which hr_set_key_provider names. Everything is thread-safe. */
#ifndef HR_REMOTE_HTTP_PROVIDER_H
#define HR_REMOTE_HTTP_PROVIDER_H

#include "remote/http/keyring.h"

/* What a store has found out for itself. */
struct hr_key_setup {
    /* The starts of the names of the variables whose change calls for other keys, and then NULL. */
    const char *const *variables;
    const char *files; /* their text, whose change calls for other keys too, or NULL */
    const char *role;  /* the one that is configured, if any; to get no keys is then a failure */
};

/*
 * Gives the keyring that all objects with this request share, or NULL if there is no provider. The
 * caller releases it.
 */
int hr_provider_keyring(const hr_key_request *request, const struct hr_key_setup *setup,
                        struct hr_keyring **keyring);

#endif
