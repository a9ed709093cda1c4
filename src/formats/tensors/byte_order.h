/* Reverses the bytes of each number in a buffer, on the host or a GPU. */
#ifndef HR_FORMATS_TENSORS_BYTE_ORDER_H
#define HR_FORMATS_TENSORS_BYTE_ORDER_H

#include "call/call.h"

/* Numbers have `unit` bytes: 2, 4 or 8. The work counts towards the file's share. */
int hr_swap_bytes(struct hr_call *call, hr_file *file, struct hr_context *context, void *buffer,
                  uint64_t nbytes, size_t unit);

#endif
