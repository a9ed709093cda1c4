/* Pinned files. */
#include "native.h"

#include <headrace/pin.h>

#define PIN_CAPSULE "headrace.pin"

static void free_pin(PyObject *capsule)
{
    hr_pin *pin = PyCapsule_GetPointer(capsule, PIN_CAPSULE);
    PyThreadState *thread = PyEval_SaveThread();
    hr_unpin(pin);
    PyEval_RestoreThread(thread);
}

static PyObject *pin_file(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct open_file *handle;
    unsigned long long offset;
    unsigned long long size;
    hr_file *file = PyArg_ParseTuple(arguments, "O&KK", convert_open_file, &handle, &offset, &size)
                        ? retain_file(handle, "pin")
                        : NULL;
    if (file == NULL) {
        return NULL;
    }
    hr_pin *pin;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_pin_file(file, offset, size, &pin);
    PyEval_RestoreThread(thread);
    PyObject *capsule =
        release_file(file, handle, "pin", rc) ? PyCapsule_New(pin, PIN_CAPSULE, free_pin) : NULL;
    if (capsule == NULL) {
        hr_unpin(pin);
    }
    return capsule;
}

static PyObject *pinned_size(PyObject *module, PyObject *capsule)
{
    (void)module;
    hr_pin *pin = PyCapsule_GetPointer(capsule, PIN_CAPSULE);
    if (pin == NULL) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    uint64_t size = hr_pin_size(pin);
    PyEval_RestoreThread(thread);
    return PyLong_FromUnsignedLongLong(size);
}

PyMethodDef pin_methods[] = {
    {"pin_file", pin_file, METH_VARARGS, NULL},
    {"pinned_size", pinned_size, METH_O, NULL},
    {0},
};
