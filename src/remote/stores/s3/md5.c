/* RFC 1321. */
#include "remote/stores/s3/md5.h"

#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "base/arith.h"

#define LENGTH_SIZE 8

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "MD5's words are little-endian");

typedef uint32_t lanes __attribute__((vector_size(HR_MD5_LANES * sizeof(uint32_t))));

/* A stretch of each message. */
struct slices {
    const char *const *bytes;
    size_t count;
    size_t size;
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

/* For one message's words, and for vectors of them. */
#define DEFINE_MIX_BLOCK(name, word)                                                               \
    __attribute__((always_inline)) static inline void name(word state[4], const word words[16])    \
    {                                                                                              \
        word a = state[0];                                                                         \
        word b = state[1];                                                                         \
        word c = state[2];                                                                         \
        word d = state[3];                                                                         \
        _Pragma("GCC unroll 64") for (unsigned step = 0; step < 64; step++)                        \
        {                                                                                          \
            word sum = a + sines[step];                                                            \
            if (step < 16) {                                                                       \
                sum = sum + words[step] + (d ^ (b & (c ^ d)));                                     \
            } else if (step < 32) {                                                                \
                sum = sum + words[((5 * step) + 1) % 16] + (c ^ (d & (b ^ c)));                    \
            } else if (step < 48) {                                                                \
                sum = sum + words[((3 * step) + 5) % 16] + (b ^ c ^ d);                            \
            } else {                                                                               \
                sum = sum + words[(7 * step) % 16] + (c ^ (b | ~d));                               \
            }                                                                                      \
            unsigned rotation = rotations[step / 16][step % 4];                                    \
            a = d;                                                                                 \
            d = c;                                                                                 \
            c = b;                                                                                 \
            b += (sum << rotation) | (sum >> (32 - rotation));                                     \
        }                                                                                          \
        state[0] += a;                                                                             \
        state[1] += b;                                                                             \
        state[2] += c;                                                                             \
        state[3] += d;                                                                             \
    }

DEFINE_MIX_BLOCK(mix_block, lanes)
DEFINE_MIX_BLOCK(mix_lone_block, uint32_t)

/* Plain registers are up to twice as quick as one lane of a vector. */
static void mix_lone(struct hr_md5 *state, const char *bytes, size_t size)
{
    struct hr_md5 held = *state;
    for (size_t at = 0; at < size; at += HR_MD5_BLOCK) {
        uint32_t words[16];
        memcpy(words, bytes + at, sizeof words);
        mix_lone_block(held.words, words);
    }
    *state = held;
}

/* Inlined, so that each caller compiles it for its own vector width. */
__attribute__((always_inline)) static inline void mix(lanes state[4], const struct slices *slices)
{
    lanes words[16] = {0};
    for (size_t at = 0; at < slices->size; at += HR_MD5_BLOCK) {
        for (size_t lane = 0; lane < slices->count; lane++) {
            const char *block = slices->bytes[lane] + at;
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
/* Four rounds that interleave row i with row i + 8 turn a matrix of 16 by 16 on its side. */
__attribute__((target("avx512f"), always_inline)) static inline void transpose(lanes rows[16])
{
    __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        lanes mixed[16];
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++) {
            __m512i upper = (__m512i)rows[i];
            __m512i lower = (__m512i)rows[i + 8];
            mixed[2 * i] = (lanes)_mm512_permutex2var_epi32(upper, low, lower);
            mixed[(2 * i) + 1] = (lanes)_mm512_permutex2var_epi32(upper, high, lower);
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < 16; i++) {
            rows[i] = mixed[i];
        }
    }
}

/* A block fills one register, so shuffles bring its words to their lane faster than stores do. */
__attribute__((target("avx512f"))) static void mix_with_avx512(lanes state[4],
                                                               const struct slices *slices)
{
    const char *bytes[HR_MD5_LANES];
    for (size_t lane = 0; lane < HR_MD5_LANES; lane++) {
        bytes[lane] = slices->bytes[lane < slices->count ? lane : 0];
    }
    lanes held[4] = {state[0], state[1], state[2], state[3]};
    for (size_t at = 0; at < slices->size; at += HR_MD5_BLOCK) {
        lanes words[16];
#pragma GCC unroll 16
        for (size_t lane = 0; lane < HR_MD5_LANES; lane++) {
            words[lane] = (lanes)_mm512_loadu_si512(bytes[lane] + at);
        }
        transpose(words);
        mix_block(held, words);
    }
    memcpy(state, held, sizeof held);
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

struct hr_md5 hr_md5_start(void)
{
    return (struct hr_md5){{0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476}};
}

void hr_md5_add(struct hr_md5 *states, const char *const *bytes, size_t count, size_t size)
{
    if (count == 1) {
        mix_lone(states, *bytes, size);
        return;
    }
    lanes state[4] = {0};
    for (size_t i = 0; i < 4 * count; i++) {
        state[i % 4][i / 4] = states[i / 4].words[i % 4];
    }
    mix_slices(state, &(struct slices){bytes, count, size});
    for (size_t i = 0; i < 4 * count; i++) {
        states[i / 4].words[i % 4] = state[i % 4][i / 4];
    }
}

/* A message is followed by one set bit, zeros, and its length in bits. */
void hr_md5_finish(struct hr_md5 *state, const char *tail, uint64_t size)
{
    char blocks[2 * HR_MD5_BLOCK] = {0};
    size_t tail_size = size % HR_MD5_BLOCK;
    size_t padded_size = hr_align_up(tail_size + 1 + LENGTH_SIZE, HR_MD5_BLOCK);
    memcpy(blocks, tail, tail_size);
    blocks[tail_size] = (char)0x80;
    memcpy(blocks + padded_size - LENGTH_SIZE, &(uint64_t){size * 8}, LENGTH_SIZE);
    mix_lone(state, blocks, padded_size);
}
