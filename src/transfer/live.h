/* The transfers under way, so that exit() can stop them before CUDA, TLS and their buffers go. */
#ifndef HR_TRANSFER_LIVE_H
#define HR_TRANSFER_LIVE_H

#include "base/list.h"
#include "transfer/outcome.h"

struct hr_live {
    struct hr_list link;
    _Atomic enum hr_outcome *outcome;
};

/* The libraries that it uses, which have started and have exit handlers of their own. */
#define HR_USES_CUDA 0x1U
#define HR_USES_CURL 0x2U

void hr_live_add(struct hr_live *entry, _Atomic enum hr_outcome *outcome, unsigned libraries);
void hr_live_remove(struct hr_live *entry);

#endif
