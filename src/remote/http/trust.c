#include "remote/http/trust.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/arith.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/thread.h"
#include "remote/http/openssl.h"
#include "remote/http/read_ahead.h"

/* Connections may refer to a bundle at any time, so none is freed. libcurl reads any further. */
#define MAX_BUNDLES 64

struct certificate {
    unsigned char *der;
    long size;
    bool is_parsed;
};

/* One version of a file. Its certificates enter the store only once a server's chain names them. */
struct bundle {
    struct stat status;
    struct hr_array certificates;
    void *store;
    char name[32];
};

static struct {
    pthread_mutex_t lock;
    struct bundle bundles[MAX_BUNDLES];
    size_t count;
    pthread_mutex_t sharing_locks[CURL_LOCK_DATA_LAST];
    CURLSH *sessions;
} trust = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The parent's threads may hold the locks inside its stores. */
static void forget_trust(void)
{
    pthread_mutex_init(&trust.lock, NULL);
    trust.count = 0;
    trust.sessions = NULL;
}
HR_RESET_AFTER_FORK(forget_trust)

static void parse(const struct bundle *bundle, struct certificate *certificate)
{
    const unsigned char *der = certificate->der;
    void *parsed =
        certificate->is_parsed ? NULL : hr_openssl->d2i_X509_AUX(NULL, &der, certificate->size);
    certificate->is_parsed |=
        parsed != NULL && hr_openssl->X509_STORE_add_cert(bundle->store, parsed) == 1;
    hr_openssl->X509_free(parsed);
}

/* Parses the certificates that hold those bytes, and returns whether there is any. */
static bool parse_those_with(const struct bundle *bundle, const unsigned char *bytes, size_t size)
{
    struct certificate *all = bundle->certificates.items;
    bool has_any = false;
    for (struct certificate *each = all; each < all + bundle->certificates.count; each++) {
        if (memmem(each->der, (size_t)each->size, bytes, size) != NULL) {
            parse(bundle, each);
            has_any = true;
        }
    }
    return has_any;
}

/* Only gives OpenSSL what the bundle has on the chain's issuers. The verdict is OpenSSL's. */
static int verify_chain(void *check, void *bundle)
{
    const void *chain = hr_openssl->X509_STORE_CTX_get0_untrusted(check);
    bool has_issuer = false;
    hr_openssl->ERR_set_mark();
    pthread_mutex_lock(&trust.lock);
    for (int i = 0; i < hr_openssl->OPENSSL_sk_num(chain); i++) {
        const void *issuer =
            hr_openssl->X509_get_issuer_name(hr_openssl->OPENSSL_sk_value(chain, i));
        const unsigned char *name;
        size_t size;
        has_issuer |= hr_openssl->X509_NAME_get0_der(issuer, &name, &size) == 1 &&
                      parse_those_with(bundle, name, size);
    }
    /* A name may also match in another case or encoding. */
    if (!has_issuer) {
        parse_those_with(bundle, (const unsigned char *)"", 0);
    }
    pthread_mutex_unlock(&trust.lock);
    int verdict = hr_openssl->X509_verify_cert(check);
    /* libcurl looks only at the first error, which should be that the chain was rejected. */
    hr_openssl->ERR_pop_to_mark();
    return verdict;
}

/* A store for verifying overrules the context's own, which libcurl may still fill or replace. */
static CURLcode prepare_context(CURL *handle, void *context, void *argument)
{
    (void)handle;
    struct bundle *bundle = argument;
    hr_tls_prepare_read_ahead(context);
    hr_openssl->SSL_CTX_set_cert_verify_callback(context, verify_chain, bundle);
    return hr_openssl->SSL_CTX_ctrl(context, HR_SSL_CTRL_SET_VERIFY_CERT_STORE, 1, bundle->store) ==
                   1
               ? CURLE_OK
               : CURLE_SSL_CERTPROBLEM;
}

static bool is_certificate(const char *label)
{
    return strcmp(label, "CERTIFICATE") == 0 || strcmp(label, "TRUSTED CERTIFICATE") == 0 ||
           strcmp(label, "X509 CERTIFICATE") == 0;
}

static void free_openssls(void *memory)
{
    hr_openssl->CRYPTO_free(memory, "", 0);
}

static bool read_certificates(const char *path, struct hr_array *certificates)
{
    void *file = hr_openssl->BIO_new_file(path, "re");
    struct certificate next = {0};
    char *label;
    char *header;
    bool has_all = file != NULL;
    while (has_all && hr_openssl->PEM_read_bio(file, &label, &header, &next.der, &next.size) == 1) {
        bool is_wanted = is_certificate(label);
        has_all = !is_wanted || hr_array_append(certificates, &next, sizeof next) == 0;
        free_openssls(is_wanted && has_all ? NULL : next.der);
        free_openssls(label);
        free_openssls(header);
    }
    hr_openssl->BIO_free(file);
    return has_all && certificates->count > 0;
}

/* With the flags and the folder that libcurl's own store would have. */
static bool read_bundle(const char *path, struct bundle *bundle)
{
    hr_openssl->ERR_set_mark();
    bundle->store = hr_openssl->X509_STORE_new();
    bool is_read =
        bundle->store != NULL && read_certificates(path, &bundle->certificates) &&
        hr_openssl->X509_STORE_set_flags(bundle->store, HR_X509_V_FLAG_TRUSTED_FIRST |
                                                            HR_X509_V_FLAG_PARTIAL_CHAIN) == 1 &&
        (hr_openssl->ca_folder == NULL ||
         hr_openssl->X509_STORE_load_locations(bundle->store, NULL, hr_openssl->ca_folder) == 1);
    hr_openssl->ERR_pop_to_mark();
    if (!is_read) {
        for (size_t i = 0; i < bundle->certificates.count; i++) {
            free_openssls(((struct certificate *)bundle->certificates.items)[i].der);
        }
        free(bundle->certificates.items);
        hr_openssl->X509_STORE_free(bundle->store);
    }
    return is_read;
}

static bool is_same_version(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino &&
           one->st_size == other->st_size &&
           hr_nanoseconds(one->st_ctim) == hr_nanoseconds(other->st_ctim);
}

/* With the lock. NULL leaves the file to libcurl, which also has the message for a bad one. */
static struct bundle *find_bundle(const char *path, const struct stat *status)
{
    struct bundle *bundle = trust.bundles;
    for (; bundle < trust.bundles + trust.count; bundle++) {
        if (is_same_version(&bundle->status, status)) {
            return bundle;
        }
    }
    if (trust.count == MAX_BUNDLES) {
        return NULL;
    }
    *bundle = (struct bundle){.status = *status};
    snprintf(bundle->name, sizeof bundle->name, "/dev/null/headrace-%zu", trust.count);
    return read_bundle(path, bundle) ? &trust.bundles[trust.count++] : NULL;
}

/* libcurl would prepare the context of the connection to such a proxy too. */
static bool may_use_tls_proxy(void)
{
    static const char *const names[] = {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"};
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        const char *proxy = getenv(names[i]);
        if (proxy != NULL && strncasecmp(proxy, "https:", strlen("https:")) == 0) {
            return true;
        }
    }
    return false;
}

static void lock_shared(CURL *handle, curl_lock_data data, curl_lock_access access, void *unused)
{
    (void)handle;
    (void)access;
    (void)unused;
    pthread_mutex_lock(&trust.sharing_locks[data]);
}

static void unlock_shared(CURL *handle, curl_lock_data data, void *unused)
{
    (void)handle;
    (void)unused;
    pthread_mutex_unlock(&trust.sharing_locks[data]);
}

/* With the lock. A resumed session needs no certificate, and no signature by the server. */
static CURLSH *shared_sessions(void)
{
    if (trust.sessions != NULL) {
        return trust.sessions;
    }
    trust.sessions = hr_curl.share_init();
    if (trust.sessions != NULL) {
        for (size_t i = 0; i < HR_COUNT_OF(trust.sharing_locks); i++) {
            pthread_mutex_init(&trust.sharing_locks[i], NULL);
        }
        hr_curl.share_setopt(trust.sessions, CURLSHOPT_LOCKFUNC, lock_shared);
        hr_curl.share_setopt(trust.sessions, CURLSHOPT_UNLOCKFUNC, unlock_shared);
        hr_curl.share_setopt(trust.sessions, CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
    }
    return trust.sessions;
}

bool hr_trust_apply(CURL *handle, const char *ca_file)
{
    struct bundle *bundle = NULL;
    CURLSH *sessions = NULL;
    const char *path = ca_file == NULL && hr_openssl != NULL ? hr_openssl->ca_file : ca_file;
    struct stat status;
    if (hr_openssl != NULL && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
        !may_use_tls_proxy()) {
        pthread_mutex_lock(&trust.lock);
        bundle = find_bundle(path, &status);
        sessions = shared_sessions();
        pthread_mutex_unlock(&trust.lock);
    }
    if (bundle == NULL) {
        return ca_file == NULL || hr_curl.easy_setopt(handle, CURLOPT_CAINFO, ca_file) == CURLE_OK;
    }
    /* The name is of no folder. libcurl reuses a connection or a session only under the same. */
    return hr_curl.easy_setopt(handle, CURLOPT_CAINFO, NULL) == CURLE_OK &&
           hr_curl.easy_setopt(handle, CURLOPT_CAPATH, bundle->name) == CURLE_OK &&
           hr_curl.easy_setopt(handle, CURLOPT_SSL_CTX_FUNCTION, prepare_context) == CURLE_OK &&
           hr_curl.easy_setopt(handle, CURLOPT_SSL_CTX_DATA, bundle) == CURLE_OK &&
           hr_curl.easy_setopt(handle, CURLOPT_SHARE, sessions) == CURLE_OK;
}
