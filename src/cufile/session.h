/*
 * The process's use of cuFile. Another library may have opened it first or do so later, so we hold
 * one reference until exit, never reset its counters, and set only the level of its statistics.
 */
#ifndef HR_CUFILE_SESSION_H
#define HR_CUFILE_SESSION_H

#include "cufile/library.h"
#include "gpu/context.h"

/* Loads and opens cuFile the first time, which can take half a second. A refusal is final. */
int hr_cufile_open(const struct hr_context *context);
bool hr_cufile_is_open(void);

/* What the open cuFile says of itself. Each is true if it does not say. */
bool hr_cufile_lists_dma(void); /* for any kind of storage */
bool hr_cufile_may_stage(void);

struct hr_cufile_scope {
    struct hr_context_scope context;
    bool has_context;
};

/*
 * Call these around every cuFile call. Entering fails in a forked child and once the process is
 * exiting, when cuFile's own destructors may have run.
 */
int hr_cufile_enter(const struct hr_context *context, struct hr_cufile_scope *scope);
void hr_cufile_leave(struct hr_cufile_scope *scope);

/* hr_cufile_enter for calls that need no context. It leaves the thread's error alone. */
bool hr_cufile_try_enter(struct hr_cufile_scope *scope);

enum hr_cufile_io {
    HR_CUFILE_IO_READ,
    HR_CUFILE_IO_WRITE,
    HR_CUFILE_IO_BATCH
};

/* Call after I/O: for the first of each kind, cuFile may create more objects with destructors. */
void hr_cufile_note_io(enum hr_cufile_io kind);

/* Fails with "cuFile 1.17 <deed> (error <code>: <text>)". `complaint` is from its log, or "". */
int hr_cufile_fail(const char *deed, int code, const char *complaint);

#endif
