/* FNV-1a, for short keys and names. It is not for secrets, and is the same in every release. */
#ifndef HR_BASE_HASH_H
#define HR_BASE_HASH_H

#include <stdint.h>

#define HR_HASH_START 0xCBF29CE484222325U

static inline uint64_t hr_hash_byte(uint64_t hash, unsigned char byte)
{
    return (hash ^ byte) * 0x100000001B3U;
}

static inline uint64_t hr_hash_text(uint64_t hash, const char *text)
{
    for (; *text != '\0'; text++) {
        hash = hr_hash_byte(hash, (unsigned char)*text);
    }
    return hr_hash_byte(hash, 0);
}

static inline uint64_t hr_hash_number(uint64_t hash, uint64_t number)
{
    for (int shift = 0; shift < 64; shift += 8) {
        hash = hr_hash_byte(hash, (unsigned char)(number >> shift));
    }
    return hash;
}

/* Its upper half is the better mixed. */
static inline uint32_t hr_hash_fold(uint64_t hash)
{
    return (uint32_t)((hash >> 32) ^ hash);
}

#endif
