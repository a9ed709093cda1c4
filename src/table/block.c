#include "table/block.h"

#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/pages.h"

/* cuDF reads a bitmap up to a multiple of this, which Arrow recommends. */
#define ARROW_PADDING 64

int hr_block_alloc(struct hr_block *block, int device, size_t size)
{
    *block = (struct hr_block){0};
    void *data = NULL;
    size_t padded = hr_align_up(size, ARROW_PADDING);
    /* A larger one gets huge pages from a mapping, and costs nothing where it is untouched. */
    if (device == HR_DEVICE_HOST && size < HR_HUGE_PAGE_SIZE) {
        if (posix_memalign(&data, HR_BLOCK_ALIGNMENT, hr_max(size, 1)) != 0) {
            return hr_fail_no_memory();
        }
    } else {
        int rc = hr_buffer_alloc(device, padded, &block->buffer);
        if (rc < 0) {
            return rc;
        }
        data = hr_buffer_data(block->buffer);
    }
    block->data = data;
    block->size = size;
    return 0;
}

int hr_block_reserve(struct hr_block *block, int device, size_t size)
{
    if (block->data != NULL && block->size >= size) {
        return 0;
    }
    hr_block_free(block);
    return hr_block_alloc(block, device, size + (size / 8));
}

void hr_block_free(struct hr_block *block)
{
    if (block->buffer != NULL) {
        hr_buffer_free(block->buffer);
    } else {
        free(block->data);
    }
    *block = (struct hr_block){0};
}
