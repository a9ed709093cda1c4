/* One compressed stream, as the host's decoders and the kernels both see it. */
#ifndef HR_CODEC_CODED_H
#define HR_CODEC_CODED_H

#include "base/portable.h"
#include "headrace/codec.h"

/* A block of a packed checkpoint. It is no public codec, since only that format has such blocks. */
/* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange) */
#define HR_CODEC_PACKED ((hr_codec)(HR_CODEC_GZIP + 1))

/* Only Parquet and ORC have these. */
/* NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange) */
#define HR_CODEC_BROTLI ((hr_codec)(HR_CODEC_GZIP + 2))
#define HR_CODEC_LZO ((hr_codec)(HR_CODEC_GZIP + 3))        /* a bare block of LZO1X */
#define HR_CODEC_HADOOP_LZ4 ((hr_codec)(HR_CODEC_GZIP + 4)) /* in Hadoop's frames, or else bare */
/* NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange) */
#define HR_CODEC_COUNT (HR_CODEC_GZIP + 5)

/* The limit on both sizes of a stream. It leaves the kernels' 32-bit sums room to spare. */
#define HR_MAX_CODED_SIZE (1U << 30)

/* The host's decoders alone go further. */
#define HR_MAX_HOST_CODED_SIZE 0x7FFFFFFFU

enum hr_fault {
    HR_FAULT_NONE,
    HR_FAULT_DECLINED, /* the stream may be sound, but only the host's library can tell */
    HR_FAULT_TRUNCATED,
    HR_FAULT_TRAILING,  /* bytes follow its end */
    HR_FAULT_TOO_LONG,  /* it holds more than its decoded size */
    HR_FAULT_TOO_SHORT, /* it holds less */
    HR_FAULT_HEADER,
    HR_FAULT_DICTIONARY, /* it needs one */
    HR_FAULT_TABLE,      /* the description of an entropy code is invalid */
    HR_FAULT_DATA,       /* a code or a block is invalid */
    HR_FAULT_DISTANCE,   /* a match starts outside the bytes before it */
    HR_FAULT_CHECKSUM,
};

/* Neither address need be aligned, and a decoder touches no byte outside the two ranges. */
struct hr_coded {
    uint64_t source;
    uint64_t destination;
    uint32_t size;
    uint32_t decoded_size;
    uint32_t checksum; /* for HR_CODEC_PACKED: the CRC-32 of the decoded bytes */
    uint32_t fault;    /* an hr_fault. It starts as none, and the decoder sets it. */

    /*
     * Whether `decoded_size` is only the room at the destination, all of which may be written. If
     * the decoder finds no fault, it then puts the true size there. Not for HR_CODEC_PACKED.
     */
    bool is_bound;
    bool is_urgent; /* a GPU should rather spend more work on it than more time */

    /* What a survey has found that it needs of a GPU's scratch memory. Without one they are 0. */
    uint16_t block_count;
    uint32_t pool_words;
};

/* Ends the decoding of a stream that gave `size` bytes, or that has a fault. */
HR_INLINE void hr_conclude_stream(struct hr_coded *stream, enum hr_fault fault, uint64_t size)
{
    if (fault == HR_FAULT_NONE && size > stream->decoded_size) {
        fault = HR_FAULT_TOO_LONG;
    } else if (fault == HR_FAULT_NONE && stream->is_bound) {
        stream->decoded_size = (uint32_t)size;
    } else if (fault == HR_FAULT_NONE && size < stream->decoded_size) {
        fault = HR_FAULT_TOO_SHORT;
    }
    stream->fault = fault;
}

#endif
