/* Memory on the host or a GPU, aligned for any consumer of Arrow or DLPack. */
#ifndef HR_TABLE_BLOCK_H
#define HR_TABLE_BLOCK_H

#include "base/arith.h"
#include "headrace/memory.h"
#include "table/type.h"

#define HR_BLOCK_ALIGNMENT 256

/* Zeroed, it is empty. */
struct hr_block {
    uint8_t *data;
    size_t size;
    hr_buffer *buffer; /* NULL if it is from the heap */
};

/* In whole words, as kernels write them. */
static inline uint64_t hr_bitmap_size(uint64_t length)
{
    return hr_divide_up(length, 32) * sizeof(uint32_t);
}

/* Of a column's values or offsets. */
static inline uint64_t hr_values_size(unsigned kind, uint32_t width, uint64_t length)
{
    return kind == HR_COLUMN_BOOL ? hr_bitmap_size(length)
                                  : (length + hr_kind_has_offsets(kind)) * width;
}

int hr_block_alloc(struct hr_block *block, int device, size_t size);

/* If it is too small, replaces it by one with room to spare. Its contents are then lost. */
int hr_block_reserve(struct hr_block *block, int device, size_t size);

void hr_block_free(struct hr_block *block);

#endif
