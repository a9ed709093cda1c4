/* A local file as cuFile knows it, and what cuFile has made of it so far. All thread-safe. */
#ifndef HR_CUFILE_HANDLE_H
#define HR_CUFILE_HANDLE_H

#include "cufile/library.h"
#include "gpu/context.h"
#include "headrace/report.h"
#include "storage/local.h"
#include "storage/operation.h"

/* Private to this folder. */
struct hr_cufile_handle {
    struct hr_local *file;
    pthread_mutex_t lock;
    CUfileHandle_t _Atomic registered;
    _Atomic(const char *) aside[2];
    char aside_text[2][HR_REASON_MAX];
};

/* Registers the file the first time, for which cuFile must be open. `*place` starts as NULL. */
int hr_cufile_attach(struct hr_cufile_handle *_Atomic *place, struct hr_local *file,
                     const struct hr_context *context);

/* Call it before the file is closed. Ignores NULL. */
void hr_cufile_detach(struct hr_cufile_handle *handle);

/* What was asked of cuFile. Each move adds to it. */
struct hr_cufile_work {
    uint64_t calls;
    uint64_t call_bytes;
    uint64_t batch_entries;
    uint64_t registered_bytes;
};

/* Moves all of `operation`, whose memory is on the GPU, or fails. */
int hr_cufile_move(struct hr_cufile_handle *handle, const struct hr_context *context,
                   enum hr_direction direction, const struct hr_operation *operation,
                   struct hr_cufile_work *work);

/* Records why the other routes serve this file better. Only the first cause is kept. */
void hr_cufile_set_aside(struct hr_cufile_handle *handle, enum hr_direction direction,
                         const char *cause);

/* The recorded cause, which lasts as long as the handle, or NULL. `handle` may be NULL. */
const char *hr_cufile_why_set_aside(const struct hr_cufile_handle *handle,
                                    enum hr_direction direction);

#endif
