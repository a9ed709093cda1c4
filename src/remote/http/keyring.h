/* Holds the current S3 keys from one source, and renews them. Everything is thread-safe. */
#ifndef HR_REMOTE_HTTP_KEYRING_H
#define HR_REMOTE_HTTP_KEYRING_H

#include "headrace/remote.h"

struct hr_key_source {
    bool (*fetch)(void *user_data, hr_credentials *credentials);
    void (*release)(void *user_data);
    void *user_data;
    bool may_block; /* so it gets a thread, and those who wait can time out or be cancelled */
};

struct hr_keyring;

/* NULL if there is no memory. The other two ignore NULL. */
struct hr_keyring *hr_keyring_new(struct hr_key_source source);
struct hr_keyring *hr_keyring_retain(struct hr_keyring *keyring);
void hr_keyring_release(struct hr_keyring *keyring);

/* What one request has had of it. Zero at first. */
struct hr_key_claim {
    unsigned edition;
    bool wants_newer; /* set it when those keys are refused */
};

#define HR_KEYS_PENDING 1

/* It never blocks on the source. After HR_KEYS_PENDING, ask again with the same claim. */
int hr_keyring_get(struct hr_keyring *keyring, struct hr_key_claim *claim, hr_credentials *keys);

#endif
