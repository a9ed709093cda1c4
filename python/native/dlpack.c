/* DLPack, in both directions. */
#include "native.h"

#include <stdlib.h>

#define LEGACY_CAPSULE "dltensor"
#define VERSIONED_CAPSULE "dltensor_versioned"

/* The capsule is left unconsumed, so it keeps the memory alive and frees it in the end. */
static PyObject *borrow_dlpack(PyObject *module, PyObject *capsule)
{
    (void)module;
    const DLTensor *tensor;
    uint64_t flags = 0;
    if (PyCapsule_IsValid(capsule, VERSIONED_CAPSULE)) {
        const DLManagedTensorVersioned *versioned =
            PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE);
        if (versioned->version.major != 1) {
            return PyErr_Format(PyExc_ValueError, "the buffer uses DLPack %u, not 1",
                                versioned->version.major);
        }
        tensor = &versioned->dl_tensor;
        flags = versioned->flags;
    } else {
        const DLManagedTensor *legacy = PyCapsule_GetPointer(capsule, LEGACY_CAPSULE);
        if (legacy == NULL) {
            return NULL;
        }
        tensor = &legacy->dl_tensor;
    }
    int64_t count = 1;
    bool contiguous = true;
    for (int32_t i = tensor->ndim - 1; i >= 0; i--) {
        contiguous &=
            tensor->strides == NULL || tensor->shape[i] == 1 || tensor->strides[i] == count;
        count *= tensor->shape[i];
    }
    int64_t bits =
        (flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0 && tensor->dtype.bits < 8
            ? 8
            : tensor->dtype.bits;
    return Py_BuildValue(
        "OKLiii", capsule, (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
        (long long)(((count * bits * tensor->dtype.lanes) + 7) / 8),
        (int)(contiguous || count == 0), (int)(flags & DLPACK_FLAG_BITMASK_READ_ONLY), 0);
}

struct loan {
    DLManagedTensor legacy;
    DLManagedTensorVersioned versioned;
    int64_t stride;
    struct vector vector;
};

static void free_loan(struct loan *loan)
{
    loan->vector.release(loan->vector.owner);
    free(loan);
}

static void delete_legacy(DLManagedTensor *self)
{
    free_loan(self->manager_ctx);
}

static void delete_versioned(DLManagedTensorVersioned *self)
{
    free_loan(self->manager_ctx);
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
    DLTensor tensor = {
        .data = vector.data,
        .device = vector.device >= 0 ? (DLDevice){kDLCUDA, vector.device} : (DLDevice){kDLCPU, 0},
        .ndim = 1,
        .dtype = {.code = vector.type, .bits = (uint8_t)(8 * vector.width), .lanes = 1},
        .shape = &loan->vector.length,
        .strides = &loan->stride};
    loan->legacy = (DLManagedTensor){tensor, loan, delete_legacy};
    /* Nothing here needs a later version than 1.0, which every consumer of these knows. */
    loan->versioned = (DLManagedTensorVersioned){{1, 0}, loan, delete_versioned, 0, tensor};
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
    struct vector vector = {.type = kDLUInt, .width = 1, .release = release_buffer};
    vector.owner = shared_buffer_retain(buffer, &vector.data, &size, &vector.device);
    vector.length = (int64_t)size;
    return vector.owner != NULL ? lend_vector(vector, is_versioned) : NULL;
}

PyMethodDef dlpack_methods[] = {
    {"borrow_dlpack", borrow_dlpack, METH_O, NULL},
    {"export_dlpack", export_dlpack, METH_VARARGS, NULL},
    {0},
};
