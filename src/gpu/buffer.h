/* A stock of equal buffers, to which hr_buffer_free returns them. All thread-safe. */
#ifndef HR_GPU_BUFFER_H
#define HR_GPU_BUFFER_H

#include "headrace/memory.h"

struct hr_stock;

/* NULL if there is no memory. */
struct hr_stock *hr_stock_new(int device, size_t size);

/* Allocates one if none has come back. */
int hr_stock_take(struct hr_stock *stock, hr_buffer **buffer);

/* Frees those that are back, and the others as they come. Ignores NULL. */
void hr_stock_close(struct hr_stock *stock);

#endif
