/* The decoding kernels' source on the CPU, beside each codec's own library. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/codecs.h"

#include <cmocka.h>

#define FOR_EACH_CODEC(codec)                                                                      \
    for (hr_codec codec = HR_CODEC_SNAPPY; (codec) <= HR_CODEC_HADOOP_LZ4;                         \
         (codec) = (codec) == HR_CODEC_GZIP ? HR_CODEC_HADOOP_LZ4 : (codec) + 1)
#define LITERAL(text) ((struct bytes){(uint8_t *)(text), sizeof(text) - 1})

/* Long enough to be decoded in pieces, and in slices. */
#define LONG_SNAPPY ((2 << 20) + 70000)
#define LONG_ZSTD ((4 << 20) + 300000)

enum kind {
    WORDS,
    COUNTER,
    SKEWED,
    HEX,
    NOISE,
    ZEROS,
    PATTERN,
    RECORDS,
    MIXED,
    KIND_COUNT
};

static uint32_t below(unsigned *seed, uint32_t limit)
{
    return (uint32_t)rand_r(seed) % limit;
}

static uint8_t next_byte(enum kind kind, unsigned *seed, const uint8_t *data, size_t at)
{
    switch (kind) {
    case COUNTER:
        return (uint8_t)((at / 8 * 3) >> (8 * (at % 8)));
    case SKEWED:
        return (uint8_t)((7 * __builtin_ctz(below(seed, 1 << 30) | 1 << 20)) + below(seed, 7));
    case HEX:
        return (uint8_t)"0123456789abcdef"[below(seed, 16)];
    case NOISE:
        return (uint8_t)below(seed, 256);
    case PATTERN: /* long matches, whose distances lie on both sides of a block's 256 threads */
        return (uint8_t)(at % (3 + (at / 9000 % 4 * 99)) * 7 / 2);
    case RECORDS: /* which use the recent offsets */
        return at < 40 || below(seed, 12) == 0 ? (uint8_t)below(seed, 256)
                                               : data[at - 38 - (at / 23 % 3)];
    default:
        return 0;
    }
}

static struct bytes make_data(enum kind kind, size_t size, unsigned *seed)
{
    struct bytes plain = {calloc(size + 1, 1), size};
    assert_non_null(plain.data);
    for (size_t at = 0; at < size;) {
        enum kind own = kind == MIXED ? below(seed, MIXED) : kind;
        size_t end = at + 1 + below(seed, kind == MIXED ? 1U << below(seed, 15) : 12);
        size_t distance =
            at > 0 && below(seed, 4) > 0 ? 1 + (below(seed, at) >> below(seed, 9)) : 0;
        for (; at < end && at < size; at++) {
            plain.data[at] = own != WORDS   ? next_byte(own, seed, plain.data, at)
                             : distance > 0 ? plain.data[at - distance]
                                            : (uint8_t)('a' + below(seed, 1 + below(seed, 26)));
        }
    }
    return plain;
}

static void check_round_trip(hr_codec codec, enum kind kind, size_t size, unsigned *seed)
{
    struct bytes plain = make_data(kind, size, seed);
    unsigned style = below(seed, 1000);
    struct bytes stream = compress_with_library(codec, plain, style);
    enum hr_fault fault =
        below(seed, 3) > 0
            ? compare_with_library(codec, stream, size, below(seed, 16))
            : compare_within_bound(codec, stream, size + below(seed, 1U << below(seed, 18)), style);
    if (fault != HR_FAULT_NONE) {
        fail_msg("fault %d: codec %d, kind %d, %zu bytes, style %u", fault, codec, kind, size,
                 style);
    }
    free(stream.data);
    free(plain.data);
}

static void what_the_libraries_write_is_decoded(void **state)
{
    (void)state;
    unsigned seed = 1;
    FOR_EACH_CODEC(codec)
    {
        for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
            for (unsigned bits = 0; bits <= 14; bits += 2) {
                check_round_trip(codec, kind, below(&seed, 1U << bits), &seed);
            }
            check_round_trip(codec, kind, (codec == HR_CODEC_ZSTD ? 270000 : 70000), &seed);
        }
    }
}

static void damage_is_found_or_gives_the_same_as_the_library(void **state)
{
    (void)state;
    unsigned seed = 2;
    FOR_EACH_CODEC(codec)
    {
        unsigned found = 0;
        for (int round = 0; round < 200; round++) {
            struct bytes plain = make_data(round % KIND_COUNT, below(&seed, 5000), &seed);
            struct bytes stream = compress_with_library(codec, plain, below(&seed, 1000));
            size_t place = below(&seed, stream.size) >> (round % 2 * below(&seed, 8));
            stream.data[place] ^= round % 3 == 0 ? 1 + below(&seed, 255) : 1U << below(&seed, 8);
            enum hr_fault fault =
                round % 5 > 0 ? compare_with_library(codec, stream, plain.size, round)
                              : compare_within_bound(codec, stream, plain.size + round, round);
            found += fault != HR_FAULT_NONE;
            free(stream.data);
            free(plain.data);
        }
        assert_in_range(found, codec == HR_CODEC_ZLIB || codec == HR_CODEC_GZIP ? 170 : 40, 200);
    }
}

static void a_wrong_size_or_end_is_named(void **state)
{
    (void)state;
    unsigned seed = 3;
    struct bytes plain = make_data(WORDS, 300, &seed);
    FOR_EACH_CODEC(codec)
    {
        struct bytes stream = compress_with_library(codec, plain, 0);
        assert_int_equal(compare_with_library(codec, stream, 299, 0), HR_FAULT_TOO_LONG);
        assert_int_equal(compare_with_library(codec, stream, 301, 0), HR_FAULT_TOO_SHORT);
        assert_int_equal(compare_within_bound(codec, stream, 299, 0), HR_FAULT_TOO_LONG);
        assert_int_equal(compare_within_bound(codec, stream, 300, 0), HR_FAULT_NONE);
        assert_int_equal(compare_within_bound(codec, stream, 301, 0), HR_FAULT_NONE);
        stream.data[stream.size++] = 1;
        assert_int_not_equal(compare_with_library(codec, stream, 300, 0), HR_FAULT_NONE);
        for (stream.size -= 2; stream.size > 0; stream.size--) {
            assert_int_not_equal(compare_with_library(codec, stream, 300, 0), HR_FAULT_NONE);
            /* Only a bare block of LZ4 can look whole when it is cut. */
            assert_true(compare_within_bound(codec, stream, 400, 0) != HR_FAULT_NONE ||
                        codec == HR_CODEC_LZ4 ||
                        (codec == HR_CODEC_HADOOP_LZ4 && stream.size == 1));
        }
        assert_int_equal(compare_within_bound(codec, stream, 400, 0), HR_FAULT_NONE);
        assert_int_equal(compare_with_library(codec, stream, 0, 0), HR_FAULT_NONE);
        free(stream.data);
    }
    free(plain.data);
}

static void append(struct bytes *bytes, struct bytes more)
{
    uint8_t *data = realloc(bytes->data, bytes->size + more.size);
    assert_non_null(data);
    memcpy(data + bytes->size, more.data, more.size);
    *bytes = (struct bytes){data, bytes->size + more.size};
}

static struct bytes join_frames(hr_codec codec, unsigned count, size_t size)
{
    unsigned seed = 4;
    struct bytes joined = {0};
    for (unsigned i = 0; i < count; i++) {
        struct bytes plain = make_data(RECORDS, size, &seed);
        struct bytes frame = compress_with_library(codec, plain, 3 * i);
        append(&joined, frame);
        free(frame.data);
        free(plain.data);
    }
    return joined;
}

static void frames_and_members_follow_each_other(void **state)
{
    (void)state;
    struct bytes zstd = join_frames(HR_CODEC_ZSTD, 3, 3001);
    append(&zstd, LITERAL("\x5F\x2A\x4D\x18\x02\0\0\0ab"));
    assert_int_equal(compare_with_library(HR_CODEC_ZSTD, zstd, 9003, 1), HR_FAULT_NONE);
    struct bytes gzip = join_frames(HR_CODEC_GZIP, 3, 3001);
    append(&gzip, LITERAL("\0\0\0"));
    assert_int_equal(compare_with_library(HR_CODEC_GZIP, gzip, 9003, 1), HR_FAULT_NONE);
    append(&gzip, LITERAL("x"));
    assert_int_equal(compare_with_library(HR_CODEC_GZIP, gzip, 9003, 1), HR_FAULT_TRAILING);
    free(zstd.data);
    free(gzip.data);
}

static void streams_of_many_tiny_blocks_are_left_to_the_host(void **state)
{
    (void)state;
    const hr_codec codecs[] = {HR_CODEC_ZSTD, HR_CODEC_GZIP};
    struct bytes hadoop = {0};
    for (int i = 0; i < 100; i++) {
        append(&hadoop, LITERAL("\0\0\0\1\0\0\0\2\x10x"));
    }
    assert_int_equal(compare_with_library(HR_CODEC_HADOOP_LZ4, hadoop, 100, 0), HR_FAULT_DECLINED);
    free(hadoop.data);
    for (int i = 0; i < 2; i++) {
        struct bytes stream = join_frames(codecs[i], 300, 2);
        assert_int_equal(compare_with_library(codecs[i], stream, 600, 0), HR_FAULT_DECLINED);
        free(stream.data);
    }
}

static void snappy_with_padded_lengths_is_left_to_the_host(void **state)
{
    (void)state;
    struct bytes stream = {0};
    append(&stream, LITERAL("\x64"));
    for (int i = 0; i < 100; i++) {
        append(&stream, LITERAL("\xFC\0\0\0\0x"));
    }
    assert_int_equal(compare_with_library(HR_CODEC_SNAPPY, stream, 100, 0), HR_FAULT_DECLINED);
    free(stream.data);
}

static void long_snappy_streams_are_decoded_in_pieces(void **state)
{
    (void)state;
    unsigned seed = 5;
    struct bytes plain = make_data(MIXED, LONG_SNAPPY, &seed);
    struct bytes stream = compress_with_library(HR_CODEC_SNAPPY, plain, 0);
    assert_int_equal(compare_with_library(HR_CODEC_SNAPPY, stream, plain.size, 6), HR_FAULT_NONE);
    free(stream.data);
    free(plain.data);
}

static void a_bound_may_make_a_short_stream_look_long(void **state)
{
    (void)state;
    unsigned seed = 8;
    for (size_t size = 0; size <= 196608; size += 98304) {
        struct bytes plain = make_data(MIXED, size, &seed);
        struct bytes snappy = compress_with_library(HR_CODEC_SNAPPY, plain, 0);
        struct bytes zstd = compress_with_library(HR_CODEC_ZSTD, plain, 1);
        assert_int_equal(compare_within_bound(HR_CODEC_SNAPPY, snappy, LONG_SNAPPY, 1),
                         HR_FAULT_NONE);
        assert_int_equal(compare_within_bound(HR_CODEC_ZSTD, zstd, LONG_ZSTD, 1), HR_FAULT_NONE);
        free(snappy.data);
        free(zstd.data);
        free(plain.data);
    }
}

static void long_zstd_streams_are_written_in_slices(void **state)
{
    (void)state;
    unsigned seed = 7;
    struct bytes plain = make_data(MIXED, 200000, &seed);
    while (plain.size < LONG_ZSTD) {
        struct bytes words = make_data(WORDS, 2000, &seed);
        struct bytes again = {plain.data + plain.size - 150000 - below(&seed, 50000), 90000};
        append(&words, again);
        append(&plain, words);
        free(words.data);
    }
    struct bytes stream = join_frames(HR_CODEC_ZSTD, 2, 3001);
    struct bytes frame = compress_with_library(HR_CODEC_ZSTD, plain, 15);
    append(&stream, frame);
    assert_int_equal(compare_with_library(HR_CODEC_ZSTD, stream, 6002 + plain.size, 5),
                     HR_FAULT_NONE);
    assert_int_equal(compare_with_library(HR_CODEC_ZSTD, stream, 6001 + plain.size, 5),
                     HR_FAULT_TOO_LONG);
    free(frame.data);
    free(stream.data);
    free(plain.data);
}

/* No writer makes such a stream, but the format allows it. */
static void snappy_pieces_may_depend_on_each_other(void **state)
{
    (void)state;
    unsigned seed = 6;
    struct bytes noise = make_data(NOISE, 2 << 20, &seed);
    struct bytes stream = {0};
    append(&stream, LITERAL("\x80\x81\x80\x01\xF8\xFF\xFF\x1F"));
    append(&stream, noise);
    append(&stream, LITERAL("\xFF\x01\x00\x10\x00\xFF\x40\x00\x20\x00"));
    assert_int_equal(compare_with_library(HR_CODEC_SNAPPY, stream, noise.size + 128, 0),
                     HR_FAULT_NONE);
    stream.data[stream.size - 4]++;
    assert_int_equal(compare_with_library(HR_CODEC_SNAPPY, stream, noise.size + 128, 0),
                     HR_FAULT_DISTANCE);
    free(stream.data);
    free(noise.data);
}

static void the_host_decodes_brotli_and_names_its_faults(void **state)
{
    (void)state;
    unsigned seed = 9;
    uint8_t room[5001];
    struct bytes plain = make_data(WORDS, 5000, &seed);
    struct bytes stream = compress_with_library(HR_CODEC_BROTLI, plain, 5);
    struct bytes out = {room, 5001};
    assert_int_equal(decode_on_host(HR_CODEC_BROTLI, stream, &out), HR_FAULT_NONE);
    assert_int_equal(out.size, 5000);
    assert_memory_equal(room, plain.data, 5000);
    stream.size++;
    assert_int_equal(decode_on_host(HR_CODEC_BROTLI, stream, &out), HR_FAULT_TRAILING);
    stream.size -= 2;
    assert_int_equal(decode_on_host(HR_CODEC_BROTLI, stream, &out), HR_FAULT_TRUNCATED);
    stream.size++;
    out.size--;
    assert_int_equal(decode_on_host(HR_CODEC_BROTLI, stream, &out), HR_FAULT_TOO_LONG);
    assert_int_equal(decode_on_host(HR_CODEC_BROTLI, LITERAL("\x11\xFF\xFF"), &out), HR_FAULT_DATA);
    free(stream.data);
    free(plain.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_the_libraries_write_is_decoded),
        cmocka_unit_test(damage_is_found_or_gives_the_same_as_the_library),
        cmocka_unit_test(a_wrong_size_or_end_is_named),
        cmocka_unit_test(frames_and_members_follow_each_other),
        cmocka_unit_test(streams_of_many_tiny_blocks_are_left_to_the_host),
        cmocka_unit_test(snappy_with_padded_lengths_is_left_to_the_host),
        cmocka_unit_test(long_snappy_streams_are_decoded_in_pieces),
        cmocka_unit_test(a_bound_may_make_a_short_stream_look_long),
        cmocka_unit_test(long_zstd_streams_are_written_in_slices),
        cmocka_unit_test(snappy_pieces_may_depend_on_each_other),
        cmocka_unit_test(the_host_decodes_brotli_and_names_its_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
