/* Reverses the bytes of each number in a buffer, on the host or a GPU. */
#ifndef HR_TRANSFER_BYTE_ORDER_H
#define HR_TRANSFER_BYTE_ORDER_H

#include "transfer/series.h"

/* Numbers have `unit` bytes: 2, 4 or 8. The work counts towards the file's share. */
int hr_swap_bytes(struct hr_series *series, hr_file *file, struct hr_context *context, void *buffer,
                  uint64_t nbytes, size_t unit);

#endif
