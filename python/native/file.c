/* Files. Whatever can block runs without the GIL. */
#include "native.h"

#define FILE_CAPSULE "headrace.file"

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

PyMethodDef file_methods[] = {
    {"open_file", open_file, METH_VARARGS, NULL},
    {"close_file", close_file, METH_O, NULL},
    {"file_size", file_size, METH_O, NULL},
    {"sync_file", sync_file, METH_O, NULL},
    {0},
};
