/*
 * The memory in which one batch is decoded. It is kept for the next, of any call, and given back to
 * the system once it has been idle for a while. Everything here is thread-safe.
 */
#ifndef HR_DECODE_WORKSPACE_H
#define HR_DECODE_WORKSPACE_H

#include "base/list.h"
#include "codec/coded.h"
#include "decode/copies.h"
#include "decode/tuning.h"
#include "gpu/context.h"

/* What the kernels are told, and tell. */
struct hr_batch_tables {
    struct hr_coded streams[HR_MAX_BATCH_STREAMS];
    struct hr_part parts[HR_MAX_BATCH_PARTS];
};

struct hr_workspace {
    struct hr_context *context; /* NULL on the host */
    char *memory;               /* on a GPU, aligned to 256 bytes */
    uint64_t size;
    struct hr_batch_tables *tables; /* for a GPU only; in host memory */
    bool is_pinned;                 /* the tables are, unless CUDA refused */

    /* This module's own. */
    struct hr_list link;
    uint64_t idle_since;
};

struct hr_workspace_request {
    struct hr_context *context;
    uint64_t least;
    uint64_t most; /* not below `least` */
    /* Before more is allocated, idle memory is freed until it and the new fit in this. */
    uint64_t ceiling;
};

/* Errors: -ENOMEM if there is no room, and those of CUDA. */
int hr_workspace_take(struct hr_workspace_request request, struct hr_workspace **workspace);

/* One for a GPU that has only its tables. NULL if there is no memory. */
struct hr_workspace *hr_workspace_take_bare(struct hr_context *context);

/* Nothing may be using it. Ignores NULL. */
void hr_workspace_return(struct hr_workspace *workspace);

#endif
