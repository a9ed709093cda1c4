#include "base/base64.h"

#include <string.h>

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void hr_base64_encode(const void *bytes, size_t count, char *text)
{
    const uint8_t *from = bytes;
    size_t length = 0;
    for (size_t bit = 0; bit < 8 * count; bit += 6) {
        size_t at = bit / 8;
        unsigned pair = ((unsigned)from[at] << 8) | (at + 1 < count ? from[at + 1] : 0);
        text[length++] = digits[(pair >> (10 - (bit % 8))) & 63];
    }
    while (length % 4 > 0) {
        text[length++] = '=';
    }
    text[length] = '\0';
}

size_t hr_base64_decode(const char *text, size_t length, uint8_t *bytes)
{
    size_t size = 0;
    uint32_t bits = 0;
    const char *digit;
    for (size_t i = 0; i < length && *(digit = strchrnul(digits, text[i])) != '\0'; i++) {
        bits = (bits << 6) | (uint32_t)(digit - digits);
        if (i % 4 > 0) {
            bytes[size++] = (uint8_t)(bits >> (6 - (2 * (i % 4))));
        }
    }
    return size;
}
