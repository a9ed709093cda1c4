/* Memory on the host or a GPU, aligned for any consumer of Arrow or DLPack. */
#ifndef HR_TABLE_BLOCK_H
#define HR_TABLE_BLOCK_H

#include "headrace/memory.h"

#define HR_BLOCK_ALIGNMENT 256

/* Zeroed, it is empty. */
struct hr_block {
    uint8_t *data;
    size_t size;
    hr_buffer *buffer; /* NULL if it is from the heap */
};

int hr_block_alloc(struct hr_block *block, int device, size_t size);

/* If it is too small, replaces it by one with room to spare. Its contents are then lost. */
int hr_block_reserve(struct hr_block *block, int device, size_t size);

void hr_block_free(struct hr_block *block);

#endif
