/* The calls under way, so that exit() can stop them before CUDA, TLS and their buffers go. */
#ifndef HR_CALL_EXIT_GUARD_H
#define HR_CALL_EXIT_GUARD_H

#include "base/list.h"
#include "call/outcome.h"

struct hr_exit_guard {
    struct hr_list link;
    _Atomic enum hr_outcome *outcome;
    bool is_listed;
    unsigned fork_generation;
};

/* Without an `outcome` it is waited for, but not cancelled. */
void hr_exit_guard_add(struct hr_exit_guard *entry, _Atomic enum hr_outcome *outcome,
                       bool uses_cuda);

/* For all that a call asks of the path's server. It adds nothing for a local path. */
void hr_exit_guard_add_for_url(struct hr_exit_guard *entry, _Atomic enum hr_outcome *outcome,
                               const char *path);

/* A forked child may call it for an entry of its parent's. */
void hr_exit_guard_remove(struct hr_exit_guard *entry);

#endif
