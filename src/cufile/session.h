/*
 * The process's use of cuFile. Another library may have opened it first or do so later, so we never
 * close it, reset its counters or change a parameter other than the level of its statistics.
 */
#ifndef HR_CUFILE_SESSION_H
#define HR_CUFILE_SESSION_H

#include "cufile/library.h"
#include "gpu/context.h"

/* Loads and opens cuFile the first time, which can take half a second. A refusal is final. */
int hr_cufile_open(const struct hr_context *context);
bool hr_cufile_is_open(void);

struct hr_cufile_scope {
    struct hr_context_scope context;
    bool has_context;
};

/*
 * Brackets every call into cuFile. It fails in a forked child and once the
 * process is exiting, when cuFile's own destructors may have run.
 */
int hr_cufile_enter(const struct hr_context *context, struct hr_cufile_scope *scope);
void hr_cufile_leave(struct hr_cufile_scope *scope);

/* The same for calls that need no context. It leaves the thread's error alone. */
bool hr_cufile_try_enter(struct hr_cufile_scope *scope);

/* Call after the first I/O, for which cuFile creates more objects with destructors. */
void hr_cufile_note_io(void);

/* Fails with "cuFile 1.17 <deed> (error <code>: <text>)". `complaint` is from its log, or "". */
int hr_cufile_fail(const char *deed, int code, const char *complaint);

#endif
