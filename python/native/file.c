/* Files, and the transfers on them. Whatever can block runs without the GIL. */
#include "native.h"

#include <sys/syscall.h>
#include <unistd.h>

#define FILE_CAPSULE "headrace.file"

/* Guarded by the GIL. A call takes its own reference to `file`, so a close cannot race it. */
struct open_file {
    hr_file *file; /* NULL once closed */
    PyObject *path;
};

static int close_without_gil(hr_file *file)
{
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_close(file);
    PyEval_RestoreThread(thread);
    return rc;
}

static void free_file(PyObject *capsule)
{
    struct open_file *handle = PyCapsule_GetPointer(capsule, FILE_CAPSULE);
    close_without_gil(handle->file);
    Py_DECREF(handle->path);
    PyMem_Free(handle);
}

static int convert_open_file(PyObject *capsule, void *result)
{
    struct open_file *handle = PyCapsule_GetPointer(capsule, FILE_CAPSULE);
    *(struct open_file **)result = handle;
    return handle != NULL;
}

/* Returns NULL with an exception if the file is closed. */
static hr_file *retain(const struct open_file *handle, const char *operation)
{
    if (handle->file == NULL) {
        PyErr_Format(PyExc_ValueError, "cannot %s %R: the file is closed", operation, handle->path);
        return NULL;
    }
    return hr_file_retain(handle->file);
}

/* Ends a call that returned `rc`, and raises its error or else the close's. */
static bool release(hr_file *file, const struct open_file *handle, const char *operation, int rc)
{
    if (rc < 0 && !PyErr_Occurred()) {
        raise_last_error(operation, handle->path);
    }
    int close_rc = handle->file != NULL ? hr_close(file) : close_without_gil(file);
    if (close_rc < 0 && !PyErr_Occurred()) {
        raise_last_error("close", handle->path);
    }
    return !PyErr_Occurred();
}

static PyObject *open_file(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path;
    const char *mode;
    int fd = -1;
    PyObject *encoded = NULL;
    if (!PyArg_ParseTuple(arguments, "Os", &path, &mode) ||
        !(PyLong_Check(path) ? PyArg_Parse(path, "i", &fd)
                             : PyUnicode_FSConverter(path, (void *)&encoded))) {
        return NULL;
    }
    const char *name = encoded != NULL ? PyBytes_AsString(encoded) : NULL;
    hr_file *file;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = name != NULL ? hr_open(name, mode, &file) : hr_open_fd(fd, mode, &file);
    PyEval_RestoreThread(thread);
    Py_XDECREF(encoded);
    if (rc < 0) {
        return raise_last_error("open", path);
    }
    struct open_file *handle = PyMem_Malloc(sizeof *handle);
    PyObject *capsule =
        handle != NULL ? PyCapsule_New(handle, FILE_CAPSULE, free_file) : PyErr_NoMemory();
    if (handle == NULL || capsule == NULL) {
        PyMem_Free(handle);
        hr_close(file);
        return NULL;
    }
    *handle = (struct open_file){.file = file, .path = Py_NewRef(path)};
    return capsule;
}

static PyObject *close_file(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct open_file *handle;
    if (!convert_open_file(capsule, (void *)&handle)) {
        return NULL;
    }
    hr_file *file = handle->file;
    handle->file = NULL;
    return after_logging(close_without_gil(file) < 0 ? raise_last_error("close", handle->path)
                                                     : Py_NewRef(Py_None));
}

static PyObject *file_size(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct open_file *handle;
    hr_file *file = convert_open_file(capsule, (void *)&handle) ? retain(handle, "measure") : NULL;
    if (file == NULL) {
        return NULL;
    }
    uint64_t size = 0;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_file_size(file, &size);
    PyEval_RestoreThread(thread);
    return release(file, handle, "measure", rc) ? PyLong_FromUnsignedLongLong(size) : NULL;
}

static PyObject *sync_file(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct open_file *handle;
    hr_file *file = convert_open_file(capsule, (void *)&handle) ? retain(handle, "sync") : NULL;
    if (file == NULL) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_sync(file);
    PyEval_RestoreThread(thread);
    return release(file, handle, "sync", rc) ? Py_NewRef(Py_None) : NULL;
}

struct call {
    struct open_file *handle;
    hr_file *file;
    bool is_write;
    const char *operation;
    PyObject *memory;
    void *address;
    size_t size;
    uint64_t offset;
    hr_options options;
    PyThreadState *thread;
};

static bool parse_region(PyObject *region, struct call *call)
{
    if (PyTuple_Size(region) != 4) {
        PyErr_SetString(PyExc_TypeError, "a region has four items");
        return false;
    }
    call->memory = PyTuple_GetItem(region, 0);
    call->address = PyLong_AsVoidPtr(PyTuple_GetItem(region, 1));
    call->size = PyErr_Occurred() ? 0 : PyLong_AsSize_t(PyTuple_GetItem(region, 2));
    call->options.stream = PyErr_Occurred() ? NULL : PyLong_AsVoidPtr(PyTuple_GetItem(region, 3));
    return !PyErr_Occurred();
}

static bool parse_offset(PyObject *offset, struct call *call)
{
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(offset, &overflow);
    if (value < 0) {
        PyObject *kind = PyErr_Occurred() ? PyExc_TypeError : PyExc_ValueError;
        PyErr_Clear();
        PyErr_Format(kind, "cannot %s %R: the offset must be an integer from 0 to 2^63-1, not %R",
                     call->operation, call->handle->path, offset);
    }
    call->offset = (uint64_t)value;
    return value >= 0;
}

/*
 * Runs signal handlers, which only the main thread can. Any other stays away from the GIL, since
 * taking it during shutdown would end the thread while workers are using its stack.
 */
static bool check_signals(void *user_data, uint64_t nbytes)
{
    (void)nbytes;
    struct call *call = user_data;
    if (syscall(SYS_gettid) != getpid()) {
        return true;
    }
    PyEval_RestoreThread(call->thread);
    bool carry_on = PyErr_CheckSignals() == 0;
    call->thread = PyEval_SaveThread();
    return carry_on;
}

/* Parsed by hand, since the format parser's time shows in a small read. */
static bool begin_call(PyObject *const *arguments, Py_ssize_t count, struct call *call)
{
    if (count < 5) {
        PyErr_SetString(PyExc_TypeError, "too few arguments");
        return false;
    }
    *call = (struct call){.is_write = arguments[1] == Py_True, .options = HR_OPTIONS_INIT};
    call->operation = call->is_write ? "write" : "read";
    if (!convert_open_file(arguments[0], (void *)&call->handle) ||
        !parse_region(arguments[2], call) || !parse_offset(arguments[3], call) ||
        !convert_override(arguments[4], (void *)&call->options.override)) {
        return false;
    }
    call->options.on_progress = check_signals;
    call->options.on_complete = note_completion;
    call->options.user_data = call;
    call->file = retain(call->handle, call->operation);
    return call->file != NULL;
}

static PyObject *transfer(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    struct call call;
    if (!begin_call(arguments, count, &call)) {
        return NULL;
    }
    hr_report report = HR_REPORT_INIT;
    call.thread = PyEval_SaveThread();
    int rc = call.is_write
                 ? hr_write(call.file, call.address, call.size, call.offset, &call.options, &report)
                 : hr_read(call.file, call.address, call.size, call.offset, &call.options, &report);
    PyEval_RestoreThread(call.thread);
    bool is_well = release(call.file, call.handle, call.operation, rc);
    return after_logging(is_well ? report_to_tuple(&report) : NULL);
}

/* Takes a transfer's arguments, and a device for when the region has no address. */
static PyObject *explain(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    const char *device_text = NULL;
    struct call call;
    if ((count > 5 && !PyArg_Parse(arguments[5], "z", &device_text)) ||
        !begin_call(arguments, count, &call)) {
        return NULL;
    }
    hr_explanation explanation = HR_EXPLANATION_INIT;
    int device;
    call.thread = PyEval_SaveThread();
    int rc = hr_device_parse(device_text, &device);
    if (rc == 0) {
        rc = hr_explain(call.file, call.address, call.size, call.offset, device, &call.options,
                        &explanation);
    }
    PyEval_RestoreThread(call.thread);
    bool is_well = release(call.file, call.handle, "explain", rc);
    return after_logging(is_well ? explanation_to_tuple(&explanation) : NULL);
}

static PyObject *submit(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    /* Allocated first, so that nothing can fail between the submit and the holding of its memory.
     */
    struct pending_request *pending = pending_request_new();
    struct call call;
    if (pending == NULL || !begin_call(arguments, count, &call)) {
        PyMem_Free(pending);
        return NULL;
    }
    /* Nobody would wait for a write from a late exit handler, so that blocks too. */
    if ((count > 5 && arguments[5] == Py_True) || (call.is_write && has_shut_down())) {
        call.options.flags = HR_STREAM_ORDERED;
    }
    hr_request *request;
    call.thread = PyEval_SaveThread();
    int rc = call.is_write ? hr_submit_write(call.file, call.address, call.size, call.offset,
                                             &call.options, &request)
                           : hr_submit_read(call.file, call.address, call.size, call.offset,
                                            &call.options, &request);
    PyEval_RestoreThread(call.thread);
    if (!release(call.file, call.handle, call.operation, rc)) {
        /* It was refused, or interrupted while it blocked, or has let go of the file. */
        if (request != NULL) {
            hr_request_wait(request, HR_FOREVER, NULL);
        }
        hr_request_free(request);
        PyMem_Free(pending);
        return NULL;
    }
    return pending_request_adopt(pending, request, call.memory, call.handle->path, call.is_write);
}

PyMethodDef file_methods[] = {
    {"open_file", open_file, METH_VARARGS, NULL},
    {"close_file", close_file, METH_O, NULL},
    {"file_size", file_size, METH_O, NULL},
    {"sync_file", sync_file, METH_O, NULL},
    {"transfer", (PyCFunction)(void (*)(void))transfer, METH_FASTCALL, NULL},
    {"explain", (PyCFunction)(void (*)(void))explain, METH_FASTCALL, NULL},
    {"submit", (PyCFunction)(void (*)(void))submit, METH_FASTCALL, NULL},
    {0},
};
