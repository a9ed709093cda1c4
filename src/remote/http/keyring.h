/* Holds the current keys from one source, and renews them. Everything is thread-safe. */
#ifndef HR_REMOTE_HTTP_KEYRING_H
#define HR_REMOTE_HTTP_KEYRING_H

#include "headrace/remote.h"

struct hr_key_source {
    bool (*fetch)(void *user_data, hr_credentials *credentials);
    void (*release)(void *user_data);
    void *user_data;
    const char *name; /* for messages, or NULL; it must last until `release` */
    bool may_block;   /* `fetch` then gets a thread, so that a wait can time out or be cancelled */
    bool is_costly;   /* keys without an expiry are then kept, and refusals renew them sparingly */
};

struct hr_keyring;

/* NULL if there is no memory. */
struct hr_keyring *hr_keyring_new(struct hr_key_source source);

/* Both ignore NULL. */
struct hr_keyring *hr_keyring_retain(struct hr_keyring *keyring);
void hr_keyring_release(struct hr_keyring *keyring);

/* Which keys a request has been given. Zero at first. */
struct hr_key_claim {
    unsigned edition;
    bool wants_newer; /* the caller sets it when those keys are refused */
};

#define HR_KEYS_PENDING 1

/* Never waits for the source. After HR_KEYS_PENDING, ask again with the same claim. */
int hr_keyring_get(struct hr_keyring *keyring, struct hr_key_claim *claim, hr_credentials *keys);

/* Whether the thread's last error is a keyring's, as against a server's refusal of its keys. */
bool hr_keyring_is_at_fault(void);

#endif
