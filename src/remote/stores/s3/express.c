#include "remote/stores/s3/express.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/location.h"
#include "base/thread.h"
#include "remote/http/date.h"
#include "remote/http/xml.h"
#include "remote/stores/s3/address.h"
#include "remote/stores/s3/headers.h"
#include "remote/stores/s3/s3.h"
#include "remote/stores/stores.h"

#define SESSION_SECONDS 300
#define CREATE_SESSION "session="

/* The source of a keyring, which owns it. */
struct session {
    struct hr_object *bucket; /* its keyring gives `keys` */
    hr_credentials keys;      /* the caller's */
    struct hr_keyring *keyring;
    struct hr_hex_digest name;

    /* Behind the lock. */
    struct hr_settings settings; /* the latest caller's */
    struct hr_saved_error error; /* why the last CreateSession failed */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
HR_HOLD_ACROSS_FORK(lock)

/* A ring of the latest, with a reference to each one's keyring. */
static struct session *sessions[4096];
static size_t session_count;

/* No call waits for a renewal, so exit() must: it tears TLS down. */
static atomic_uint running;
static atomic_bool is_exiting;

static void stop_renewals(void)
{
    is_exiting = true;
    while (running > 0) {
        hr_sleep(HR_MILLISECOND);
    }
}

static void forget_renewals(void)
{
    running = 0;
}
HR_RESET_AFTER_FORK(forget_renewals)

static int check_exit(void *unused)
{
    (void)unused;
    return is_exiting ? hr_fail_cancelled() : 0;
}

static bool read_key(struct hr_xml reply, const char *name, char *key, size_t capacity)
{
    struct hr_text text = {0};
    bool is_read = hr_xml_read(reply, name, &text) == 0 && text.length > 0 &&
                   text.length < capacity && hr_is_header_text(text.data);
    if (is_read) {
        memcpy(key, text.data, text.length + 1);
    }
    free(text.data);
    return is_read;
}

/* By this machine's clock, which may be minutes behind the server's without any refusal. */
static int64_t expiry_of(struct hr_xml reply, int64_t clock_offset)
{
    int64_t latest = time(NULL) + SESSION_SECONDS;
    struct hr_xml element;
    uint64_t date;
    if (!hr_xml_find(reply, "Expiration", &element) || !hr_parse_iso_date(element.start, &date)) {
        return latest;
    }
    int64_t stated = (int64_t)(date / HR_SECOND) - clock_offset;
    return stated > 0 && stated < latest ? stated : latest;
}

static int read_session(const struct hr_exchange *exchange, hr_credentials *keys)
{
    struct hr_xml reply = hr_xml_of(exchange->reply.text.data);
    keys->expires_at = expiry_of(reply, hr_s3_place_of(exchange->object).clock_offset);
    return read_key(reply, "AccessKeyId", keys->access_key_id, sizeof keys->access_key_id) &&
                   read_key(reply, "SecretAccessKey", keys->secret_access_key,
                            sizeof keys->secret_access_key) &&
                   read_key(reply, "SessionToken", keys->session_token, sizeof keys->session_token)
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply holds no usable keys");
}

static bool create_session(void *argument, hr_credentials *keys)
{
    struct session *session = argument;
    pthread_mutex_lock(&lock);
    struct hr_settings settings = session->settings;
    pthread_mutex_unlock(&lock);
    struct hr_exchange exchange = {
        .object = session->bucket, .settings = &settings, .parameters = CREATE_SESSION};
    running++;
    int rc = check_exit(NULL);
    rc = rc < 0 ? rc : hr_exchange_run(&exchange, &(struct hr_cancel_check){check_exit, NULL});
    running--;
    rc = rc < 0 ? rc : read_session(&exchange, keys);
    hr_reply_clear(&exchange.reply);
    if (rc < 0) {
        pthread_mutex_lock(&lock);
        hr_error_save(&session->error);
        pthread_mutex_unlock(&lock);
    }
    return rc == 0;
}

static void free_session(void *argument)
{
    struct session *session = argument;
    hr_object_free(session->bucket);
    explicit_bzero(&session->keys, sizeof session->keys);
    free(session);
}

static bool give_callers_keys(void *session, hr_credentials *keys)
{
    *keys = ((const struct session *)session)->keys;
    return true;
}

/* It trades no keys, so CreateSession is signed with the caller's own. */
static const struct hr_remote_store session_store = {.address = hr_s3_address,
                                                     .add_headers = hr_s3_add_headers,
                                                     .sign = hr_s3_sign,
                                                     .relocate = hr_s3_relocate};

/* Copied and not opened, since the environment may name another server by now. */
static bool copy_bucket(const struct hr_object *object, struct session *session)
{
    struct hr_object *bucket = session->bucket = calloc(1, sizeof *bucket);
    if (bucket == NULL || hr_remote_new(object->access, &bucket->access) < 0) {
        return false;
    }
    /* A session must not keep the caller's callback alive. */
    hr_keyring_release(bucket->access->keyring);
    bucket->access->keyring = NULL;
    bucket->store = &session_store;
    bucket->is_folder = true;
    bucket->url = strdup(object->url);
    bucket->keyring =
        hr_keyring_new((struct hr_key_source){.fetch = give_callers_keys, .user_data = session});
    struct hr_s3_place *place = bucket->state = malloc(sizeof *place);
    if (place != NULL) {
        *place = hr_s3_place_of(object);
    }
    return bucket->url != NULL && bucket->keyring != NULL && place != NULL;
}

/* NULL if there is no memory. */
static struct session *new_session(const struct hr_object *object, const hr_credentials *keys,
                                   struct hr_hex_digest name)
{
    struct session *session = calloc(1, sizeof *session);
    if (session == NULL) {
        return NULL;
    }
    session->keys = *keys;
    session->name = name;
    if (copy_bucket(object, session)) {
        session->keyring = hr_keyring_new((struct hr_key_source){.fetch = create_session,
                                                                 .release = free_session,
                                                                 .user_data = session,
                                                                 .may_block = true,
                                                                 .is_costly = true});
    }
    if (session->keyring == NULL) {
        free_session(session);
        return NULL;
    }
    return session;
}

/* A digest of all that CreateSession depends on, so that no caller gets another's rights. */
static int name_session(const struct hr_object *object, const hr_credentials *keys,
                        struct hr_hex_digest *name)
{
    const char *ca_file = object->access->options[HR_ACCESS_CA_FILE];
    struct hr_location url = hr_locate(object->url);
    struct hr_s3_place place = hr_s3_place_of(object);
    struct hr_text text = {0};
    hr_text_add_number(&text, place.id);
    hr_text_format(&text, "\n%.*s\n%s\n%s\n%s\n%s\n%s\n", (int)(url.path - url.host), url.host,
                   place.region, ca_file != NULL ? ca_file : "", keys->access_key_id,
                   keys->secret_access_key, keys->session_token);
    hr_s3_add_headers(object, "GET", CREATE_SESSION, &text);
    int rc = hr_curl_load_sha256();
    rc = rc < 0 ? rc : hr_text_check(&text);
    if (rc == 0) {
        *name = hr_digest_of_text(text.data);
        explicit_bzero(text.data, text.length);
    }
    free(text.data);
    return rc;
}

/* Needs the lock. NULL if there is no memory. The caller releases `evicted`'s reference. */
static struct session *find_or_add(const struct hr_object *object, const hr_credentials *keys,
                                   struct hr_hex_digest name, struct hr_keyring **evicted)
{
    for (size_t i = 0; i < hr_min(session_count, HR_COUNT_OF(sessions)); i++) {
        if (strcmp(sessions[i]->name.text, name.text) == 0) {
            return sessions[i];
        }
    }
    struct session *session = new_session(object, keys, name);
    if (session == NULL) {
        return NULL;
    }
    struct session **slot = &sessions[session_count++ % HR_COUNT_OF(sessions)];
    *evicted = *slot != NULL ? (*slot)->keyring : NULL;
    *slot = session;
    if (session_count == 1) {
        atexit(stop_renewals);
    }
    return session;
}

static int fail_like(const struct session *session)
{
    pthread_mutex_lock(&lock);
    struct hr_saved_error error = session->error;
    pthread_mutex_unlock(&lock);
    return hr_fail(error.kind, -error.code, "CreateSession failed: %s", error.cause);
}

int hr_express_trade_keys(const struct hr_object *object, const struct hr_settings *settings,
                          struct hr_key_claim *claim, hr_credentials *keys)
{
    struct hr_hex_digest name;
    int rc = name_session(object, keys, &name);
    if (rc != 0) {
        return rc;
    }
    struct hr_keyring *evicted = NULL;
    pthread_mutex_lock(&lock);
    struct session *session = find_or_add(object, keys, name, &evicted);
    if (session != NULL) {
        hr_keyring_retain(session->keyring);
        session->settings = *settings;
    }
    pthread_mutex_unlock(&lock);
    hr_keyring_release(evicted);
    if (session == NULL) {
        return hr_fail_no_memory();
    }
    rc = hr_keyring_get(session->keyring, claim, keys);
    rc = rc == -EACCES ? fail_like(session) : rc;
    hr_keyring_release(session->keyring);
    return rc;
}
