/* Memory that is registered for GPUDirect Storage. */
#include "native.h"

#define REGISTRATION_CAPSULE "headrace.registration"

/* Its context is the memory's owner, which is let go last. */
static void free_registration(PyObject *capsule)
{
    hr_registration *registration = PyCapsule_GetPointer(capsule, REGISTRATION_CAPSULE);
    PyThreadState *thread = PyEval_SaveThread();
    hr_deregister(registration);
    PyEval_RestoreThread(thread);
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

static PyObject *register_memory(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *owner;
    unsigned long long address;
    Py_ssize_t size;
    const hr_override *override;
    if (!PyArg_ParseTuple(arguments, "OKnO&", &owner, &address, &size, convert_override,
                          &override)) {
        return NULL;
    }
    hr_registration *registration;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_register((void *)(uintptr_t)address, (size_t)size, override, &registration);
    PyEval_RestoreThread(thread);
    if (rc < 0 || registration == NULL) {
        return after_logging(rc < 0 ? raise_last_error("register", NULL) : Py_NewRef(Py_None));
    }
    PyObject *capsule = PyCapsule_New(registration, REGISTRATION_CAPSULE, free_registration);
    if (capsule == NULL) {
        hr_deregister(registration);
        return NULL;
    }
    PyCapsule_SetContext(capsule, Py_NewRef(owner));
    return after_logging(capsule);
}

PyMethodDef registration_methods[] = {
    {"register_memory", register_memory, METH_VARARGS, NULL},
    {0},
};
