#include "remote/stores/unsigned.h"

#include <string.h>

void hr_note_no_keys(const char *reason)
{
    struct hr_saved_error refusal;
    hr_error_save(&refusal);
    hr_error_set(refusal.kind, EACCES, "%.340s (no credentials were sent: %s)", refusal.cause,
                 reason);
}

bool hr_were_keys_refused(struct hr_keyring *keyring, int rc, struct hr_saved_error *refusal)
{
    if (rc != -EACCES || hr_keyring_is_at_fault()) {
        return false;
    }
    hr_error_save(refusal);
    hr_credentials keys = {0};
    bool is_empty = keyring != NULL &&
                    hr_keyring_get(keyring, &(struct hr_key_claim){0}, &keys) == 0 &&
                    keys.access_key_id[0] == '\0' && keys.session_token[0] == '\0';
    hr_error_restore(refusal);
    if (is_empty) {
        hr_note_no_keys(keys.failure[0] != '\0' ? keys.failure : "none were found");
    }
    explicit_bzero(&keys, sizeof keys);
    return !is_empty;
}

int hr_conclude_unsigned(int rc, const struct hr_saved_error *refusal)
{
    bool stands = rc == 0 || rc == -ECANCELED || rc == -ECHILD || rc == -EISDIR;
    return stands ? rc : hr_error_restore(refusal);
}
