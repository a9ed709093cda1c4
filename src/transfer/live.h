/* The transfers under way, so that exit() can stop them before CUDA and their buffers go. */
#ifndef HR_TRANSFER_LIVE_H
#define HR_TRANSFER_LIVE_H

#include "transfer/transfer.h"

void hr_live_add(struct hr_transfer *transfer);
void hr_live_remove(struct hr_transfer *transfer);

#endif
