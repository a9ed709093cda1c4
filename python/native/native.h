/* What the parts of headrace._native share. _native.pyi describes the functions. */
#ifndef HEADRACE_NATIVE_H
#define HEADRACE_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlpack/dlpack.h>

#include <headrace/columnar.h>
#include <headrace/csv.h>
#include <headrace/explain.h>
#include <headrace/ranges.h>
#include <headrace/remote.h>
#include <headrace/tensors.h>

/* Seconds between looks at signals. */
#define WAIT_SLICE 0.05

extern PyMethodDef borrow_methods[];
extern PyMethodDef checkpoint_methods[];
extern PyMethodDef chunks_methods[];
extern PyMethodDef columnar_methods[];
extern PyMethodDef csv_methods[];
extern PyMethodDef file_list_methods[];
extern PyMethodDef pin_methods[];
extern PyMethodDef waker_methods[];
extern PyMethodDef transfer_methods[];
extern PyMethodDef dlpack_methods[];
extern PyMethodDef file_methods[];
extern PyMethodDef lease_methods[];
extern PyMethodDef listing_methods[];
extern PyMethodDef log_methods[];
extern PyMethodDef registration_methods[];
extern PyMethodDef remote_methods[];
extern PyMethodDef request_methods[];
extern PyMethodDef save_methods[];
extern PyMethodDef scan_methods[];
extern PyMethodDef settings_methods[];
extern PyMethodDef stats_methods[];
extern PyMethodDef table_methods[];

/* Raises the thread's last Headrace error and returns NULL. If `path` is Py_Ellipsis, the error's
 * own operation and path count. It may also be NULL. */
PyObject *raise_last_error(const char *operation, PyObject *path);

/* Logs the queued messages, and passes on a call's result, or its exception if that is NULL. */
PyObject *after_logging(PyObject *result);

PyObject *report_to_tuple(const hr_report *report);
PyObject *explanation_to_tuple(const hr_explanation *explanation);

/* An "O&" converter from None or a capsule to a `const hr_override *`. */
int convert_override(PyObject *object, void *override);

/* The same to a `const hr_remote *`. */
int convert_remote(PyObject *object, void *remote);

/* A path or a descriptor as messages may show it. */
PyObject *redact_path(PyObject *path);

/* A reference that the library can give up on any thread, without the GIL, by retire_object. */
struct keepsake {
    struct keepsake *next;
    PyObject *object;
};

struct keepsake *keep_object(PyObject *object);
void retire_object(void *keepsake);
void free_retired_objects(void);

/* Guarded by the GIL. A call takes its own reference to `file`, so a close cannot race it. */
struct open_file {
    hr_file *file; /* NULL once closed */
    PyObject *path;
};

/* An "O&" converter from a capsule to a `struct open_file *`. */
int convert_open_file(PyObject *capsule, void *result);

/* Returns NULL with an exception if the file is closed. */
hr_file *retain_file(const struct open_file *handle, const char *operation);

/* Ends a call that returned `rc`, and raises its error or else the close's. */
bool release_file(hr_file *file, const struct open_file *handle, const char *operation, int rc);

struct call {
    struct open_file *handle;
    hr_file *file;
    bool is_write;
    const char *operation;
    PyObject *memory;
    void *address;
    size_t size;
    uint64_t offset;
    hr_ranges ranges; /* in its place, unless their size is 0 */
    hr_options options;
    PyObject *progress; /* NULL, or what to call with the bytes moved */
    PyThreadState *thread;
};

bool parse_region(PyObject *region, struct call *call);

/* Sets the dtype, and the shape from a tuple. The caller frees that, also after a failure. */
bool parse_form(const char *dtype, PyObject *tuple, hr_tensor *tensor);

/* Whether this is the thread that runs signal handlers and the exit. It needs no GIL. */
bool is_main_thread(void);

/* The on_progress of a call. */
bool check_signals(void *call, uint64_t nbytes);

/* Releases the GIL for a call that blocks, which then looks at signals. */
void begin_blocking(struct call *call);

void signal_wakers(void);

/* Wraps a request, and keeps `memory` alive until it completes. Takes over `request`. */
struct pending_request;
struct pending_request *pending_request_new(void);
PyObject *pending_request_adopt(struct pending_request *pending, hr_request *request,
                                PyObject *memory, PyObject *path, bool is_write);

struct outcome {
    struct pending_request *pending; /* NULL for a call that blocks */
    bool must_wait;
    hr_request *request;
    hr_report report;
};

/* The first releases the GIL unless it fails. The second takes it back, and gives a report or a
 * request. */
bool begin_outcome(struct call *call, bool is_submit, struct outcome *outcome);
PyObject *end_outcome(const struct call *call, const struct outcome *outcome, int rc,
                      PyObject *path);

/* The on_complete of every submitted request. */
void note_completion(void *unused, int status);

/* Whether the interpreter's exit has passed the point where it waits for writes. */
bool has_shut_down(void);

int add_buffer_type(PyObject *module);

/* An instance of a subclass of Allocation. Takes over `buffer`, also on failure. */
PyObject *adopt_buffer(PyObject *type, hr_buffer *buffer, size_t size, int device);

/* A loaded buffer, which DLPack consumers may release on any thread and without the GIL. */
struct shared_buffer;
struct shared_buffer *shared_buffer_retain(PyObject *buffer, void **data, size_t *size,
                                           int *device);
void shared_buffer_release(struct shared_buffer *shared);

/* Numbers in a row, which `owner` keeps alive. */
struct vector {
    void *data;
    int64_t length;
    DLDataTypeCode type;
    unsigned width;
    int device;
    void *owner;
    void (*release)(void *owner);
};

/* A DLPack capsule. Takes over the owner, also on failure. */
PyObject *lend_vector(struct vector vector, bool is_versioned);

/* Zero at first, and freed also after a failure. They point into the tuple that they came from. */
struct inputs {
    hr_input *items;
    size_t count;
};

bool parse_inputs(PyObject *tuple, struct inputs *inputs);
void free_inputs(const struct inputs *inputs);

/* Zeroed room for each item of a tuple, for PyMem_Free. NULL with an exception. */
void *allocate_items(PyObject *tuple, size_t item_size, size_t *count);

/* From None or a tuple, which owns the texts. The caller frees the array, also after a failure. */
bool parse_texts(PyObject *tuple, const char *const **texts, size_t *count);

/* It has one kind of scan. */
struct scanner {
    hr_csv_scan *csv;
    hr_scan *columnar;
    PyObject *request; /* keeps what the scan reads from */
};

/* An "O&" converter from a capsule to a `struct scanner *`. */
int convert_scanner(PyObject *capsule, void *scanner);

struct table_start {
    struct inputs inputs;
    int device;
    const void *format;      /* its options */
    struct scanner *scanner; /* to be opened; if NULL, `table` is to be read */
    hr_table *table;
};

/* Calls the library, without the GIL. */
typedef int table_starter(struct table_start *job, const hr_options *options, hr_report *report);

/* Gives a table and its report, or a scan with its schema and its device. */
PyObject *start_table(PyObject *request, bool is_scan, table_starter *starter, const void *format);

/* Whether this thread is fetching a batch for an Arrow stream, and Python has begun to exit. */
bool is_abandoned_stream(void);

/* At the exit: waits a while until no thread is. */
void await_streams(void);

/* A capsule. Takes over `table`, also on failure. */
PyObject *adopt_table(hr_table *table);

#endif
