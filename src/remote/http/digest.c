#include "remote/http/digest.h"

#include <string.h>

#include "base/error.h"

struct hr_hex_digest hr_digest_to_hex(struct hr_digest digest)
{
    static const char digits[] = "0123456789abcdef";
    struct hr_hex_digest hex = {{0}};
    for (size_t i = 0; i < HR_DIGEST_SIZE; i++) {
        hex.text[2 * i] = digits[digest.bytes[i] >> 4];
        hex.text[(2 * i) + 1] = digits[digest.bytes[i] & 15];
    }
    return hex;
}

struct hr_hex_digest hr_digest_of_text(const char *text)
{
    struct hr_digest digest = {{0}};
    hr_curl.sha256(text, strlen(text), digest.bytes);
    return hr_digest_to_hex(digest);
}

int hr_hmac(const void *key, size_t key_size, const char *text, struct hr_digest *digest)
{
    struct hr_digest result;
    if (hr_curl.hmac(hr_curl.evp_sha256(), key, (int)key_size, text, strlen(text), result.bytes,
                     NULL) == NULL) {
        return hr_fail(HR_ERROR_SYSTEM, ELIBACC, "OpenSSL could not compute an HMAC");
    }
    *digest = result;
    return 0;
}
