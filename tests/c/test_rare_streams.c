/* The decoders on valid streams that the libraries do not write, and on those at a limit. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "fuzz/rare.h"

#include <cmocka.h>

#define ZSTD_HEADER 0x8800FD2FB528 /* 48 bits, with a window of 128 MiB */
#define ZSTD_BLOCK (128U << 10)
#define MOST_SEQUENCES (ZSTD_BLOCK / 3)

static enum hr_fault decode(hr_codec codec, struct writer *writer)
{
    struct bytes stream = {writer->data, writer->bits / 8};
    return compare_with_library(codec, stream, writer->position, draw(writer, 16));
}

static void expect(hr_codec codec, struct writer *writer, enum hr_fault fault)
{
    assert_int_equal(decode(codec, writer), fault);
    free(writer->data);
}

static void every_choice_of_a_format_is_decoded(void **state)
{
    (void)state;
    unsigned declined = 0; /* for their many small blocks */
    for (hr_codec codec = HR_CODEC_SNAPPY; codec <= HR_CODEC_DEFLATE; codec++) {
        for (unsigned seed = 0; seed < (codec >= HR_CODEC_ZSTD ? 30 : 9); seed++) {
            struct writer writer = {.seed = seed, .is_dense = seed % 3 == 0};
            uint32_t size = 10000 + draw_size(&writer, 80000);
            if (codec == HR_CODEC_SNAPPY) {
                write_snappy(&writer, size, size);
            } else if (codec == HR_CODEC_LZ4) {
                write_lz4(&writer, size);
            } else if (codec == HR_CODEC_ZSTD) {
                write_zstd_frame(&writer, size);
            } else {
                write_deflate(&writer, size);
            }
            enum hr_fault fault = decode(codec, &writer);
            declined += fault == HR_FAULT_DECLINED;
            if (fault != HR_FAULT_NONE && fault != HR_FAULT_DECLINED) {
                fail_msg("fault %d: codec %d, seed %u", fault, codec, seed);
            }
            free(writer.data);
        }
    }
    assert_in_range(declined, 0, 3);
}

static void snappy_literals_may_cross_pieces(void **state)
{
    (void)state;
    struct writer writer = {.seed = 1};
    write_snappy(&writer, 2 << 20, 65536);
    expect(HR_CODEC_SNAPPY, &writer, HR_FAULT_NONE);
}

static void deflate_reaches_back_32768_bytes_but_not_past_the_start(void **state)
{
    (void)state;
    for (uint32_t size = 32767; size <= 32768; size++) {
        struct writer writer = {.position = size + 258};
        put(&writer, (uint64_t)(size | (size ^ 0xFFFF) << 16) << 8, 40);
        put_noise(&writer, size);
        put(&writer, 3, 3);                     /* the final block, with the fixed codes */
        put(&writer, 0xA3, 8);                  /* the length 258 */
        put(&writer, 0x17 | 8191 << 5, 18 + 7); /* the longest distance, and the end */
        pad_to_byte(&writer);
        expect(HR_CODEC_DEFLATE, &writer, size == 32768 ? HR_FAULT_NONE : HR_FAULT_DISTANCE);
    }
}

/* A frame whose first `size` bytes end in `noise` random ones. */
static struct writer start_zstd(uint32_t size, uint32_t noise)
{
    struct writer writer = {.position = size};
    put(&writer, ZSTD_HEADER, 48);
    for (uint32_t left = size - noise; left > 0; left -= least(left, ZSTD_BLOCK)) {
        put(&writer, 2 | least(left, ZSTD_BLOCK) << 3, 32);
    }
    put(&writer, noise << 3, 24);
    put_noise(&writer, noise);
    return writer;
}

/* A block of matches of 3 bytes, with no literals and all with that offset value. */
static void put_matches(struct writer *writer, uint32_t count, uint32_t value, bool is_last)
{
    uint32_t code = 31 - __builtin_clz(value);
    size_t header = writer->bits;
    put(writer, 0, 32);
    put(writer, count < 128 ? count : 255 | (count - 0x7F00) << 8, count < 128 ? 8 : 24);
    put(writer, 0x54 | code << 16, 32); /* each table has a single symbol */
    for (uint32_t i = 0; i < count; i++) {
        put(writer, value - (1U << code), code);
    }
    put(writer, 1, 1);
    pad_to_byte(writer);
    put_at(writer, header, is_last | 4 | (((writer->bits - header) / 8) - 3) << 3);
    writer->position += 3 * count;
}

/* The value 3 takes one off the last offset, so no thread, batch or block can know its own. */
static struct writer count_offsets_down(uint32_t start, uint32_t last_offset)
{
    struct writer writer = start_zstd(start, 90000);
    put_matches(&writer, 1, 3 + MOST_SEQUENCES + 100 + last_offset, false);
    put_matches(&writer, MOST_SEQUENCES, 3, false);
    put_matches(&writer, 100, 3, true);
    return writer;
}

static void zstd_offsets_may_count_down_to_1(void **state)
{
    (void)state;
    struct writer writer = count_offsets_down(90000, 1);
    expect(HR_CODEC_ZSTD, &writer, HR_FAULT_NONE);
    writer = count_offsets_down(90000, 0);
    expect(HR_CODEC_ZSTD, &writer, HR_FAULT_DISTANCE);
}

/* The fullest block starts at the last byte of a slice. */
static void zstd_offsets_cross_slices(void **state)
{
    (void)state;
    struct writer writer = count_offsets_down((4 << 20) - 4, 1);
    assert_int_equal(decode(HR_CODEC_ZSTD, &writer), HR_FAULT_NONE);
    writer.position--;
    expect(HR_CODEC_ZSTD, &writer, HR_FAULT_TOO_LONG);
}

static void a_zstd_match_stays_in_its_frame(void **state)
{
    (void)state;
    for (uint32_t offset = 10; offset <= 11; offset++) {
        struct writer writer = start_zstd(100, 100);
        put_matches(&writer, 1, 3 + 100, true);
        put(&writer, ZSTD_HEADER, 48);
        put(&writer, 10 << 3, 24);
        put_noise(&writer, 10);
        writer.position += 10;
        put_matches(&writer, 1, 3 + offset, true);
        expect(HR_CODEC_ZSTD, &writer, offset == 10 ? HR_FAULT_NONE : HR_FAULT_DISTANCE);
    }
}

static enum hr_fault decode_lzo(struct writer *writer, size_t size, size_t room,
                                const uint8_t *plain)
{
    struct bytes out = {malloc(room), room};
    enum hr_fault fault = decode_on_host(HR_CODEC_LZO, (struct bytes){writer->data, size}, &out);
    if (fault == HR_FAULT_NONE && plain != NULL) {
        assert_int_equal(out.size, writer->position);
        assert_memory_equal(out.data, plain, out.size);
    }
    free(out.data);
    return fault;
}

static void every_instruction_of_lzo_is_decoded_within_bounds(void **state)
{
    (void)state;
    static uint8_t plain[200000];
    for (unsigned seed = 0; seed < 200; seed++) {
        struct writer writer = {.seed = seed};
        write_lzo(&writer, 1 + draw_size(&writer, 99999), plain);
        uint32_t size = writer.bits / 8;
        uint32_t room = writer.position;
        put(&writer, 0, 8);
        assert_int_equal(decode_lzo(&writer, size, room + (seed % 3), plain), HR_FAULT_NONE);
        assert_int_equal(decode_lzo(&writer, size, room - 1, NULL), HR_FAULT_TOO_LONG);
        assert_int_equal(decode_lzo(&writer, size + 1, room, NULL), HR_FAULT_TRAILING);
        assert_int_equal(decode_lzo(&writer, 1 + draw(&writer, size - 1), room, NULL),
                         HR_FAULT_TRUNCATED);
        writer.data[draw_size(&writer, size - 1)] ^= 1 + draw(&writer, 255);
        decode_lzo(&writer, size, room, NULL);
        free(writer.data);
    }
    struct writer early = {0};
    put(&early, 0x1100447812, 56); /* one literal, and a match two bytes back */
    assert_int_equal(decode_lzo(&early, 7, 100, NULL), HR_FAULT_DISTANCE);
    free(early.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_choice_of_a_format_is_decoded),
        cmocka_unit_test(snappy_literals_may_cross_pieces),
        cmocka_unit_test(deflate_reaches_back_32768_bytes_but_not_past_the_start),
        cmocka_unit_test(zstd_offsets_may_count_down_to_1),
        cmocka_unit_test(zstd_offsets_cross_slices),
        cmocka_unit_test(a_zstd_match_stays_in_its_frame),
        cmocka_unit_test(every_instruction_of_lzo_is_decoded_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
