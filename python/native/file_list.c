/* Reads many files. */
#include "native.h"

/* Keeps the encoded paths alive in the list that it returns. */
static PyObject *encode_paths(PyObject *paths, const char **names)
{
    PyObject *encoded = PyList_New(PyTuple_Size(paths));
    for (Py_ssize_t i = 0; encoded != NULL && i < PyTuple_Size(paths); i++) {
        PyObject *name;
        if (PyUnicode_FSConverter(PyTuple_GetItem(paths, i), (void *)&name)) {
            names[i] = PyBytes_AsString(name);
            PyList_SetItem(encoded, i, name);
        } else {
            Py_CLEAR(encoded);
        }
    }
    return encoded;
}

static PyObject *read_encoded(PyObject *paths, hr_file_list *files, struct call *call)
{
    hr_report report = HR_REPORT_INIT;
    begin_blocking(call);
    int rc = hr_read_files(files, call->address, call->size, &call->options, &report);
    PyEval_RestoreThread(call->thread);
    if (PyErr_Occurred()) {
        return NULL;
    }
    PyObject *path =
        files->failed < files->count ? PyTuple_GetItem(paths, (Py_ssize_t)files->failed) : NULL;
    return rc < 0 ? raise_last_error("read", path) : report_to_tuple(&report);
}

static PyObject *read_files(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *paths;
    PyObject *region;
    int skip_missing;
    unsigned long long offsets;
    unsigned long long sizes;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "O!OpKKO&O&", &PyTuple_Type, &paths, &region, &skip_missing,
                          &offsets, &sizes, convert_override, &call.options.override,
                          convert_remote, &call.options.remote) ||
        !parse_region(region, &call)) {
        return NULL;
    }
    hr_file_list files = HR_FILE_LIST_INIT;
    files.count = (size_t)PyTuple_Size(paths);
    files.skip_missing = skip_missing;
    files.offsets = (int64_t *)(uintptr_t)offsets;
    files.sizes = (int64_t *)(uintptr_t)sizes;
    const char **names = (const char **)PyMem_Calloc(files.count + 1, sizeof *names);
    if (names == NULL) {
        return PyErr_NoMemory();
    }
    files.paths = names;
    PyObject *encoded = encode_paths(paths, names);
    PyObject *result = encoded != NULL ? read_encoded(paths, &files, &call) : NULL;
    Py_XDECREF(encoded);
    PyMem_Free((void *)names);
    return after_logging(result);
}

PyMethodDef file_list_methods[] = {
    {"read_files", read_files, METH_VARARGS, NULL},
    {0},
};
