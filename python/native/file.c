/* Files. Whatever can block runs without the GIL. */
#include "native.h"

#include <sys/vfs.h>

#define FILE_CAPSULE "headrace.file"

/* Older kernels' headers lack it. */
#define FUSE_SUPER_MAGIC 0x65735546

static int close_without_gil(hr_file *file)
{
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_close(file);
    PyEval_RestoreThread(thread);
    free_retired_objects();
    return rc;
}

static void free_file(PyObject *capsule)
{
    struct open_file *handle = PyCapsule_GetPointer(capsule, FILE_CAPSULE);
    close_without_gil(handle->file);
    Py_DECREF(handle->path);
    PyMem_Free(handle);
}

int convert_open_file(PyObject *capsule, void *result)
{
    struct open_file *handle = PyCapsule_GetPointer(capsule, FILE_CAPSULE);
    *(struct open_file **)result = handle;
    return handle != NULL;
}

hr_file *retain_file(const struct open_file *handle, const char *operation)
{
    if (handle->file == NULL) {
        PyErr_Format(PyExc_ValueError, "cannot %s %R: the file is closed", operation, handle->path);
        return NULL;
    }
    return hr_file_retain(handle->file);
}

bool release_file(hr_file *file, const struct open_file *handle, const char *operation, int rc)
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

/* Ends an open that returned `rc`. `name` is what errors call the file. */
static PyObject *adopt_file(int rc, hr_file *file, PyObject *name)
{
    if (rc < 0) {
        return after_logging(PyErr_Occurred() ? NULL : raise_last_error("open", name));
    }
    struct open_file *handle = PyMem_Malloc(sizeof *handle);
    PyObject *capsule =
        handle != NULL ? PyCapsule_New(handle, FILE_CAPSULE, free_file) : PyErr_NoMemory();
    if (handle == NULL || capsule == NULL) {
        PyMem_Free(handle);
        hr_close(file);
        return NULL;
    }
    *handle = (struct open_file){.file = file, .path = Py_NewRef(name)};
    return after_logging(capsule);
}

static PyObject *open_file(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path;
    PyObject *name;
    const char *mode;
    int fd = -1;
    PyObject *encoded = NULL;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "OOsO&O&", &path, &name, &mode, convert_override,
                          &call.options.override, convert_remote, &call.options.remote) ||
        !(PyLong_Check(path) ? PyArg_Parse(path, "i", &fd)
                             : PyUnicode_FSConverter(path, (void *)&encoded))) {
        return NULL;
    }
    const char *text = encoded != NULL ? PyBytes_AsString(encoded) : NULL;
    hr_file *file = NULL;
    begin_blocking(&call);
    int rc =
        text != NULL ? hr_open_with(text, mode, &call.options, &file) : hr_open_fd(fd, mode, &file);
    PyEval_RestoreThread(call.thread);
    Py_XDECREF(encoded);
    return adopt_file(rc, file, name);
}

/* An encoded path, or a region. */
static bool parse_replica(PyObject *place, hr_replica *replica)
{
    *replica = (hr_replica)HR_REPLICA_INIT;
    if (PyBytes_Check(place)) {
        return PyArg_Parse(place, "y", &replica->path);
    }
    struct call region;
    if (!parse_region(place, &region)) {
        return false;
    }
    replica->memory = region.address;
    replica->memory_size = region.size;
    replica->release = retire_object;
    replica->user_data = keep_object(region.memory);
    return replica->user_data != NULL;
}

static PyObject *open_replicas(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *places;
    PyObject *name;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "O!OO&O&", &PyTuple_Type, &places, &name, convert_override,
                          &call.options.override, convert_remote, &call.options.remote)) {
        return NULL;
    }
    size_t count = (size_t)PyTuple_Size(places);
    hr_replica *replicas = PyMem_Calloc(count + 1, sizeof *replicas);
    if (replicas == NULL) {
        return PyErr_NoMemory();
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = parse_replica(PyTuple_GetItem(places, (Py_ssize_t)i), &replicas[i]) ? 0 : -1;
    }
    hr_file *file = NULL;
    if (rc == 0) {
        begin_blocking(&call);
        rc = hr_open_replicas(replicas, count, &call.options, &file);
        PyEval_RestoreThread(call.thread);
    }
    for (size_t i = 0; rc < 0 && i < count; i++) {
        if (replicas[i].user_data != NULL) {
            retire_object(replicas[i].user_data);
        }
    }
    PyMem_Free(replicas);
    return adopt_file(rc, file, name);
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
    hr_file *file =
        convert_open_file(capsule, (void *)&handle) ? retain_file(handle, "measure") : NULL;
    if (file == NULL) {
        return NULL;
    }
    uint64_t size = 0;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_file_size(file, &size);
    PyEval_RestoreThread(thread);
    return release_file(file, handle, "measure", rc) ? PyLong_FromUnsignedLongLong(size) : NULL;
}

static PyObject *sync_file(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct open_file *handle;
    hr_file *file =
        convert_open_file(capsule, (void *)&handle) ? retain_file(handle, "sync") : NULL;
    if (file == NULL) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_sync(file);
    PyEval_RestoreThread(thread);
    return release_file(file, handle, "sync", rc) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *is_on_fuse(PyObject *module, PyObject *descriptor)
{
    (void)module;
    int fd = PyObject_AsFileDescriptor(descriptor);
    if (fd < 0) {
        return NULL;
    }
    struct statfs system;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = fstatfs(fd, &system);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(rc == 0 && system.f_type == FUSE_SUPER_MAGIC);
}

PyMethodDef file_methods[] = {
    {"open_file", open_file, METH_VARARGS, NULL},
    {"open_replicas", open_replicas, METH_VARARGS, NULL},
    {"close_file", close_file, METH_O, NULL},
    {"file_size", file_size, METH_O, NULL},
    {"sync_file", sync_file, METH_O, NULL},
    {"is_on_fuse", is_on_fuse, METH_O, NULL},
    {0},
};
