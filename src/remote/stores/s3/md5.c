/* RFC 1321. */
#include "remote/stores/s3/md5.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"

#define BLOCK_SIZE 64
#define LENGTH_SIZE 8

/* What is read of each message at a time. Each read may be a copy from a GPU. */
#define SLICE_SIZE (128 * HR_KIB)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "MD5's words are little-endian");

typedef uint32_t lanes __attribute__((vector_size(HR_MD5_LANES * sizeof(uint32_t))));

/* The same stretch of each unfinished message. */
struct slices {
    char *bytes;
    size_t stride;
    size_t count;
    size_t size; /* in whole blocks */
};

static const uint32_t sines[64] = {
    0xD76AA478, 0xE8C7B756, 0x242070DB, 0xC1BDCEEE, 0xF57C0FAF, 0x4787C62A, 0xA8304613, 0xFD469501,
    0x698098D8, 0x8B44F7AF, 0xFFFF5BB1, 0x895CD7BE, 0x6B901122, 0xFD987193, 0xA679438E, 0x49B40821,
    0xF61E2562, 0xC040B340, 0x265E5A51, 0xE9B6C7AA, 0xD62F105D, 0x02441453, 0xD8A1E681, 0xE7D3FBC8,
    0x21E1CDE6, 0xC33707D6, 0xF4D50D87, 0x455A14ED, 0xA9E3E905, 0xFCEFA3F8, 0x676F02D9, 0x8D2A4C8A,
    0xFFFA3942, 0x8771F681, 0x6D9D6122, 0xFDE5380C, 0xA4BEEA44, 0x4BDECFA9, 0xF6BB4B60, 0xBEBFBC70,
    0x289B7EC6, 0xEAA127FA, 0xD4EF3085, 0x04881D05, 0xD9D4D039, 0xE6DB99E5, 0x1FA27CF8, 0xC4AC5665,
    0xF4292244, 0x432AFF97, 0xAB9423A7, 0xFC93A039, 0x655B59C3, 0x8F0CCC92, 0xFFEFF47D, 0x85845DD1,
    0x6FA87E4F, 0xFE2CE6E0, 0xA3014314, 0x4E0811A1, 0xF7537E82, 0xBD3AF235, 0x2AD7D2BB, 0xEB86D391};

static const unsigned rotations[4][4] = {
    {7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};

__attribute__((always_inline)) static inline void mix_block(lanes state[4], const lanes words[16])
{
    lanes a = state[0];
    lanes b = state[1];
    lanes c = state[2];
    lanes d = state[3];
#pragma GCC unroll 64
    for (unsigned step = 0; step < 64; step++) {
        lanes sum = a + sines[step];
        if (step < 16) {
            sum = sum + words[step] + (d ^ (b & (c ^ d)));
        } else if (step < 32) {
            sum = sum + words[((5 * step) + 1) % 16] + (c ^ (d & (b ^ c)));
        } else if (step < 48) {
            sum = sum + words[((3 * step) + 5) % 16] + (b ^ c ^ d);
        } else {
            sum = sum + words[(7 * step) % 16] + (c ^ (b | ~d));
        }
        unsigned rotation = rotations[step / 16][step % 4];
        a = d;
        d = c;
        c = b;
        b += (sum << rotation) | (sum >> (32 - rotation));
    }
    state[0] += a;
    state[1] += b;
    state[2] += c;
    state[3] += d;
}

/* Inlined, so that each caller compiles it for its own vector width. */
__attribute__((always_inline)) static inline void mix(lanes state[4], const struct slices *slices)
{
    lanes words[16] = {0};
    for (size_t at = 0; at < slices->size; at += BLOCK_SIZE) {
        for (size_t lane = 0; lane < slices->count; lane++) {
            const char *block = slices->bytes + (lane * slices->stride) + at;
#pragma GCC unroll 16
            for (size_t i = 0; i < 16; i++) {
                memcpy((uint32_t *)&words[i] + lane, block + (i * sizeof(uint32_t)),
                       sizeof(uint32_t));
            }
        }
        mix_block(state, words);
    }
}

#if defined(__x86_64__)
__attribute__((target("avx512f"))) static void mix_with_avx512(lanes state[4],
                                                               const struct slices *slices)
{
    mix(state, slices);
}

__attribute__((target("avx2"))) static void mix_with_avx2(lanes state[4],
                                                          const struct slices *slices)
{
    mix(state, slices);
}
#endif

static void mix_slices(lanes state[4], const struct slices *slices)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) {
        (__builtin_cpu_supports("avx512f") ? mix_with_avx512 : mix_with_avx2)(state, slices);
        return;
    }
#endif
    mix(state, slices);
}

static uint64_t size_of(const struct hr_md5_input *input, size_t lane)
{
    return hr_min(input->message_size, input->end - input->offset - (lane * input->message_size));
}

/* A message is followed by one set bit, zeros, and its length in bits. */
static uint64_t padded_size_of(const struct hr_md5_input *input, size_t lane)
{
    return hr_align_up(size_of(input, lane) + 1 + LENGTH_SIZE, BLOCK_SIZE);
}

static int fill_slice(const struct hr_md5_input *input, size_t lane, uint64_t position,
                      const struct slices *slices)
{
    char *bytes = slices->bytes + (lane * slices->stride);
    uint64_t size = size_of(input, lane);
    size_t count = hr_min(slices->size, size - hr_min(size, position));
    memset(bytes + count, 0, slices->size - count);
    if (position <= size && count < slices->size) {
        bytes[count] = (char)0x80;
    }
    if (position + slices->size == padded_size_of(input, lane)) {
        memcpy(bytes + slices->size - LENGTH_SIZE, &(uint64_t){size * 8}, LENGTH_SIZE);
    }
    uint64_t offset = input->offset + (lane * input->message_size) + position;
    return count > 0 ? input->read(input->argument, offset, bytes, count) : 0;
}

static struct hr_md5 digest_of(const lanes state[4], size_t lane)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    unsigned char bytes[17] = {0};
    for (size_t i = 0; i < 16; i++) {
        bytes[i] = (unsigned char)(state[i / 4][lane] >> (8 * (i % 4)));
    }
    struct hr_md5 digest = {.text = {[22] = '=', [23] = '='}};
    for (size_t i = 0; i < 22; i++) {
        size_t bit = 6 * i;
        unsigned pair = ((unsigned)bytes[bit / 8] << 8) | bytes[(bit / 8) + 1];
        digest.text[i] = digits[(pair >> (10 - (bit % 8))) & 63];
    }
    return digest;
}

int hr_md5_compute(const struct hr_md5_input *input, struct hr_md5 *digests)
{
    /* The extra block keeps the slices from competing for one set of the CPU's cache. */
    struct slices slices = {.stride = hr_min(SLICE_SIZE, padded_size_of(input, 0)) + BLOCK_SIZE,
                            .count = input->count};
    slices.bytes = malloc(slices.count * slices.stride);
    if (slices.bytes == NULL) {
        return hr_fail_no_memory();
    }
    lanes state[4] = {(lanes){0} + 0x67452301U, (lanes){0} + 0xEFCDAB89U, (lanes){0} + 0x98BADCFEU,
                      (lanes){0} + 0x10325476U};
    int rc = 0;
    for (uint64_t position = 0; rc == 0 && slices.count > 0;) {
        slices.size = hr_min(SLICE_SIZE, padded_size_of(input, slices.count - 1) - position);
        for (size_t lane = 0; rc == 0 && lane < slices.count; lane++) {
            rc = fill_slice(input, lane, position, &slices);
        }
        if (rc == 0) {
            mix_slices(state, &slices);
        }
        position += slices.size;
        while (slices.count > 0 && position == padded_size_of(input, slices.count - 1)) {
            slices.count--;
            digests[slices.count] = digest_of(state, slices.count);
        }
    }
    free(slices.bytes);
    return rc;
}
