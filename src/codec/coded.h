/* One compressed stream, as the host's decoders and the kernels both see it. */
#ifndef HR_CODEC_CODED_H
#define HR_CODEC_CODED_H

#include <stdint.h>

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
};

#endif
