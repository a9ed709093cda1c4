#include "remote/curl.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/symbol.h"

struct hr_curl hr_curl;

static const char *obstacle;
static atomic_bool is_loaded;

static void *open_first(const char *const *names, size_t count)
{
    void *library = NULL;
    for (size_t i = 0; library == NULL && i < count; i++) {
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    }
    return library;
}

/* Most builds of libcurl bring OpenSSL with them. */
static void find_digest(void *curl)
{
    static const char *const names[] = {"libcrypto.so.3", "libcrypto.so.1.1"};
    if (!hr_find_function(curl, "SHA256", (void *)&hr_curl.sha256)) {
        void *crypto = open_first(names, HR_COUNT_OF(names));
        if (crypto != NULL) {
            hr_find_function(crypto, "SHA256", (void *)&hr_curl.sha256);
        }
    }
}

static void load(void)
{
    static const char *const names[] = {"libcurl.so.4", "libcurl-gnutls.so.4"};
    void *library = open_first(names, HR_COUNT_OF(names));
    if (library == NULL) {
        obstacle = "libcurl.so.4 was not found; install libcurl4 (Debian, Ubuntu) or libcurl";
        return;
    }
    bool has_all = true;
#define FIND(name) has_all &= hr_find_function(library, "curl_" #name, (void *)&hr_curl.name);
    HR_CURL_FUNCTIONS(FIND)
#undef FIND
    if (!has_all) {
        obstacle = "libcurl is older than 7.66";
    } else if (hr_curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        obstacle = "libcurl could not start";
    } else {
        find_digest(library);
        is_loaded = true;
    }
}

int hr_curl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return obstacle == NULL ? 0 : hr_fail(HR_ERROR_SYSTEM, ELIBACC, "%s", obstacle);
}

bool hr_curl_is_loaded(void)
{
    return is_loaded;
}
