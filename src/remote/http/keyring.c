#include "remote/http/keyring.h"

#include <stdatomic.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "remote/http/access.h"

/* For keys without an expiry. boto3 renews its own at least ten minutes before they expire. */
#define MAX_AGE (60 * HR_SECOND)

/* An instance has its next keys five minutes before the old ones expire. */
#define RENEWAL_LEAD (270 * HR_SECOND)

/* Keys must still hold when their request arrives. */
#define EXPIRY_MARGIN (10 * HR_SECOND)

/* Between renewals that fail or bring the same keys. */
#define MIN_PAUSE HR_SECOND
#define MAX_PAUSE (30 * HR_SECOND)

/* Keys that lack a permission are refused for every object, and new ones do not help. */
#define REFUSAL_BURST 5
#define REFUSAL_INTERVAL (10 * HR_SECOND)

#define NO_KEYS "there are no credentials: "

/* The times are since 1970, because the monotonic clock stands still while a machine sleeps. */
struct hr_keyring {
    atomic_uint references;
    struct hr_key_source source;
    unsigned edition;    /* how many fetches have ended */
    uint64_t fetched_at; /* when the last one did */
    bool has_failed;     /* the last fetch did, and `keys.failure` says why */
    bool is_fetching;
    unsigned fork_generation; /* when the running fetch began */
    uint64_t refusals_paid_until;
    uint64_t renew_at;
    uint64_t usable_until; /* 0 before the first keys */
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
    keys->region[sizeof keys->region - 1] = '\0';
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

static void schedule(struct hr_keyring *keyring, uint64_t now)
{
    int64_t seconds = keyring->keys.expires_at;
    uint64_t expiry = seconds > 0 ? hr_min((uint64_t)seconds, HR_NEVER / HR_SECOND) * HR_SECOND : 0;
    if (expiry <= now) {
        /* Keys that seem to have expired may work, since this clock may be ahead. */
        bool is_lasting = seconds == 0 && keyring->source.is_costly;
        keyring->renew_at = keyring->usable_until = is_lasting ? HR_NEVER : now + MAX_AGE;
        return;
    }
    uint64_t life = expiry - now;
    keyring->usable_until = now + hr_max(life - hr_min(life / 8, EXPIRY_MARGIN), MIN_PAUSE);
    keyring->renew_at = now + hr_max(life - hr_min(life / 2, RENEWAL_LEAD), MIN_PAUSE);
}

static void publish(struct hr_keyring *keyring, const hr_credentials *keys, bool has_keys)
{
    uint64_t now = hr_time_of_day();
    if (has_keys) {
        keyring->keys = *keys;
        schedule(keyring, now);
    } else {
        uint64_t left = keyring->usable_until - hr_min(now, keyring->usable_until);
        memcpy(keyring->keys.failure, keys->failure, sizeof keys->failure);
        keyring->renew_at =
            hr_max(keyring->renew_at, now + hr_clamp(left / 4, MIN_PAUSE, MAX_PAUSE));
    }
    keyring->has_failed = !has_keys;
    keyring->fetched_at = now;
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
    explicit_bzero(&keys, sizeof keys);
    hr_keyring_release(keyring);
    return NULL;
}

static bool is_being_fetched(const struct hr_keyring *keyring)
{
    return keyring->is_fetching && keyring->fork_generation == hr_fork_generation();
}

static int renew(struct hr_keyring *keyring, hr_credentials *scratch)
{
    if (!keyring->source.may_block) {
        publish(keyring, scratch, ask_source(&keyring->source, scratch));
        return 0;
    }
    if (is_being_fetched(keyring)) {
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

/* Takes one renewal from the allowance for refusals, if that has any left. */
static bool heeds_refusal(struct hr_keyring *keyring, uint64_t now)
{
    if (!keyring->source.is_costly || is_being_fetched(keyring)) {
        return true;
    }
    uint64_t paid_until = hr_max(keyring->refusals_paid_until, now) + REFUSAL_INTERVAL;
    bool is_allowed = paid_until <= now + (REFUSAL_BURST * REFUSAL_INTERVAL);
    keyring->refusals_paid_until = is_allowed ? paid_until : keyring->refusals_paid_until;
    return is_allowed;
}

static bool needs_fetch(struct hr_keyring *keyring, const struct hr_key_claim *claim, uint64_t now)
{
    bool has_news = claim->wants_newer && claim->edition != keyring->edition &&
                    now < keyring->fetched_at + MAX_AGE;
    if (now >= keyring->usable_until) {
        return !has_news || !keyring->has_failed;
    }
    return claim->wants_newer && !has_news && heeds_refusal(keyring, now);
}

int hr_keyring_get(struct hr_keyring *keyring, struct hr_key_claim *claim, hr_credentials *keys)
{
    pthread_mutex_lock(&lock);
    uint64_t now = hr_time_of_day();
    int rc = needs_fetch(keyring, claim, now) ? renew(keyring, keys) : 0;
    if (rc == 0 && keyring->has_failed && (claim->wants_newer || now >= keyring->usable_until)) {
        const char *name = keyring->source.name;
        rc = hr_fail(HR_ERROR_SYSTEM, EACCES, NO_KEYS "%s%s%s", name != NULL ? name : "",
                     name != NULL ? " cannot be used: " : "", keyring->keys.failure);
    }
    *claim = (struct hr_key_claim){keyring->edition, rc == HR_KEYS_PENDING};
    if (rc == 0 && now >= keyring->renew_at) {
        /* Nobody waits for this one, and if it cannot start the next request tries again. */
        renew(keyring, keys);
    }
    if (rc == 0) {
        *keys = keyring->keys;
    }
    pthread_mutex_unlock(&lock);
    return rc;
}

bool hr_keyring_is_at_fault(void)
{
    return strstr(hr_last_error()->cause, NO_KEYS) != NULL;
}
