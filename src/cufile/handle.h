/* A local file as cuFile knows it, and what cuFile has made of it so far. All thread-safe. */
#ifndef HR_CUFILE_HANDLE_H
#define HR_CUFILE_HANDLE_H

#include "gpu/context.h"
#include "storage/local.h"
#include "storage/operation.h"

struct hr_cufile_handle;

/* Registers the file the first time, for which cuFile must be open. `*place` starts as NULL. */
int hr_cufile_attach(struct hr_cufile_handle *_Atomic *place, struct hr_local *file,
                     const struct hr_context *context);

/* Call it before the file is closed. Ignores NULL. */
void hr_cufile_detach(struct hr_cufile_handle *handle);

/* What hr_cufile_move did. */
struct hr_cufile_work {
    uint64_t calls;
    uint64_t registered_bytes;
    uint64_t aligned_bytes; /* in calls for whole pages of the file */
};

/* Moves all of `operation`, whose memory is on the GPU, or fails. */
int hr_cufile_move(struct hr_cufile_handle *handle, const struct hr_context *context,
                   enum hr_direction direction, const struct hr_operation *operation,
                   struct hr_cufile_work *work);

/* Records why the other routes serve this file better. Only the first cause is kept. */
void hr_cufile_set_aside(struct hr_cufile_handle *handle, enum hr_direction direction,
                         const char *cause);

/* That cause, which lasts as long as the handle, or NULL. `handle` may be NULL. */
const char *hr_cufile_why_set_aside(const struct hr_cufile_handle *handle,
                                    enum hr_direction direction);

#endif
