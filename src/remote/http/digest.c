#include "remote/http/digest.h"

#include <string.h>

#define BLOCK_SIZE 64

static struct hr_digest digest_of(const void *bytes, size_t count)
{
    struct hr_digest digest = {{0}};
    hr_curl.sha256(bytes, count, digest.bytes);
    return digest;
}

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
    return hr_digest_to_hex(digest_of(text, strlen(text)));
}

static struct hr_digest digest_with_key(const unsigned char key[BLOCK_SIZE], unsigned char pad,
                                        const void *bytes, size_t count)
{
    unsigned char message[BLOCK_SIZE + HR_MAX_HMAC_TEXT];
    for (size_t i = 0; i < BLOCK_SIZE; i++) {
        message[i] = key[i] ^ pad;
    }
    memcpy(message + BLOCK_SIZE, bytes, count);
    return digest_of(message, BLOCK_SIZE + count);
}

/* RFC 2104. */
struct hr_digest hr_hmac(const void *key, size_t key_size, const char *text)
{
    unsigned char block[BLOCK_SIZE] = {0};
    if (key_size > BLOCK_SIZE) {
        hr_curl.sha256(key, key_size, block);
    } else {
        memcpy(block, key, key_size);
    }
    struct hr_digest inner = digest_with_key(block, 0x36, text, strnlen(text, HR_MAX_HMAC_TEXT));
    return digest_with_key(block, 0x5C, inner.bytes, sizeof inner.bytes);
}
