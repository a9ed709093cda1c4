/* What the parts of headrace._native share. _native.pyi describes the functions. */
#ifndef HEADRACE_NATIVE_H
#define HEADRACE_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <headrace/explain.h>

extern PyMethodDef borrow_methods[];
extern PyMethodDef dlpack_methods[];
extern PyMethodDef file_methods[];
extern PyMethodDef log_methods[];
extern PyMethodDef registration_methods[];
extern PyMethodDef request_methods[];
extern PyMethodDef settings_methods[];
extern PyMethodDef stats_methods[];

/* Raises the thread's last Headrace error and returns NULL. `path` may be NULL. */
PyObject *raise_last_error(const char *operation, PyObject *path);

/* Logs the queued messages, and passes on a call's result, or its exception if that is NULL. */
PyObject *after_logging(PyObject *result);

PyObject *report_to_tuple(const hr_report *report);
PyObject *explanation_to_tuple(const hr_explanation *explanation);

/* An "O&" converter from None or a capsule to a `const hr_override *`. */
int convert_override(PyObject *object, void *override);

/* Wraps a request, and keeps `memory` alive until it completes. Takes over `request`. */
struct pending_request;
struct pending_request *pending_request_new(void);
PyObject *pending_request_adopt(struct pending_request *pending, hr_request *request,
                                PyObject *memory, PyObject *path, bool is_write);

/* The on_complete of every submitted request. */
void note_completion(void *unused, int status);

/* Whether the interpreter's exit has passed the point where it waits for writes. */
bool has_shut_down(void);

int add_buffer_type(PyObject *module);

/* A loaded buffer, which DLPack consumers may release on any thread and without the GIL. */
struct shared_buffer;
struct shared_buffer *shared_buffer_retain(PyObject *buffer, void **data, size_t *size,
                                           int *device);
void shared_buffer_release(struct shared_buffer *shared);

#endif
