/* The transfers under way, so that exit() can stop them before CUDA, TLS and their buffers go. */
#ifndef HR_TRANSFER_LIVE_H
#define HR_TRANSFER_LIVE_H

#include "base/list.h"
#include "transfer/outcome.h"

struct hr_live {
    struct hr_list link;
    _Atomic enum hr_outcome *outcome;
};

/* Without an `outcome` it is waited for, but not cancelled. */
void hr_live_add(struct hr_live *entry, _Atomic enum hr_outcome *outcome, bool uses_cuda);
void hr_live_remove(struct hr_live *entry);

#endif
