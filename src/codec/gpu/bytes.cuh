/* Reading a stream whose ends need not be aligned, and whose neighbours must not be touched. */
#ifndef HR_CODEC_GPU_BYTES_CUH
#define HR_CODEC_GPU_BYTES_CUH

#include "codec/coded.h"
#include "gpu/block.cuh"

struct hr_bytes {
    const uint8_t *data;
    uint32_t size;
};

HR_INLINE struct hr_bytes hr_source_of(const struct hr_coded *coded)
{
    struct hr_bytes in = {(const uint8_t *)hr_reach(coded->source, coded->size), coded->size};
    return in;
}

HR_INLINE struct hr_coded *hr_coded_at(uint64_t table, uint32_t index)
{
    return (struct hr_coded *)hr_reach(table + (index * sizeof(struct hr_coded)),
                                       sizeof(struct hr_coded));
}

/* For all threads of the stream's block, since none may still read the size that this replaces. */
HR_INLINE void hr_conclude_together(struct hr_coded *coded, enum hr_fault fault, uint32_t size)
{
    __syncthreads();
    if (threadIdx.x == 0) {
        hr_conclude_stream(coded, fault, size);
    }
}

/* Whatever lies outside the stream reads as zeros, here and below. `at` may have wrapped round. */
HR_INLINE uint32_t hr_byte(struct hr_bytes in, uint32_t at)
{
    return at < in.size ? in.data[at] : 0;
}

/* A little-endian number of up to 4 bytes. */
HR_INLINE uint32_t hr_number(struct hr_bytes in, uint32_t at, uint32_t count)
{
    uint32_t number = 0;
    HR_UNROLL
    for (uint32_t i = 0; i < 4; i++) {
        number |= i < count ? hr_byte(in, at + i) << (8 * i) : 0;
    }
    return number;
}

/* How far that byte lies past an aligned word. */
HR_INLINE uint32_t hr_misalignment(struct hr_bytes in, uint32_t at)
{
    return ((uint32_t)(uintptr_t)in.data + at) % 4;
}

HR_OUTLINE uint32_t hr_word_at_edge(struct hr_bytes in, uint32_t at)
{
    return hr_number(in, at, 4);
}

/* `at` must have no misalignment. */
HR_INLINE uint32_t hr_word(struct hr_bytes in, uint32_t at)
{
    return at < hr_most(in.size, 3) - 3 ? *(const uint32_t *)(const void *)(in.data + at)
                                        : hr_word_at_edge(in, at);
}

/* The 32 bits from that one on. It reads the word after the bit's own too. */
HR_INLINE uint32_t hr_bits_at(const uint32_t *words, uint32_t bit)
{
    return __funnelshift_r(words[bit / 32], words[(bit / 32) + 1], bit);
}

#endif
