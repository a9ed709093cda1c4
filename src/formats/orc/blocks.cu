/* Finds the compression blocks of ORC's streams, and moves those that need no decoding. */
#include "base/varint.h"
#include "compute/team.cuh"
#include "formats/orc/tasks.h"

/* The most that a byte of these formats can stand for. */
#define SNAPPY_RATIO 22
#define ZSTD_RATIO 32768
#define DEFLATE_RATIO 1032
#define LZ_RATIO 256

#define ZSTD_MAGIC 0xFD2FB528U

HR_INLINE uint64_t snappy_size(const uint8_t *block)
{
    uint64_t size;
    return hr_parse_varint(block, sizeof(uint32_t), &size) > 0 ? size : ~0ULL;
}

HR_INLINE uint64_t zstd_size(const uint8_t *block)
{
    uint32_t flags = block[4];
    uint32_t is_single_segment = flags >> 5 & 1;
    if (hr_load32(block) != ZSTD_MAGIC) {
        return 0;
    }
    if (flags >> 5 == 0 || flags % 4 != 0) {
        return ~0ULL;
    }
    uint64_t field = hr_load64(block + 6 - is_single_segment);
    switch (flags >> 6) {
    case 0:
        return field & 0xFF;
    case 1:
        return (field & 0xFFFF) + 256;
    case 2:
        return field & 0xFFFFFFFF;
    default:
        return field;
    }
}

HR_INLINE uint64_t at_most(uint64_t size, uint64_t most)
{
    return size < most ? size : most;
}

HR_INLINE uint64_t decoded_bound(uint32_t size_rule, const uint8_t *block, uint64_t size)
{
    switch (size_rule) {
    case HR_ORC_SIZE_OF_SNAPPY:
        return at_most(snappy_size(block), size * SNAPPY_RATIO);
    case HR_ORC_SIZE_OF_ZSTD:
        return at_most(zstd_size(block), size * ZSTD_RATIO);
    case HR_ORC_SIZE_OF_DEFLATE:
        return size * DEFLATE_RATIO;
    case HR_ORC_SIZE_OF_LZ:
        return size * LZ_RATIO;
    default:
        return ~0ULL;
    }
}

HR_INLINE void walk_blocks(struct hr_orc_walk *task, uint32_t part)
{
    (void)part;
    if (HR_MEMBER != 0) {
        return;
    }
    const struct hr_orc_walk walk = *task;
    const uint8_t *bytes = HR_ARRAY(const uint8_t, walk.source, walk.size);
    struct hr_orc_block *blocks = HR_ARRAY(struct hr_orc_block, walk.blocks, walk.capacity);
    uint32_t count = 0;
    uint32_t at = 0;
    while (walk.size - at >= HR_ORC_HEADER_SIZE) {
        uint32_t header = hr_load32(bytes + at) & 0xFFFFFF;
        uint32_t size = header / 2;
        if (size > walk.size - at - HR_ORC_HEADER_SIZE) {
            break;
        }
        at += HR_ORC_HEADER_SIZE;
        if (count < walk.capacity) {
            uint64_t bound = decoded_bound(walk.size_rule, bytes + at, size);
            uint32_t room = (uint32_t)at_most(bound, walk.block_size);
            blocks[count].header = header;
            blocks[count].room = header % 2 != 0 || size == 0 ? size : room;
        }
        count++;
        at += size;
    }
    task->count = count;
    task->walked = at;
}

HR_INLINE void copy_block(const struct hr_orc_copy *task, uint32_t part)
{
    uint32_t start = part * HR_ORC_COPY_SIZE;
    uint32_t size = hr_least((uint32_t)task->size - start, HR_ORC_COPY_SIZE);
    const uint8_t *from = HR_ARRAY(const uint8_t, task->source + start, size);
    uint8_t *to = HR_ARRAY(uint8_t, task->destination + start, size);
#ifdef HR_ON_HOST
    memcpy(to, from, size);
#else
    uint32_t head = hr_least((0 - (uint32_t)(task->destination + start)) % 8, size);
    uint32_t tail = size - ((size - head) % 8);
    for (uint32_t at = head + (8 * HR_MEMBER); at < tail; at += 8 * HR_TEAM) {
        *(uint64_t *)(to + at) = hr_load64(from + at);
    }
    if (HR_MEMBER < head) {
        to[HR_MEMBER] = from[HR_MEMBER];
    }
    if (tail + HR_MEMBER < size) {
        to[tail + HR_MEMBER] = from[tail + HR_MEMBER];
    }
#endif
}

HR_TASK_KERNEL(hr_orc_walk_blocks, 4, struct hr_orc_walk, walk_blocks)
HR_TASK_KERNEL(hr_orc_copy_block, 6, const struct hr_orc_copy, copy_block)
