/* The memory that headrace.load returns. */
#include "native.h"

#include <stdatomic.h>
#include <stdlib.h>

struct shared_buffer {
    atomic_uint references;
    hr_buffer *buffer;
    size_t size;
    int device;
};

struct buffer_object {
    PyObject base;
    struct shared_buffer *shared;
};

static PyObject *buffer_type;

static struct shared_buffer *shared_of(PyObject *self)
{
    return ((struct buffer_object *)self)->shared;
}

struct shared_buffer *shared_buffer_retain(PyObject *buffer, void **data, size_t *size, int *device)
{
    if (!PyObject_TypeCheck(buffer, (PyTypeObject *)buffer_type)) {
        PyErr_SetString(PyExc_TypeError, "expected a headrace.Buffer");
        return NULL;
    }
    struct shared_buffer *shared = shared_of(buffer);
    shared->references++;
    *data = hr_buffer_data(shared->buffer);
    *size = shared->size;
    *device = shared->device;
    return shared;
}

void shared_buffer_release(struct shared_buffer *shared)
{
    if (shared != NULL && --shared->references == 0) {
        hr_buffer_free(shared->buffer);
        free(shared);
    }
}

PyObject *adopt_buffer(PyObject *type, hr_buffer *buffer, size_t size, int device)
{
    struct shared_buffer *shared = malloc(sizeof *shared);
    PyObject *self =
        shared != NULL ? PyType_GenericAlloc((PyTypeObject *)type, 0) : PyErr_NoMemory();
    if (shared == NULL || self == NULL) {
        free(shared);
        hr_buffer_free(buffer);
        return NULL;
    }
    *shared = (struct shared_buffer){1, buffer, size, device};
    ((struct buffer_object *)self)->shared = shared;
    return self;
}

static PyObject *buffer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"nbytes", "device", NULL};
    Py_ssize_t size;
    const char *device = NULL;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "n|z", names, &size, &device)) {
        return NULL;
    }
    if (size < 0) {
        return PyErr_Format(PyExc_ValueError, "a buffer cannot have %zd bytes", size);
    }
    int ordinal;
    hr_buffer *buffer = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_device_parse(device, &ordinal);
    if (rc == 0) {
        rc = hr_buffer_alloc(ordinal, (size_t)size, &buffer);
    }
    PyEval_RestoreThread(thread);
    return rc < 0 ? raise_last_error("allocate", NULL)
                  : adopt_buffer((PyObject *)type, buffer, (size_t)size, ordinal);
}

static void buffer_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    struct shared_buffer *shared = shared_of(self);
    freefunc free_object = (freefunc)PyType_GetSlot(type, Py_tp_free);
    free_object(self);
    Py_DECREF(type);
    /* Freeing GPU memory waits for the GPU's work. */
    PyThreadState *thread = PyEval_SaveThread();
    shared_buffer_release(shared);
    PyEval_RestoreThread(thread);
}

static int buffer_lend(PyObject *self, Py_buffer *view, int flags)
{
    const struct shared_buffer *shared = shared_of(self);
    if (shared->device != HR_DEVICE_HOST) {
        view->obj = NULL;
        PyErr_Format(PyExc_BufferError, "the buffer is on GPU %d, where the CPU cannot reach it",
                     shared->device);
        return -1;
    }
    return PyBuffer_FillInfo(view, self, hr_buffer_data(shared->buffer), (Py_ssize_t)shared->size,
                             0, flags);
}

static PyObject *get_nbytes(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromSize_t(shared_of(self)->size);
}

static PyObject *get_address(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromVoidPtr(hr_buffer_data(shared_of(self)->buffer));
}

static PyObject *get_ordinal(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromLong(shared_of(self)->device);
}

static PyGetSetDef properties[] = {
    {"nbytes", get_nbytes, NULL, "The size in bytes.", NULL},
    {"address", get_address, NULL, "The address of the first byte.", NULL},
    {"_ordinal", get_ordinal, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, (void *)buffer_new},
    {Py_tp_dealloc, (void *)buffer_dealloc},
    {Py_tp_getset, properties},
    {Py_bf_getbuffer, (void *)buffer_lend},
    {0},
};

static PyType_Spec specification = {
    .name = "headrace._native.Allocation",
    .basicsize = sizeof(struct buffer_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = slots,
};

int add_buffer_type(PyObject *module)
{
    buffer_type = PyType_FromSpec(&specification);
    return PyModule_AddObjectRef(module, "Allocation", buffer_type);
}
