#include "remote/http/curl.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/error.h"
#include "base/shortage.h"
#include "base/symbol.h"
#include "base/text.h"
#include "base/thread.h"
#include "remote/http/openssl.h"

struct hr_curl hr_curl;
const struct hr_openssl *hr_openssl;

/* A load that failed is tried again, since a shortage passes. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_curl;
static atomic_bool has_sha256;
static void *curl_library;

static void reset_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}
HR_RESET_AFTER_FORK(reset_lock)

static int open_either(const char *const names[2], const char *advice, void **library)
{
    char trouble[256] = "";
    for (size_t i = 0; i < 2; i++) {
        *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
        if (*library != NULL) {
            return 0;
        }
        const char *words = dlerror();
        bool is_absent =
            hr_starts_with(words, names[i]) && strstr(words, hr_errno_text(ENOENT)) != NULL;
        if (!is_absent && *trouble == '\0') {
            snprintf(trouble, sizeof trouble, "%s cannot be loaded: %s", names[i], words);
        }
    }
    if (*trouble == '\0') {
        snprintf(trouble, sizeof trouble, "%s was not found; %s", names[0], advice);
    }
    int rc = hr_blame_shortage(trouble);
    return rc != 0 ? rc : hr_fail(HR_ERROR_SYSTEM, ELIBACC, "%s", trouble);
}

static void find_openssl(void)
{
#if LIBCURL_VERSION_NUM >= 0x074600
    static struct hr_openssl found;
    const curl_version_info_data *about = hr_curl.version_info(CURLVERSION_NOW);
    /* A copy that the program has made global would serve libcurl in place of its own. */
    const void *global = dlsym(RTLD_DEFAULT, "SSL_CTX_new");
    bool has_all = about->age >= CURLVERSION_SEVENTH && about->cainfo != NULL &&
                   about->ssl_version != NULL && hr_starts_with(about->ssl_version, "OpenSSL/") &&
                   (global == NULL || global == dlsym(curl_library, "SSL_CTX_new"));
#define FIND(result, name, ...)                                                                    \
    has_all &= hr_find_function(curl_library, #name, (void *)&found.name);
    HR_OPENSSL_FUNCTIONS(FIND)
#undef FIND
    if (has_all) {
        found.ca_file = about->cainfo;
        found.ca_folder = about->capath;
        found.passes_each_record = about->version_num < 0x080600;
        hr_openssl = &found;
    }
#endif
}

static int load_curl(void)
{
    static const char *const names[] = {"libcurl.so.4", "libcurl-gnutls.so.4"};
    int rc = open_either(names, "install libcurl4 (Debian, Ubuntu) or libcurl", &curl_library);
    if (rc != 0) {
        return rc;
    }
    bool has_all = true;
#define FIND(name) has_all &= hr_find_function(curl_library, "curl_" #name, (void *)&hr_curl.name);
    HR_CURL_FUNCTIONS(FIND)
#undef FIND
    if (!has_all) {
        return hr_fail(HR_ERROR_SYSTEM, ELIBACC, "libcurl is older than 7.61");
    }
    if (hr_curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK) {
        find_openssl();
        return 0;
    }
    rc = hr_blame_shortage("libcurl could not start");
    return rc != 0 ? rc : hr_fail(HR_ERROR_SYSTEM, ELIBACC, "libcurl could not start");
}

static bool find_sha256(void *library)
{
    return hr_find_function(library, "SHA256", (void *)&hr_curl.sha256) &&
           hr_find_function(library, "EVP_sha256", (void *)&hr_curl.evp_sha256) &&
           hr_find_function(library, "HMAC", (void *)&hr_curl.hmac);
}

/* Most builds of libcurl bring OpenSSL with them. */
static int load_sha256(void)
{
    static const char *const names[] = {"libcrypto.so.3", "libcrypto.so.1.1"};
    if (find_sha256(curl_library)) {
        return 0;
    }
    void *crypto;
    int rc = open_either(names, "install OpenSSL", &crypto);
    return rc != 0 || find_sha256(crypto)
               ? rc
               : hr_fail(HR_ERROR_SYSTEM, ELIBACC, "OpenSSL's libcrypto has no SHA256 or HMAC");
}

static int load_once(atomic_bool *is_loaded, int (*load)(void))
{
    if (*is_loaded) {
        return 0;
    }
    pthread_mutex_lock(&lock);
    int rc = *is_loaded ? 0 : load();
    *is_loaded = rc == 0;
    pthread_mutex_unlock(&lock);
    return rc;
}

int hr_curl_load(void)
{
    return load_once(&has_curl, load_curl);
}

int hr_curl_load_sha256(void)
{
    return load_once(&has_sha256, load_sha256);
}

bool hr_curl_is_loaded(void)
{
    return has_curl;
}
