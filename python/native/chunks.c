/* A file in chunks. Only one generator has each handle, so only one thread uses it. */
#include "native.h"

#include <headrace/chunks.h>

#define CHUNKS_CAPSULE "headrace.chunks"

struct reader {
    hr_chunks *chunks;
    int device;
    PyObject *path;
};

static void destroy(struct reader *reader)
{
    PyThreadState *thread = PyEval_SaveThread();
    hr_chunks_close(reader->chunks);
    PyEval_RestoreThread(thread);
    Py_DECREF(reader->path);
    PyMem_Free(reader);
}

static void free_chunks(PyObject *capsule)
{
    destroy(PyCapsule_GetPointer(capsule, CHUNKS_CAPSULE));
}

static PyObject *open_chunks(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct open_file *handle;
    Py_ssize_t chunk_size;
    const char *device;
    unsigned long long offset;
    unsigned long long size;
    const hr_override *override;
    if (!PyArg_ParseTuple(arguments, "O&nzKKO&", convert_open_file, &handle, &chunk_size, &device,
                          &offset, &size, convert_override, &override)) {
        return NULL;
    }
    struct reader *reader = PyMem_Malloc(sizeof *reader);
    if (reader == NULL) {
        return PyErr_NoMemory();
    }
    *reader = (struct reader){.path = Py_NewRef(handle->path)};
    PyObject *capsule = NULL;
    hr_file *file = retain_file(handle, "read");
    if (file != NULL) {
        PyThreadState *thread = PyEval_SaveThread();
        int rc = hr_device_parse(device, &reader->device);
        if (rc == 0) {
            rc = hr_chunks_open(file, (size_t)chunk_size, reader->device, offset, size, override,
                                &reader->chunks);
        }
        PyEval_RestoreThread(thread);
        if (release_file(file, handle, "read", rc)) {
            capsule = PyCapsule_New(reader, CHUNKS_CAPSULE, free_chunks);
        }
    }
    if (capsule == NULL) {
        destroy(reader);
        return NULL;
    }
    return Py_BuildValue("Ni", capsule, reader->device);
}

static PyObject *next_chunk(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *capsule;
    unsigned long long stream;
    PyObject *type;
    const struct reader *reader = PyArg_ParseTuple(arguments, "OKO", &capsule, &stream, &type)
                                      ? PyCapsule_GetPointer(capsule, CHUNKS_CAPSULE)
                                      : NULL;
    if (reader == NULL) {
        return NULL;
    }
    hr_buffer *chunk;
    hr_report report = HR_REPORT_INIT;
    int rc;
    do {
        PyThreadState *thread = PyEval_SaveThread();
        rc = hr_chunks_next(reader->chunks, (void *)(uintptr_t)stream, WAIT_SLICE, &chunk, &report);
        PyEval_RestoreThread(thread);
    } while (rc == HR_PENDING && PyErr_CheckSignals() == 0);
    if (rc != 0) {
        PyObject *none = rc == HR_END ? Py_NewRef(Py_None) : NULL;
        return after_logging(rc < 0 ? raise_last_error("read", reader->path) : none);
    }
    PyObject *buffer = adopt_buffer(type, chunk, report.nbytes, reader->device);
    return after_logging(buffer != NULL ? Py_BuildValue("NN", buffer, report_to_tuple(&report))
                                        : NULL);
}

PyMethodDef chunks_methods[] = {
    {"open_chunks", open_chunks, METH_VARARGS, NULL},
    {"next_chunk", next_chunk, METH_VARARGS, NULL},
    {0},
};
