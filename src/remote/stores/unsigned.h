/* A server refuses a stranger's keys even for what is public, so a store may try without them. */
#ifndef HR_REMOTE_STORES_UNSIGNED_H
#define HR_REMOTE_STORES_UNSIGNED_H

#include "base/error.h"
#include "remote/http/keyring.h"

/*
 * Whether `rc`, the thread's error, is a server's refusal of the keyring's keys. If so, it is saved
 * in `refusal`. If the keyring has none, the thread's error is made to say so. A NULL keyring
 * stands for keys from elsewhere.
 */
bool hr_were_keys_refused(struct hr_keyring *keyring, int rc, struct hr_saved_error *refusal);

/* Adds to the thread's error, which is a refusal, why the request had no credentials. */
void hr_note_no_keys(const char *reason);

/* The result after the second try gave `rc`. If the server refused that too, the first stands. */
int hr_conclude_unsigned(int rc, const struct hr_saved_error *refusal);

#endif
