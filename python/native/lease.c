/* Leases on paths. */
#include "native.h"

#include <headrace/lease.h>

#define LEASE_CAPSULE "headrace.lease"

/* A signal handler may have raised an error of its own. */
static bool has_failed(int rc, const char *operation, PyObject *path)
{
    if (rc < 0 && !PyErr_Occurred()) {
        raise_last_error(operation, path);
    }
    return PyErr_Occurred() != NULL;
}

static void release(hr_lease *lease)
{
    PyThreadState *thread = PyEval_SaveThread();
    hr_lease_release(lease);
    PyEval_RestoreThread(thread);
}

static void free_lease(PyObject *capsule)
{
    release(PyCapsule_GetPointer(capsule, LEASE_CAPSULE));
}

static PyObject *take_lease(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path;
    PyObject *encoded;
    unsigned long long flags;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "OK|O&O&", &path, &flags, convert_override,
                          &call.options.override, convert_remote, &call.options.remote) ||
        !PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    const char *name = PyBytes_AsString(encoded);
    hr_lease *lease;
    begin_blocking(&call);
    int rc = hr_lease_take_with(name, flags, &call.options, &lease);
    PyEval_RestoreThread(call.thread);
    Py_DECREF(encoded);
    PyObject *capsule =
        has_failed(rc, "write", path) ? NULL : PyCapsule_New(lease, LEASE_CAPSULE, free_lease);
    if (capsule == NULL) {
        release(lease);
    }
    return capsule;
}

static PyObject *check_lease(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *capsule;
    PyObject *path;
    hr_lease *lease = PyArg_ParseTuple(arguments, "OO", &capsule, &path)
                          ? PyCapsule_GetPointer(capsule, LEASE_CAPSULE)
                          : NULL;
    if (lease == NULL) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_lease_check(lease);
    PyEval_RestoreThread(thread);
    return rc < 0 ? raise_last_error("write", path) : Py_NewRef(Py_None);
}

static PyObject *count_leases(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path;
    PyObject *encoded;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "OO&O&", &path, convert_override, &call.options.override,
                          convert_remote, &call.options.remote) ||
        !PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    const char *name = PyBytes_AsString(encoded);
    size_t count = 0;
    begin_blocking(&call);
    int rc = hr_lease_count_with(name, &call.options, &count);
    PyEval_RestoreThread(call.thread);
    Py_DECREF(encoded);
    return has_failed(rc, "open", path) ? NULL : PyLong_FromSize_t(count);
}

static PyObject *abort_uploads(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path;
    PyObject *encoded;
    const char *pattern;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "OsO&O&", &path, &pattern, convert_override,
                          &call.options.override, convert_remote, &call.options.remote) ||
        !PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    const char *name = PyBytes_AsString(encoded);
    begin_blocking(&call);
    int rc = hr_lease_abort_uploads(name, pattern, &call.options);
    PyEval_RestoreThread(call.thread);
    Py_DECREF(encoded);
    return has_failed(rc, "write", path) ? NULL : Py_NewRef(Py_None);
}

PyMethodDef lease_methods[] = {
    {"take_lease", take_lease, METH_VARARGS, NULL},
    {"check_lease", check_lease, METH_VARARGS, NULL},
    {"count_leases", count_leases, METH_VARARGS, NULL},
    {"abort_uploads", abort_uploads, METH_VARARGS, NULL},
    {0},
};
