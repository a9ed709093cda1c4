/* Leases on paths. */
#include "native.h"

#include <headrace/lease.h>

#define LEASE_CAPSULE "headrace.lease"

static void free_lease(PyObject *capsule)
{
    hr_lease *lease = PyCapsule_GetPointer(capsule, LEASE_CAPSULE);
    PyThreadState *thread = PyEval_SaveThread();
    hr_lease_release(lease);
    PyEval_RestoreThread(thread);
}

static PyObject *take_lease(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path;
    PyObject *encoded;
    unsigned long long flags;
    if (!PyArg_ParseTuple(arguments, "OK", &path, &flags) ||
        !PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    const char *name = PyBytes_AsString(encoded);
    hr_lease *lease;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_lease_take(name, flags, &lease);
    PyEval_RestoreThread(thread);
    Py_DECREF(encoded);
    PyObject *capsule =
        rc < 0 ? raise_last_error("write", path) : PyCapsule_New(lease, LEASE_CAPSULE, free_lease);
    if (capsule == NULL) {
        hr_lease_release(lease);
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

static PyObject *count_leases(PyObject *module, PyObject *path)
{
    (void)module;
    PyObject *encoded;
    if (!PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    const char *name = PyBytes_AsString(encoded);
    size_t count = 0;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_lease_count(name, &count);
    PyEval_RestoreThread(thread);
    Py_DECREF(encoded);
    return rc < 0 ? raise_last_error("open", path) : PyLong_FromSize_t(count);
}

PyMethodDef lease_methods[] = {
    {"take_lease", take_lease, METH_VARARGS, NULL},
    {"check_lease", check_lease, METH_VARARGS, NULL},
    {"count_leases", count_leases, METH_O, NULL},
    {0},
};
