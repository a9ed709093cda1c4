#include "remote/http/keyring.h"

#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "remote/http/access.h"

/* boto3 renews temporary keys at least ten minutes before they expire. */
#define MAX_AGE (60 * HR_SECOND)

struct hr_keyring {
    atomic_uint references;
    struct hr_key_source source;
    unsigned edition; /* how many fetches have ended */
    bool has_keys;    /* the last fetch succeeded */
    uint64_t fetched_at;
    bool is_fetching;
    unsigned fork_generation; /* when the running fetch began */
    hr_credentials keys;
};

/* One lock for all keyrings, so that a fork finds each of them consistent. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
HR_HOLD_ACROSS_FORK(lock)

struct hr_keyring *hr_keyring_new(struct hr_key_source source)
{
    struct hr_keyring *keyring = calloc(1, sizeof *keyring);
    if (keyring != NULL) {
        atomic_init(&keyring->references, 1);
        keyring->source = source;
    }
    return keyring;
}

struct hr_keyring *hr_keyring_retain(struct hr_keyring *keyring)
{
    if (keyring != NULL) {
        atomic_fetch_add(&keyring->references, 1);
    }
    return keyring;
}

void hr_keyring_release(struct hr_keyring *keyring)
{
    if (keyring == NULL || atomic_fetch_sub(&keyring->references, 1) > 1) {
        return;
    }
    if (keyring->source.release != NULL) {
        keyring->source.release(keyring->source.user_data);
    }
    explicit_bzero(&keyring->keys, sizeof keyring->keys);
    free(keyring);
}

static bool is_sound(const char *text, size_t capacity)
{
    return strnlen(text, capacity) < capacity && hr_is_header_text(text);
}

static bool ask_source(const struct hr_key_source *source, hr_credentials *keys)
{
    *keys = (hr_credentials){.size = sizeof *keys};
    if (!source->fetch(source->user_data, keys)) {
        keys->failure[sizeof keys->failure - 1] = '\0';
        return false;
    }
    const char *fault = NULL;
    if (!is_sound(keys->access_key_id, sizeof keys->access_key_id) ||
        !is_sound(keys->secret_access_key, sizeof keys->secret_access_key) ||
        !is_sound(keys->session_token, sizeof keys->session_token)) {
        fault = "a key is too long, or has a control character";
    } else if ((keys->access_key_id[0] == '\0') != (keys->secret_access_key[0] == '\0')) {
        fault = "only one of the access key and its secret is given";
    }
    if (fault != NULL) {
        memcpy(keys->failure, fault, strlen(fault) + 1);
    }
    return fault == NULL;
}

static void publish(struct hr_keyring *keyring, const hr_credentials *keys, bool has_keys)
{
    keyring->keys = *keys;
    keyring->has_keys = has_keys;
    keyring->fetched_at = hr_now();
    keyring->is_fetching = false;
    keyring->edition++;
}

/* hr_thread_start needs a thread that outlasts the call, which the starter's lock ensures. */
static void *fetch_on_thread(void *argument)
{
    struct hr_keyring *keyring = argument;
    hr_credentials keys;
    bool has_keys = ask_source(&keyring->source, &keys);
    pthread_mutex_lock(&lock);
    publish(keyring, &keys, has_keys);
    pthread_mutex_unlock(&lock);
    hr_keyring_release(keyring);
    return NULL;
}

static int renew(struct hr_keyring *keyring, hr_credentials *scratch)
{
    if (!keyring->source.may_block) {
        publish(keyring, scratch, ask_source(&keyring->source, scratch));
        return 0;
    }
    if (keyring->is_fetching && keyring->fork_generation == hr_fork_generation()) {
        return HR_KEYS_PENDING;
    }
    int rc = hr_thread_start("headrace-keys", fetch_on_thread, hr_keyring_retain(keyring));
    if (rc < 0) {
        atomic_fetch_sub(&keyring->references, 1);
        return rc;
    }
    keyring->is_fetching = true;
    keyring->fork_generation = hr_fork_generation();
    return HR_KEYS_PENDING;
}

int hr_keyring_get(struct hr_keyring *keyring, struct hr_key_claim *claim, hr_credentials *keys)
{
    pthread_mutex_lock(&lock);
    bool has_answer = hr_now() - keyring->fetched_at < MAX_AGE &&
                      (claim->wants_newer ? keyring->edition != claim->edition : keyring->has_keys);
    int rc = has_answer ? 0 : renew(keyring, keys);
    *claim = (struct hr_key_claim){keyring->edition, rc == HR_KEYS_PENDING};
    if (rc == 0 && keyring->has_keys) {
        *keys = keyring->keys;
    } else if (rc == 0) {
        rc =
            hr_fail(HR_ERROR_SYSTEM, EACCES, "there are no credentials: %s", keyring->keys.failure);
    }
    pthread_mutex_unlock(&lock);
    return rc;
}
