/* Opens checkpoints, and reads their tensors. */
#include "native.h"

#include <string.h>

#define CHECKPOINT_CAPSULE "headrace.checkpoint"

static void free_checkpoint(PyObject *capsule)
{
    hr_checkpoint_close(PyCapsule_GetPointer(capsule, CHECKPOINT_CAPSULE));
}

/* In these, C0 80 stands for U+0000, and C0 for nothing else. */
static PyObject *decode_name(const char *name)
{
    if (strchr(name, '\xC0') == NULL) {
        return PyUnicode_FromString(name);
    }
    char *plain = PyMem_Malloc(strlen(name));
    if (plain == NULL) {
        return PyErr_NoMemory();
    }
    Py_ssize_t length = 0;
    for (; *name != '\0'; name += *name == '\xC0' ? 2 : 1) {
        plain[length++] = (char)(*name == '\xC0' ? 0 : *name);
    }
    PyObject *text = PyUnicode_FromStringAndSize(plain, length);
    PyMem_Free(plain);
    return text;
}

/* Takes over `item`. */
static bool put(PyObject *list, size_t index, PyObject *item)
{
    return item != NULL && PyList_SetItem(list, (Py_ssize_t)index, item) == 0;
}

static PyObject *shape_to_tuple(const hr_tensor *tensor)
{
    PyObject *shape = PyTuple_New((Py_ssize_t)tensor->rank);
    for (size_t i = 0; shape != NULL && i < tensor->rank; i++) {
        PyObject *size = PyLong_FromLongLong(tensor->shape[i]);
        if (size == NULL || PyTuple_SetItem(shape, (Py_ssize_t)i, size) < 0) {
            Py_CLEAR(shape);
        }
    }
    return shape;
}

/* A list each of the names, the dtypes, the shapes, the sizes and the flags. */
static PyObject *tensors_to_columns(const hr_checkpoint *checkpoint)
{
    Py_ssize_t count = (Py_ssize_t)hr_checkpoint_tensor_count(checkpoint);
    PyObject *columns = Py_BuildValue("NNNNN", PyList_New(count), PyList_New(count),
                                      PyList_New(count), PyList_New(count), PyList_New(count));
    for (size_t i = 0; columns != NULL && i < (size_t)count; i++) {
        const hr_tensor *tensor = hr_checkpoint_tensor(checkpoint, i);
        if (!put(PyTuple_GetItem(columns, 0), i, decode_name(tensor->name)) ||
            !put(PyTuple_GetItem(columns, 1), i,
                 PyUnicode_InternFromString(hr_dtype_name((int)tensor->dtype))) ||
            !put(PyTuple_GetItem(columns, 2), i, shape_to_tuple(tensor)) ||
            !put(PyTuple_GetItem(columns, 3), i, PyLong_FromUnsignedLongLong(tensor->nbytes)) ||
            !put(PyTuple_GetItem(columns, 4), i, PyLong_FromUnsignedLongLong(tensor->flags))) {
            Py_CLEAR(columns);
        }
    }
    return columns;
}

static PyObject *metadata_to_pairs(const hr_checkpoint *checkpoint)
{
    size_t count;
    const hr_metadata *metadata = hr_checkpoint_metadata(checkpoint, &count);
    PyObject *pairs = metadata != NULL ? PyList_New((Py_ssize_t)count) : Py_NewRef(Py_None);
    for (size_t i = 0; metadata != NULL && pairs != NULL && i < count; i++) {
        if (!put(pairs, i,
                 Py_BuildValue("NN", decode_name(metadata[i].key),
                               decode_name(metadata[i].value)))) {
            Py_CLEAR(pairs);
        }
    }
    return pairs;
}

/* The file of each tensor that has HR_FILE_MISSING, by the tensor's index. */
static PyObject *missing_files(const hr_checkpoint *checkpoint)
{
    PyObject *files = PyDict_New();
    for (size_t i = 0; files != NULL && i < hr_checkpoint_tensor_count(checkpoint); i++) {
        const hr_tensor *tensor = hr_checkpoint_tensor(checkpoint, i);
        if ((tensor->flags & HR_FILE_MISSING) == 0) {
            continue;
        }
        PyObject *index = PyLong_FromSize_t(i);
        PyObject *file = index != NULL ? PyUnicode_DecodeFSDefault(tensor->file) : NULL;
        if (file == NULL || PyDict_SetItem(files, index, file) < 0) {
            Py_CLEAR(files);
        }
        Py_XDECREF(index);
        Py_XDECREF(file);
    }
    return files;
}

static PyObject *describe(hr_checkpoint *checkpoint)
{
    PyObject *capsule = PyCapsule_New(checkpoint, CHECKPOINT_CAPSULE, free_checkpoint);
    if (capsule == NULL) {
        hr_checkpoint_close(checkpoint);
        return NULL;
    }
    const char *warning = hr_checkpoint_warning(checkpoint);
    if (warning != NULL && PyErr_WarnFormat(PyExc_UserWarning, 3, "%s", warning) < 0) {
        Py_DECREF(capsule);
        return NULL;
    }
    /* Only the one tensor of a .npy file has a descr. */
    const hr_tensor *first = hr_checkpoint_tensor(checkpoint, 0);
    PyObject *columns = tensors_to_columns(checkpoint);
    return Py_BuildValue("NNNNz", capsule, columns,
                         columns != NULL ? missing_files(checkpoint) : NULL,
                         columns != NULL ? metadata_to_pairs(checkpoint) : NULL,
                         first != NULL ? first->descr : NULL);
}

/* All the offsets and then all the sizes, which the caller frees. */
static int64_t *parse_archives(PyObject *list, size_t *count)
{
    Py_ssize_t length = PyList_Size(list);
    int64_t *numbers = length >= 0 ? PyMem_Calloc((size_t)length + 1, 2 * sizeof *numbers) : NULL;
    if (numbers == NULL) {
        return length >= 0 ? (void *)PyErr_NoMemory() : NULL;
    }
    for (Py_ssize_t i = 0; i < length; i++) {
        long long offset;
        long long size;
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "LL", &offset, &size)) {
            PyMem_Free(numbers);
            return NULL;
        }
        numbers[i] = offset;
        numbers[length + i] = size;
    }
    *count = (size_t)length;
    return numbers;
}

static PyObject *conclude_opening(int rc, hr_checkpoint *checkpoint, PyObject *path)
{
    if (PyErr_Occurred()) {
        hr_checkpoint_close(checkpoint);
        return NULL;
    }
    return after_logging(rc < 0 ? raise_last_error("open", path) : describe(checkpoint));
}

static PyObject *open_checkpoint(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path;
    PyObject *list;
    PyObject *encoded;
    int format;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "OiOO&O&", &path, &format, &list, convert_override,
                          &call.options.override, convert_remote, &call.options.remote) ||
        !PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    size_t count = 0;
    int64_t *archives = list != Py_None ? parse_archives(list, &count) : NULL;
    if (list != Py_None && archives == NULL) {
        Py_DECREF(encoded);
        return NULL;
    }
    const char *name = PyBytes_AsString(encoded);
    hr_checkpoint *checkpoint = NULL;
    begin_blocking(&call);
    int rc = archives != NULL
                 ? hr_checkpoint_open_archives(name, archives, archives + count, count,
                                               &call.options, &checkpoint)
                 : hr_checkpoint_open_with(name, (hr_format)format, &call.options, &checkpoint);
    PyEval_RestoreThread(call.thread);
    PyMem_Free(archives);
    Py_DECREF(encoded);
    return conclude_opening(rc, checkpoint, path);
}

static PyObject *open_outline(PyObject *module, PyObject *arguments)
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
    hr_checkpoint *checkpoint = NULL;
    begin_blocking(&call);
    int rc = hr_checkpoint_open_outline(name, &call.options, &checkpoint);
    PyEval_RestoreThread(call.thread);
    Py_DECREF(encoded);
    return conclude_opening(rc, checkpoint, path);
}

/* A tensor's index of -1 stands for all shards. */
static PyObject *open_shards(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *capsule;
    PyObject *path;
    Py_ssize_t tensor;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "OOnO&O&", &capsule, &path, &tensor, convert_override,
                          &call.options.override, convert_remote, &call.options.remote)) {
        return NULL;
    }
    hr_checkpoint *outline = PyCapsule_GetPointer(capsule, CHECKPOINT_CAPSULE);
    if (outline == NULL) {
        return NULL;
    }
    hr_checkpoint *checkpoint = NULL;
    begin_blocking(&call);
    int rc = hr_checkpoint_open_shards(outline, (size_t)tensor, &call.options, &checkpoint);
    PyEval_RestoreThread(call.thread);
    return conclude_opening(rc, checkpoint, path);
}

/* The tensor borrows its name from `view`. The caller frees its shape, also after a failure. */
static bool parse_view(PyObject *view, hr_tensor *tensor)
{
    const char *dtype;
    PyObject *sizes;
    unsigned long long offset;
    *tensor = (hr_tensor)HR_TENSOR_INIT;
    if (!PyArg_ParseTuple(view, "ssO!K", &tensor->name, &dtype, &PyTuple_Type, &sizes, &offset)) {
        return false;
    }
    tensor->offset = offset;
    return parse_form(dtype, sizes, tensor);
}

static PyObject *view_checkpoint(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *capsule;
    PyObject *path;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "OOO!", &capsule, &path, &PyList_Type, &list)) {
        return NULL;
    }
    hr_checkpoint *checkpoint = PyCapsule_GetPointer(capsule, CHECKPOINT_CAPSULE);
    if (checkpoint == NULL) {
        return NULL;
    }
    size_t count = (size_t)PyList_Size(list);
    hr_tensor *tensors = PyMem_Calloc(count + 1, sizeof *tensors);
    if (tensors == NULL) {
        return PyErr_NoMemory();
    }
    bool is_parsed = true;
    for (size_t i = 0; is_parsed && i < count; i++) {
        is_parsed = parse_view(PyList_GetItem(list, (Py_ssize_t)i), &tensors[i]);
    }
    PyObject *result = NULL;
    if (is_parsed) {
        hr_checkpoint *view;
        int rc = hr_checkpoint_view(checkpoint, tensors, count, &view);
        result = rc < 0 ? raise_last_error("view", path) : describe(view);
    }
    for (size_t i = 0; i < count; i++) {
        PyMem_Free((void *)tensors[i].shape);
    }
    PyMem_Free(tensors);
    return result;
}

static void free_reads(hr_tensor_read *reads, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        PyMem_Free((void *)reads[i].selection);
    }
    PyMem_Free(reads);
}

static bool parse_selection(PyObject *axes, const hr_tensor *tensor, hr_tensor_read *read)
{
    if (tensor == NULL || PyTuple_Size(axes) != (Py_ssize_t)tensor->rank) {
        PyErr_SetString(PyExc_ValueError, "a selection needs an entry for each dimension");
        return false;
    }
    hr_selection *selection = PyMem_Calloc(tensor->rank + 1, sizeof *selection);
    read->selection = selection;
    if (selection == NULL) {
        PyErr_NoMemory();
        return false;
    }
    for (size_t i = 0; i < tensor->rank; i++) {
        long long count;
        long long start;
        long long step;
        unsigned long long indices;
        if (!PyArg_ParseTuple(PyTuple_GetItem(axes, (Py_ssize_t)i), "LLLK", &count, &start, &step,
                              &indices)) {
            return false;
        }
        selection[i] = (hr_selection){count, start, step, (const int64_t *)(uintptr_t)indices};
    }
    return true;
}

static hr_tensor_read *parse_reads(const hr_checkpoint *checkpoint, PyObject *list, uint64_t flags)
{
    size_t count = (size_t)PyList_Size(list);
    hr_tensor_read *reads = PyMem_Calloc(count + 1, sizeof *reads);
    if (reads == NULL) {
        PyErr_NoMemory();
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        unsigned long long index = 0;
        unsigned long long address = 0;
        unsigned long long capacity = 0;
        unsigned long long stream = 0;
        PyObject *axes;
        bool is_parsed = PyArg_ParseTuple(PyList_GetItem(list, (Py_ssize_t)i), "KKKKO", &index,
                                          &address, &capacity, &stream, &axes);
        reads[i] = (hr_tensor_read){sizeof *reads, index, (void *)(uintptr_t)address,
                                    capacity,      NULL,  (void *)(uintptr_t)stream,
                                    flags};
        if (!is_parsed ||
            (axes != Py_None &&
             !parse_selection(axes, hr_checkpoint_tensor(checkpoint, index), &reads[i]))) {
            free_reads(reads, count);
            return NULL;
        }
    }
    return reads;
}

/* With `memory`, which it then keeps alive, it submits. */
static PyObject *read_tensors(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *capsule;
    PyObject *path;
    PyObject *list;
    unsigned long long flags;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "OOO!KO&OO", &capsule, &path, &PyList_Type, &list, &flags,
                          convert_override, &call.options.override, &call.progress, &call.memory)) {
        return NULL;
    }
    hr_checkpoint *checkpoint = PyCapsule_GetPointer(capsule, CHECKPOINT_CAPSULE);
    size_t count = (size_t)PyList_Size(list);
    hr_tensor_read *reads = checkpoint != NULL ? parse_reads(checkpoint, list, flags) : NULL;
    if (reads == NULL) {
        return NULL;
    }
    struct outcome outcome;
    PyObject *result = NULL;
    if (begin_outcome(&call, call.memory != Py_None, &outcome)) {
        int rc =
            outcome.pending != NULL
                ? hr_submit_read_tensors(checkpoint, reads, count, &call.options, &outcome.request)
                : hr_read_tensors(checkpoint, reads, count, &call.options, &outcome.report);
        result = end_outcome(&call, &outcome, rc, path);
    }
    free_reads(reads, count);
    return result;
}

PyMethodDef checkpoint_methods[] = {
    {"open_checkpoint", open_checkpoint, METH_VARARGS, NULL},
    {"open_outline", open_outline, METH_VARARGS, NULL},
    {"open_shards", open_shards, METH_VARARGS, NULL},
    {"view_checkpoint", view_checkpoint, METH_VARARGS, NULL},
    {"read_tensors", read_tensors, METH_VARARGS, NULL},
    {0},
};
