#include "codec/host/decoder.h"

#include <string.h>

#include "base/arith.h"
#include "base/crc32.h"
#include "base/error.h"
#include "codec/host/libraries.h"
#include "codec/packed/packed.h"

static const struct {
    const char *title;
    int (*load)(void); /* NULL if it needs no library */
    /* It gets at least one byte, and declines a stream only for lack of memory. */
    void (*decode)(struct hr_coded *stream);
} decoders[HR_CODEC_COUNT] = {
    [HR_CODEC_SNAPPY] = {"Snappy", hr_snappy_load, hr_snappy_decode},
    [HR_CODEC_LZ4] = {"LZ4", hr_lz4_load, hr_lz4_decode},
    [HR_CODEC_ZSTD] = {"Zstd", hr_zstd_load, hr_zstd_decode},
    [HR_CODEC_DEFLATE] = {"Deflate", hr_deflate_load, hr_deflate_decode},
    [HR_CODEC_ZLIB] = {"zlib", hr_deflate_load, hr_zlib_decode},
    [HR_CODEC_GZIP] = {"gzip", hr_deflate_load, hr_gzip_decode},
    [HR_CODEC_PACKED] = {"packed", hr_crc32_load, hr_packed_decode},
    [HR_CODEC_BROTLI] = {"Brotli", hr_brotli_load, hr_brotli_decode},
    [HR_CODEC_LZO] = {"LZO", NULL, hr_lzo_decode},
    [HR_CODEC_HADOOP_LZ4] = {"LZ4", hr_lz4_load, hr_hadoop_lz4_decode},
};

int hr_host_decoder_load(hr_codec codec)
{
    return decoders[codec].load != NULL ? decoders[codec].load() : 0;
}

int hr_host_decode(hr_codec codec, struct hr_coded *stream)
{
    if (stream->size == 0) {
        bool may_be_empty = stream->decoded_size == 0 || stream->is_bound;
        hr_conclude_stream(stream, may_be_empty ? HR_FAULT_NONE : HR_FAULT_TRUNCATED, 0);
        return 0;
    }
    stream->fault = HR_FAULT_NONE;
    decoders[codec].decode(stream);
    return stream->fault == HR_FAULT_DECLINED ? hr_fail_no_memory() : 0;
}

const char *hr_codec_title(hr_codec codec)
{
    return decoders[codec].title;
}

const char *hr_other_format(hr_codec codec, const char start[HR_SIGNATURE_SIZE])
{
    static const struct {
        const char *signature;
        size_t size;
        hr_codec codec;
        const char *name;
    } formats[] = {
        {"\x1F\x8B\x08", 3, HR_CODEC_GZIP, "gzip"},
        {"\x28\xB5\x2F\xFD", 4, HR_CODEC_ZSTD, "Zstd"},
        {"\x78\x01", 2, HR_CODEC_ZLIB, "zlib"},
        {"\x78\x5E", 2, HR_CODEC_ZLIB, "zlib"},
        {"\x78\x9C", 2, HR_CODEC_ZLIB, "zlib"},
        {"\x78\xDA", 2, HR_CODEC_ZLIB, "zlib"},
        {"\x04\x22\x4D\x18", 4, HR_CODEC_NONE, "an LZ4 frame, and only bare blocks are read"},
        {"\xFF\x06\x00\x00", 4, HR_CODEC_NONE, "framed Snappy, and only bare blocks are read"},
        {"\x82SNA", 4, HR_CODEC_NONE, "framed Snappy, and only bare blocks are read"},
        {"BZh", 3, HR_CODEC_NONE, "bzip2"},
        {"\3757zX", 4, HR_CODEC_NONE, "xz"},
        {"PK\3\4", 4, HR_CODEC_NONE, "the header of a ZIP member, which comes before its stream"},
    };
    for (size_t i = 0; i < HR_COUNT_OF(formats); i++) {
        if (memcmp(start, formats[i].signature, formats[i].size) == 0) {
            return formats[i].codec != codec ? formats[i].name : NULL;
        }
    }
    return NULL;
}

const char *hr_fault_clause(enum hr_fault fault)
{
    static const char *const clauses[] = {
        [HR_FAULT_TRUNCATED] = "it is cut short",
        [HR_FAULT_TRAILING] = "other bytes follow its end",
        [HR_FAULT_TOO_LONG] = "it holds more than its decoded size",
        [HR_FAULT_TOO_SHORT] = "it holds less than its decoded size",
        [HR_FAULT_HEADER] = "a header is invalid",
        [HR_FAULT_DICTIONARY] = "it needs a dictionary",
        [HR_FAULT_TABLE] = "a table of codes is invalid",
        [HR_FAULT_DATA] = "its data is invalid",
        [HR_FAULT_DISTANCE] = "a match starts outside the bytes before it",
        [HR_FAULT_CHECKSUM] = "a checksum is wrong",
    };
    bool is_known = (size_t)fault < HR_COUNT_OF(clauses) && clauses[fault] != NULL;
    return clauses[is_known ? fault : HR_FAULT_DATA];
}
