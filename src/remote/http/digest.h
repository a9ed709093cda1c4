/* OpenSSL's SHA-256 and HMAC, for signatures and for the names of cached copies. */
#ifndef HR_REMOTE_HTTP_DIGEST_H
#define HR_REMOTE_HTTP_DIGEST_H

#include "remote/http/curl.h"

struct hr_digest {
    unsigned char bytes[HR_DIGEST_SIZE];
};

struct hr_hex_digest {
    char text[(2 * HR_DIGEST_SIZE) + 1];
};

/* These need hr_curl_load_sha256 to have succeeded. */

struct hr_hex_digest hr_digest_to_hex(struct hr_digest digest);
struct hr_hex_digest hr_digest_of_text(const char *text);

/* `key` may point into `digest`. */
int hr_hmac(const void *key, size_t key_size, const char *text, struct hr_digest *digest);

#endif
