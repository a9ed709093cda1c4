/* The calls under way, so that exit() can stop them before CUDA, TLS and their buffers go. */
#ifndef HR_CALL_EXIT_GUARD_H
#define HR_CALL_EXIT_GUARD_H

#include "base/list.h"
#include "call/outcome.h"

struct hr_exit_guard {
    struct hr_list link;
    _Atomic enum hr_outcome *outcome;
};

/* Without an `outcome` it is waited for, but not cancelled. */
void hr_exit_guard_add(struct hr_exit_guard *entry, _Atomic enum hr_outcome *outcome,
                       bool uses_cuda);
void hr_exit_guard_remove(struct hr_exit_guard *entry);

#endif
