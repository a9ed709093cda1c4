#include "codecs.h"

#include <brotli/encode.h>
#include <lz4.h>
#include <lz4hc.h>
#include <snappy-c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "../double/kernels.h"
#include "codec/gpu/decoder.h"
#include "codec/host/decoder.h"

#define MAX_DECODED (256 << 10)
#define REFUSED SIZE_MAX

static struct CUfunc_st *known_kernels;

void add_kernel(struct CUfunc_st *function)
{
    function->next = known_kernels;
    known_kernels = function;
}

void *reach(uint64_t address, size_t size)
{
    (void)size;
    return (void *)address;
}

void misuse(const char *what)
{
    fprintf(stderr, "%s\n", what);
    abort();
}

static CUresult launch_now(CUfunction function, unsigned blocks, unsigned blocks_y,
                           unsigned blocks_z, unsigned threads, unsigned threads_y,
                           unsigned threads_z, unsigned shared_size, CUstream stream,
                           void **arguments, void **extra)
{
    (void)blocks_y, (void)blocks_z, (void)threads_y, (void)threads_z;
    (void)shared_size, (void)stream, (void)extra;
    if (blocks == 0 || threads != function->threads) {
        misuse("a launch has the wrong shape");
    }
    function->run(arguments[0], blocks);
    return CUDA_SUCCESS;
}

static void *allocate(size_t size)
{
    void *memory = malloc(size + (size == 0));
    if (memory == NULL) {
        misuse("out of memory");
    }
    return memset(memory, 0xA5, size);
}

static void run_kernels(hr_codec codec, struct hr_coded *coded)
{
    const struct hr_gpu_decoder *decoder = hr_gpu_decoder_of(codec);
    struct hr_kernels kernels = {0};
    for (size_t i = 0; decoder->module->names[i] != NULL; i++) {
        for (struct CUfunc_st *known = known_kernels; known != NULL; known = known->next) {
            if (strcmp(known->name, decoder->module->names[i]) == 0) {
                kernels.functions[i] = known;
            }
        }
    }
    hr_cuda.cuLaunchKernel = launch_now;
    if (decoder->survey != NULL && coded->size % 2 == 0) {
        decoder->survey(&kernels, &(struct hr_coded_batch){codec, coded, 1, (uintptr_t)coded, 0},
                        NULL);
    }
    void *scratch = allocate(HR_BATCH_SCRATCH +
                             (decoder->scratch_size != NULL ? decoder->scratch_size(coded) : 0));
    struct hr_coded_batch batch = {codec, coded, 1, (uintptr_t)coded, (uintptr_t)scratch};
    decoder->launch(&kernels, &batch, NULL);
    free(scratch);
}

static int window_bits(hr_codec codec)
{
    return codec == HR_CODEC_DEFLATE ? -MAX_WBITS : MAX_WBITS + (codec == HR_CODEC_GZIP ? 16 : 0);
}

static size_t deflate_with_zlib(hr_codec codec, struct bytes plain, unsigned style,
                                struct bytes out)
{
    static const int strategies[] = {Z_DEFAULT_STRATEGY, Z_DEFAULT_STRATEGY, Z_HUFFMAN_ONLY, Z_RLE,
                                     Z_FIXED};
    z_stream stream = {.next_in = plain.data, .next_out = out.data, .avail_out = (uInt)out.size};
    deflateInit2(&stream, (int)((6 + style) % 10), Z_DEFLATED, window_bits(codec),
                 (int)(9 - (style % 4)), strategies[style % 9 % 5]);
    gz_header header = {.extra = (Bytef *)"extra",
                        .extra_len = 5,
                        .name = (Bytef *)"name",
                        .comment = (Bytef *)"",
                        .hcrc = 1};
    if (codec == HR_CODEC_GZIP && style % 2 == 1) {
        deflateSetHeader(&stream, &header);
    }
    stream.avail_in = (uInt)(plain.size / 3);
    deflate(&stream, style % 3 == 1 ? Z_SYNC_FLUSH : Z_NO_FLUSH);
    stream.avail_in += (uInt)(plain.size - (plain.size / 3));
    deflate(&stream, Z_FINISH);
    deflateEnd(&stream);
    return stream.total_out;
}

/* Flushes make small blocks, which repeat earlier ones' tables. */
static size_t compress_zstd(struct bytes plain, unsigned style, struct bytes bytes)
{
    static const int levels[] = {3, 1, -3, 7, 16};
    ZSTD_CCtx *context = ZSTD_createCCtx();
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, levels[style % 5]);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, (int)(style % 2));
    ZSTD_CCtx_setParameter(context, ZSTD_c_windowLog, 18);
    ZSTD_outBuffer out = {bytes.data, bytes.size, 0};
    ZSTD_inBuffer in = {plain.data, 0, 0};
    size_t step = style % 3 == 1 ? 1 + (plain.size / 7) : plain.size;
    while ((in.size += step) < plain.size) {
        ZSTD_compressStream2(context, &out, &in, ZSTD_e_flush);
    }
    in.size = plain.size;
    ZSTD_compressStream2(context, &out, &in, ZSTD_e_end);
    ZSTD_freeCCtx(context);
    return out.pos;
}

static size_t compress_into(hr_codec codec, struct bytes plain, unsigned style, struct bytes out)
{
    const char *from = (const char *)plain.data;
    char *to = (char *)out.data;
    if (codec == HR_CODEC_SNAPPY) {
        snappy_compress(from, plain.size, to, &out.size);
        return out.size;
    }
    if (codec == HR_CODEC_BROTLI) {
        BrotliEncoderCompress((int)(style % 10), BROTLI_DEFAULT_WINDOW, BROTLI_MODE_GENERIC,
                              plain.size, plain.data, &out.size, out.data);
        return out.size;
    }
    if (codec == HR_CODEC_LZ4) {
        return (size_t)(style % 2 == 0
                            ? LZ4_compress_default(from, to, (int)plain.size, (int)out.size)
                            : LZ4_compress_HC(from, to, (int)plain.size, (int)out.size, 4));
    }
    return codec == HR_CODEC_ZSTD ? compress_zstd(plain, style, out)
                                  : deflate_with_zlib(codec, plain, style, out);
}

static void put_big_endian(uint8_t *to, size_t number)
{
    uint32_t swapped = __builtin_bswap32((uint32_t)number);
    memcpy(to, &swapped, sizeof swapped);
}

/* One to three blocks, in one frame or in a frame each, and maybe an empty frame at the end. */
static size_t compress_as_hadoop(struct bytes plain, unsigned style, struct bytes out)
{
    size_t blocks = plain.size < 3 ? 1 : 1 + (style % 3);
    bool is_one_frame = style % 5 == 1;
    size_t at = 0;
    for (size_t i = 0; i < blocks; i++) {
        size_t start = plain.size * i / blocks;
        struct bytes part = {plain.data + start, (plain.size * (i + 1) / blocks) - start};
        if (i == 0 || !is_one_frame) {
            put_big_endian(out.data + at, is_one_frame ? plain.size : part.size);
            at += 4;
        }
        struct bytes rest = {out.data + at + 4, out.size - at - 4};
        size_t size = compress_into(HR_CODEC_LZ4, part, style, rest);
        put_big_endian(out.data + at, size);
        at += 4 + size;
    }
    put_big_endian(out.data + at, 0);
    return at + (style % 7 == 1 ? 4 : 0);
}

struct bytes compress_with_library(hr_codec codec, struct bytes plain, unsigned style)
{
    struct bytes out = {allocate((2 * plain.size) + 256), (2 * plain.size) + 256};
    if (codec != HR_CODEC_HADOOP_LZ4) {
        out.size = compress_into(codec, plain, style, out);
    } else {
        out.size = style % 4 == 3 ? compress_into(HR_CODEC_LZ4, plain, style, out)
                                  : compress_as_hadoop(plain, style, out);
    }
    return out;
}

static bool is_padding(const z_stream *stream)
{
    return stream->avail_in == 0 ||
           (stream->next_in[0] == 0 &&
            memcmp(stream->next_in, stream->next_in + 1, stream->avail_in - 1) == 0);
}

static size_t inflate_with_zlib(hr_codec codec, struct bytes in, struct bytes out)
{
    z_stream stream = {.next_in = in.data,
                       .avail_in = (uInt)in.size,
                       .next_out = out.data,
                       .avail_out = (uInt)out.size};
    inflateInit2(&stream, window_bits(codec));
    int rc = inflate(&stream, Z_FINISH);
    while (codec == HR_CODEC_GZIP && rc == Z_STREAM_END && !is_padding(&stream)) {
        inflateReset(&stream);
        rc = inflate(&stream, Z_FINISH);
    }
    inflateEnd(&stream);
    return rc == Z_STREAM_END && (codec == HR_CODEC_GZIP || stream.avail_in == 0)
               ? out.size - stream.avail_out
               : REFUSED;
}

static size_t decode_lz4(struct bytes in, struct bytes out)
{
    /* liblz4 ignores the last token's match length, except where there is no output. */
    if (in.size == 0 || (in.size == 1 && in.data[0] < 16)) {
        return 0;
    }
    int size =
        LZ4_decompress_safe((const char *)in.data, (char *)out.data, (int)in.size, (int)out.size);
    return size >= 0 ? (size_t)size : REFUSED;
}

static size_t take_big_endian(struct bytes *in)
{
    uint32_t swapped;
    if (in->size < sizeof swapped) {
        return REFUSED;
    }
    memcpy(&swapped, in->data, sizeof swapped);
    *in = (struct bytes){in->data + sizeof swapped, in->size - sizeof swapped};
    return __builtin_bswap32(swapped);
}

static size_t decode_hadoop_frames(struct bytes in, struct bytes out)
{
    size_t done = 0;
    while (in.size > 0) {
        size_t left = take_big_endian(&in);
        for (bool goes_on = left > 0 || in.size > 0; goes_on; goes_on = left > 0) {
            size_t size = take_big_endian(&in);
            struct bytes rest = {out.data + done, out.size - done};
            size_t found =
                size <= in.size ? decode_lz4((struct bytes){in.data, size}, rest) : REFUSED;
            if (found == REFUSED || found > left) {
                return REFUSED;
            }
            in = (struct bytes){in.data + size, in.size - size};
            done += found;
            left -= found;
        }
    }
    return done;
}

static size_t decode_with_library(hr_codec codec, struct bytes in, struct bytes out)
{
    const char *from = (const char *)in.data;
    char *to = (char *)out.data;
    if (in.size == 0) {
        return 0;
    }
    if (codec == HR_CODEC_SNAPPY) {
        return snappy_uncompress(from, in.size, to, &out.size) == SNAPPY_OK ? out.size : REFUSED;
    }
    if (codec == HR_CODEC_LZ4) {
        return decode_lz4(in, out);
    }
    if (codec == HR_CODEC_HADOOP_LZ4) {
        size_t size = decode_hadoop_frames(in, out);
        return size != REFUSED || (in.size > 1 && in.data[0] < 16) ? size : decode_lz4(in, out);
    }
    if (codec == HR_CODEC_ZSTD) {
        size_t size = ZSTD_decompress(to, out.size, from, in.size);
        return ZSTD_isError(size) ? REFUSED : size;
    }
    return inflate_with_zlib(codec, in, out);
}

/* libzstd and liblz4 take some streams that their formats forbid, such as a distance of 0. */
static bool may_be_stricter(hr_codec codec, enum hr_fault fault)
{
    return fault == HR_FAULT_DECLINED || codec == HR_CODEC_ZSTD || codec == HR_CODEC_LZ4 ||
           codec == HR_CODEC_HADOOP_LZ4;
}

static bool gave(const struct hr_coded *coded, struct bytes expected)
{
    return coded->fault == HR_FAULT_NONE && coded->decoded_size == expected.size &&
           memcmp((const void *)coded->destination, expected.data, expected.size) == 0;
}

static void run_on_host(hr_codec codec, struct hr_coded *coded)
{
    if (hr_host_decoder_load(codec) < 0 || hr_host_decode(codec, coded) < 0) {
        misuse("the host's decoder cannot run");
    }
}

static enum hr_fault compare(hr_codec codec, struct bytes stream, size_t room, bool is_bound,
                             unsigned misalignment)
{
    unsigned in_start = misalignment % 4;
    unsigned out_start = misalignment / 4 % 4;
    uint8_t *in = allocate(in_start + stream.size);
    uint8_t *out = allocate(out_start + room);
    memcpy(in + in_start, stream.data, stream.size);
    struct hr_coded coded = {.source = (uintptr_t)(in + in_start),
                             .destination = (uintptr_t)(out + out_start),
                             .size = (uint32_t)stream.size,
                             .decoded_size = (uint32_t)room,
                             .is_bound = is_bound};
    struct hr_coded on_host = coded;
    run_kernels(codec, &coded);

    struct bytes expected = {allocate(room), room};
    expected.size = decode_with_library(codec, stream, expected);
    bool is_sound = is_bound ? expected.size != REFUSED : expected.size == room;
    if (coded.fault == HR_FAULT_NONE && (!is_sound || !gave(&coded, expected))) {
        misuse(is_sound ? "the kernels gave wrong bytes" : "the kernels took a damaged stream");
    }
    if (coded.fault != HR_FAULT_NONE && is_sound && !may_be_stricter(codec, coded.fault)) {
        misuse("the kernels refused a sound stream");
    }
    if (memcmp(out, "\xA5\xA5\xA5", out_start) != 0 ||
        (coded.fault != HR_FAULT_NONE && coded.decoded_size != room)) {
        misuse("the kernels wrote where they should not");
    }
    /* ISA-L also takes incomplete codes, which zlib refuses. So only sound streams are compared. */
    memset(out + out_start, 0xA5, room);
    run_on_host(codec, &on_host);
    if (is_sound && expected.size > 0 && !gave(&on_host, expected)) {
        misuse("the host's decoder differs from the library");
    }
    free(expected.data);
    free(in);
    free(out);
    return coded.fault;
}

enum hr_fault compare_with_library(hr_codec codec, struct bytes stream, size_t decoded_size,
                                   unsigned misalignment)
{
    return compare(codec, stream, decoded_size, false, misalignment);
}

enum hr_fault compare_within_bound(hr_codec codec, struct bytes stream, size_t bound,
                                   unsigned misalignment)
{
    return compare(codec, stream, bound, true, misalignment);
}

enum hr_fault decode_on_host(hr_codec codec, struct bytes stream, struct bytes *out)
{
    void *in = memcpy(allocate(stream.size), stream.data, stream.size);
    struct hr_coded coded = {.source = (uintptr_t)in,
                             .destination = (uintptr_t)out->data,
                             .size = (uint32_t)stream.size,
                             .decoded_size = (uint32_t)out->size,
                             .is_bound = true};
    run_on_host(codec, &coded);
    if (coded.decoded_size > out->size) {
        misuse("the host's decoder passed its bound");
    }
    out->size = coded.decoded_size;
    free(in);
    return coded.fault;
}

/* The rest of the input is both compressed, and then the damage to that. */
static void compress_and_compare(hr_codec codec, struct bytes plain, unsigned style)
{
    struct bytes stream = compress_with_library(codec, plain, style);
    bool is_bound = style >= 128;
    size_t room = plain.size + (is_bound ? style - 128 : 0);
    if (compare(codec, stream, room, is_bound, style) != HR_FAULT_NONE) {
        misuse("the kernels refused what the library wrote");
    }
    if (plain.size >= 3) {
        stream.data[(plain.data[0] | plain.data[1] << 8) % stream.size] ^= plain.data[2];
        compare(codec, stream, room, is_bound, style);
    }
    free(stream.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (size < 2) {
        return 0;
    }
    const hr_codec codecs[] = {HR_CODEC_SNAPPY,     HR_CODEC_LZ4,    HR_CODEC_ZSTD,
                               HR_CODEC_DEFLATE,    HR_CODEC_ZLIB,   HR_CODEC_GZIP,
                               HR_CODEC_HADOOP_LZ4, HR_CODEC_BROTLI, HR_CODEC_LZO};
    hr_codec codec = codecs[input[0] % 128 % (sizeof codecs / sizeof *codecs)];
    struct bytes rest = {(uint8_t *)input + 2, size - 2};
    if (hr_gpu_decoder_of(codec) == NULL) {
        struct bytes out = {allocate((size_t)input[1] * input[1]), (size_t)input[1] * input[1]};
        decode_on_host(codec, rest, &out);
        free(out.data);
        return 0;
    }
    if (input[0] >= 128) {
        compress_and_compare(codec, rest, input[1]);
        return 0;
    }
    static uint8_t room[MAX_DECODED];
    size_t decoded_size = decode_with_library(codec, rest, (struct bytes){room, sizeof room});
    bool is_bound = input[1] >= 128;
    decoded_size = decoded_size != REFUSED ? decoded_size : 16U * input[1];
    compare(codec, rest, decoded_size + (is_bound ? input[1] - 128 : 0), is_bound, input[1]);
    return 0;
}
