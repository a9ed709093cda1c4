/*
 * Hadoop's frames, for the host and the kernels alike. A frame has its decoded size and then blocks
 * up to that size, each after its own coded size. All sizes are big-endian and have 32 bits.
 */
#ifndef HR_CODEC_HADOOP_H
#define HR_CODEC_HADOOP_H

#include "codec/coded.h"

/* All but the first two members start as zero. */
struct hr_hadoop_walk {
    const uint8_t *data;
    uint32_t size;
    uint32_t at;         /* the end of the current block */
    uint32_t block_size; /* its coded size */
    uint32_t position;   /* in the output. The caller moves it past each block, or sets `fault`. */
    uint64_t frame_end;  /* in the output */
    enum hr_fault fault;
};

HR_INLINE uint32_t hr_take_hadoop_size(struct hr_hadoop_walk *walk)
{
    if (walk->size - walk->at < 4) {
        walk->fault = HR_FAULT_TRUNCATED;
        return 0;
    }
    const uint8_t *bytes = walk->data + walk->at;
    walk->at += 4;
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

/* False at the end of the stream, and after a fault. */
HR_INLINE bool hr_next_hadoop_block(struct hr_hadoop_walk *walk)
{
    if (walk->fault == HR_FAULT_NONE && walk->position > walk->frame_end) {
        walk->fault = HR_FAULT_HEADER;
    }
    if (walk->fault == HR_FAULT_NONE && walk->position == walk->frame_end &&
        walk->at < walk->size) {
        walk->frame_end += hr_take_hadoop_size(walk);
    }
    /* Hadoop may end a stream with an empty frame that has no block. */
    if (walk->fault != HR_FAULT_NONE ||
        (walk->position == walk->frame_end && walk->at == walk->size)) {
        return false;
    }
    walk->block_size = hr_take_hadoop_size(walk);
    if (walk->block_size > walk->size - walk->at) {
        walk->fault = HR_FAULT_TRUNCATED;
        return false;
    }
    walk->at += walk->block_size;
    return walk->fault == HR_FAULT_NONE;
}

/*
 * After the walk. Old writers of Parquet gave a bare block the same codec's name, so what fails as
 * frames is tried as one. The first token of a block has literals, unless it is all there is.
 */
HR_INLINE bool hr_may_be_bare_lz4(const struct hr_hadoop_walk *walk)
{
    return walk->fault != HR_FAULT_NONE && walk->fault != HR_FAULT_DECLINED &&
           (walk->size == 1 || walk->data[0] >= 0x10);
}

#endif
