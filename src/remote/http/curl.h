/* The system's libcurl, loaded when the first URL is opened. It knows the system's certificates. */
#ifndef HR_REMOTE_HTTP_CURL_H
#define HR_REMOTE_HTTP_CURL_H

#define CURL_DISABLE_TYPECHECK /* its macros would capture the names below */
#include <curl/curl.h>
#include <stdbool.h>

#undef curl_easy_setopt
#undef curl_easy_getinfo
#undef curl_multi_setopt
#undef curl_share_setopt

#define HR_CURL_FUNCTIONS(X)                                                                       \
    X(easy_cleanup)                                                                                \
    X(easy_getinfo)                                                                                \
    X(easy_init)                                                                                   \
    X(easy_setopt)                                                                                 \
    X(easy_strerror)                                                                               \
    X(getdate)                                                                                     \
    X(global_init)                                                                                 \
    X(multi_add_handle)                                                                            \
    X(multi_cleanup)                                                                               \
    X(multi_info_read)                                                                             \
    X(multi_init)                                                                                  \
    X(multi_socket_action)                                                                         \
    X(multi_remove_handle)                                                                         \
    X(multi_setopt)                                                                                \
    X(multi_strerror)                                                                              \
    X(multi_timeout)                                                                               \
    X(share_init)                                                                                  \
    X(share_setopt)                                                                                \
    X(slist_append)                                                                                \
    X(slist_free_all)                                                                              \
    X(version_info)

#define HR_DIGEST_SIZE 32

struct hr_curl {
#define HR_DECLARE(name) __typeof__(curl_##name) *(name);
    HR_CURL_FUNCTIONS(HR_DECLARE)
#undef HR_DECLARE
    /* OpenSSL's, after hr_curl_load_sha256. */
    unsigned char *(*sha256)(const void *bytes, size_t count, unsigned char *digest);
    const void *(*evp_sha256)(void);
    unsigned char *(*hmac)(const void *algorithm, const void *key, int key_size, const void *bytes,
                           size_t count, unsigned char *digest, unsigned *digest_size);
};

/* Valid after hr_curl_load has succeeded. */
extern struct hr_curl hr_curl;

/* Thread-safe. */
int hr_curl_load(void);

/* Thread-safe. hr_curl_load must have succeeded. */
int hr_curl_load_sha256(void);

bool hr_curl_is_loaded(void);

#endif
