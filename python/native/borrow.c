/* Borrows memory through the buffer protocol. */
#include "native.h"

#define VIEW_CAPSULE "headrace.view"

static void release_view(Py_buffer *view)
{
    PyBuffer_Release(view);
    PyMem_Free(view);
}

static void free_view(PyObject *capsule)
{
    release_view(PyCapsule_GetPointer(capsule, VIEW_CAPSULE));
}

/* Looks for the code O outside field names, which stand between colons. */
static bool holds_objects(const char *format)
{
    bool in_name = false;
    for (; format != NULL && *format != '\0'; format++) {
        in_name ^= *format == ':';
        if (*format == 'O' && !in_name) {
            return true;
        }
    }
    return false;
}

static PyObject *borrow_buffer(PyObject *module, PyObject *object)
{
    (void)module;
    if (!PyObject_CheckBuffer(object)) {
        return Py_NewRef(Py_None);
    }
    Py_buffer *view = PyMem_Malloc(sizeof *view);
    if (view == NULL) {
        return PyErr_NoMemory();
    }
    int rc = PyObject_GetBuffer(object, view, PyBUF_FULL_RO);
    if (rc < 0 && PyErr_ExceptionMatches(PyExc_ValueError)) {
        /* NumPy has no format for dates or bfloat16, but lends their bytes. */
        PyErr_Clear();
        rc = PyObject_GetBuffer(object, view, PyBUF_INDIRECT);
    }
    if (rc < 0) {
        PyMem_Free(view);
        return NULL;
    }
    PyObject *capsule = PyCapsule_New(view, VIEW_CAPSULE, free_view);
    if (capsule == NULL) {
        release_view(view);
        return NULL;
    }
    return Py_BuildValue("NNniii", capsule, PyLong_FromVoidPtr(view->buf), view->len,
                         (int)PyBuffer_IsContiguous(view, 'C'), view->readonly,
                         (int)holds_objects(view->format));
}

PyMethodDef borrow_methods[] = {
    {"borrow_buffer", borrow_buffer, METH_O, NULL},
    {0},
};
