/* DLPack, in both directions. The structs follow the layout of its version 1 ABI. */
#include "native.h"

#include <stdlib.h>

#define LEGACY_CAPSULE "dltensor"
#define VERSIONED_CAPSULE "dltensor_versioned"

enum {
    DEVICE_CPU = 1,
    DEVICE_CUDA = 2,
    FLAG_READ_ONLY = 1,
    FLAG_PADDED = 4, /* each sub-byte element takes a whole byte */
};

struct tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t dimensions;
    uint8_t type_code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL if compact */
    uint64_t byte_offset;
};

struct legacy_tensor {
    struct tensor tensor;
    void *manager;
    void (*deleter)(struct legacy_tensor *self);
};

struct versioned_tensor {
    uint32_t major;
    uint32_t minor;
    void *manager;
    void (*deleter)(struct versioned_tensor *self);
    uint64_t flags;
    struct tensor tensor;
};

/* The capsule is left unconsumed, so it keeps the memory alive and frees it in the end. */
static PyObject *borrow_dlpack(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct tensor *tensor;
    uint64_t flags = 0;
    if (PyCapsule_IsValid(capsule, VERSIONED_CAPSULE)) {
        const struct versioned_tensor *versioned = PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE);
        if (versioned->major != 1) {
            return PyErr_Format(PyExc_ValueError, "the buffer uses DLPack %u, not 1",
                                versioned->major);
        }
        tensor = &versioned->tensor;
        flags = versioned->flags;
    } else {
        const struct legacy_tensor *legacy = PyCapsule_GetPointer(capsule, LEGACY_CAPSULE);
        if (legacy == NULL) {
            return NULL;
        }
        tensor = &legacy->tensor;
    }
    int64_t count = 1;
    bool contiguous = true;
    for (int32_t i = tensor->dimensions - 1; i >= 0; i--) {
        contiguous &=
            tensor->strides == NULL || tensor->shape[i] == 1 || tensor->strides[i] == count;
        count *= tensor->shape[i];
    }
    int64_t bits = (flags & FLAG_PADDED) != 0 && tensor->bits < 8 ? 8 : tensor->bits;
    return Py_BuildValue("OKLiii", capsule,
                         (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                         (long long)(((count * bits * tensor->lanes) + 7) / 8),
                         (int)(contiguous || count == 0), (int)(flags & FLAG_READ_ONLY), 0);
}

struct loan {
    struct legacy_tensor legacy;
    struct versioned_tensor versioned;
    int64_t stride;
    struct vector vector;
};

static void free_loan(struct loan *loan)
{
    loan->vector.release(loan->vector.owner);
    free(loan);
}

static void delete_legacy(struct legacy_tensor *self)
{
    free_loan(self->manager);
}

static void delete_versioned(struct versioned_tensor *self)
{
    free_loan(self->manager);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void free_if_unconsumed(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, LEGACY_CAPSULE)) {
        delete_legacy(PyCapsule_GetPointer(capsule, LEGACY_CAPSULE));
    } else if (PyCapsule_IsValid(capsule, VERSIONED_CAPSULE)) {
        delete_versioned(PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE));
    }
}

PyObject *lend_vector(struct vector vector, bool is_versioned)
{
    struct loan *loan = calloc(1, sizeof *loan);
    if (loan == NULL) {
        vector.release(vector.owner);
        return PyErr_NoMemory();
    }
    loan->vector = vector;
    loan->stride = 1;
    struct tensor tensor = {.data = vector.data,
                            .device_type = vector.device >= 0 ? DEVICE_CUDA : DEVICE_CPU,
                            .device_id = vector.device >= 0 ? vector.device : 0,
                            .dimensions = 1,
                            .type_code = vector.type,
                            .bits = (uint8_t)(8 * vector.width),
                            .lanes = 1,
                            .shape = &loan->vector.length,
                            .strides = &loan->stride};
    loan->legacy = (struct legacy_tensor){tensor, loan, delete_legacy};
    loan->versioned = (struct versioned_tensor){1, 0, loan, delete_versioned, 0, tensor};
    PyObject *capsule = is_versioned
                            ? PyCapsule_New(&loan->versioned, VERSIONED_CAPSULE, free_if_unconsumed)
                            : PyCapsule_New(&loan->legacy, LEGACY_CAPSULE, free_if_unconsumed);
    if (capsule == NULL) {
        free_loan(loan);
    }
    return capsule;
}

static void release_buffer(void *shared)
{
    shared_buffer_release(shared);
}

static PyObject *export_dlpack(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *buffer;
    int is_versioned;
    if (!PyArg_ParseTuple(arguments, "Op", &buffer, &is_versioned)) {
        return NULL;
    }
    size_t size = 0;
    struct vector vector = {.type = VECTOR_UNSIGNED, .width = 1, .release = release_buffer};
    vector.owner = shared_buffer_retain(buffer, &vector.data, &size, &vector.device);
    vector.length = (int64_t)size;
    return vector.owner != NULL ? lend_vector(vector, is_versioned) : NULL;
}

PyMethodDef dlpack_methods[] = {
    {"borrow_dlpack", borrow_dlpack, METH_O, NULL},
    {"export_dlpack", export_dlpack, METH_VARARGS, NULL},
    {0},
};
