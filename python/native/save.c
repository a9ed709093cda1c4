/* Saves checkpoints. */
#include "native.h"

#include <string.h>

static void free_contents(const hr_contents *contents)
{
    for (size_t i = 0; contents->tensors != NULL && i < contents->count; i++) {
        PyMem_Free((void *)contents->tensors[i].shape);
    }
    PyMem_Free((void *)contents->tensors);
    PyMem_Free((void *)contents->metadata);
}

bool parse_form(const char *dtype, PyObject *tuple, hr_tensor *tensor)
{
    /* Past the last if there is none of that name, which the library then refuses. */
    int number = 0;
    while (hr_dtype_name(number) != NULL && strcmp(hr_dtype_name(number), dtype) != 0) {
        number++;
    }
    tensor->dtype = (hr_dtype)number;
    tensor->rank = (size_t)PyTuple_Size(tuple);
    int64_t *shape = PyMem_Calloc(tensor->rank + 1, sizeof *shape);
    tensor->shape = shape;
    if (shape == NULL) {
        PyErr_NoMemory();
        return false;
    }
    for (size_t i = 0; i < tensor->rank && !PyErr_Occurred(); i++) {
        shape[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, (Py_ssize_t)i));
    }
    return !PyErr_Occurred();
}

/* Its strings stay the tuple's. */
static bool parse_tensor(PyObject *tuple, hr_tensor *tensor)
{
    const char *dtype;
    PyObject *shape;
    unsigned long long flags;
    PyObject *region;
    struct call place = {0};
    if (!PyArg_ParseTuple(tuple, "ysO!KzO!", &tensor->name, &dtype, &PyTuple_Type, &shape, &flags,
                          &tensor->descr, &PyTuple_Type, &region) ||
        !parse_region(region, &place)) {
        return false;
    }
    tensor->size = sizeof *tensor;
    tensor->flags = flags;
    tensor->data = place.address;
    tensor->nbytes = place.size;
    tensor->stream = place.options.stream;
    return parse_form(dtype, shape, tensor);
}

/* `pairs` is None or a tuple. */
static bool parse_contents(PyObject *tensors, PyObject *pairs, hr_contents *contents)
{
    contents->count = (size_t)PyTuple_Size(tensors);
    contents->metadata_count = PyTuple_Check(pairs) ? (size_t)PyTuple_Size(pairs) : 0;
    hr_tensor *parsed = PyMem_Calloc(contents->count + 1, sizeof *parsed);
    hr_metadata *metadata =
        PyTuple_Check(pairs) ? PyMem_Calloc(contents->metadata_count + 1, sizeof *metadata) : NULL;
    contents->tensors = parsed;
    contents->metadata = metadata;
    if (parsed == NULL || (metadata == NULL && PyTuple_Check(pairs))) {
        PyErr_NoMemory();
        return false;
    }
    bool is_well = true;
    for (size_t i = 0; is_well && i < contents->count; i++) {
        is_well = parse_tensor(PyTuple_GetItem(tensors, (Py_ssize_t)i), &parsed[i]);
    }
    for (size_t i = 0; is_well && metadata != NULL && i < contents->metadata_count; i++) {
        is_well = PyArg_ParseTuple(PyTuple_GetItem(pairs, (Py_ssize_t)i), "yy", &metadata[i].key,
                                   &metadata[i].value);
    }
    return is_well;
}

static PyObject *save(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path;
    PyObject *encoded;
    PyObject *tensors;
    PyObject *pairs;
    int format;
    unsigned long long max_shard_size;
    unsigned long long flags;
    const char *like;
    Py_ssize_t like_size;
    int is_submit;
    struct call call = {.is_write = true, .options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "OiO!OKKz#O&O&Op", &path, &format, &PyTuple_Type, &tensors,
                          &pairs, &max_shard_size, &flags, &like, &like_size, convert_override,
                          &call.options.override, convert_remote, &call.options.remote,
                          &call.progress, &is_submit) ||
        !PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    const char *name = PyBytes_AsString(encoded);
    hr_contents contents = HR_CONTENTS_INIT;
    contents.format = (hr_format)format;
    contents.max_shard_size = max_shard_size;
    contents.flags = flags;
    contents.permissions_like = like;
    call.memory = (flags & HR_NO_SNAPSHOT) != 0 ? tensors : Py_None;
    struct outcome outcome;
    PyObject *result = NULL;
    if (parse_contents(tensors, pairs, &contents) && begin_outcome(&call, is_submit, &outcome)) {
        int rc = is_submit ? hr_submit_save(name, &contents, &call.options, &outcome.request)
                           : hr_save(name, &contents, &call.options, &outcome.report);
        result = end_outcome(&call, &outcome, rc, path);
    }
    free_contents(&contents);
    Py_DECREF(encoded);
    return result;
}

static PyObject *release_snapshot(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    PyThreadState *thread = PyEval_SaveThread();
    hr_release_snapshot();
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyObject *snapshot_in_use(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    return PyLong_FromUnsignedLongLong(hr_snapshot_in_use());
}

PyMethodDef save_methods[] = {
    {"save", save, METH_VARARGS, NULL},
    {"release_snapshot", release_snapshot, METH_NOARGS, NULL},
    {"snapshot_in_use", snapshot_in_use, METH_NOARGS, NULL},
    {0},
};
