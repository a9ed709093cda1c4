/* Lists and deletes files. */
#include "native.h"

#include <headrace/listing.h>

struct collector {
    struct call call;
    PyObject *entries;
    bool has_gil; /* visits come after the last wait, so the first takes it for them all */
};

static void take_gil(struct collector *collector)
{
    if (!collector->has_gil) {
        PyEval_RestoreThread(collector->call.thread);
        collector->has_gil = true;
    }
}

static bool collect(void *argument, const hr_list_entry *entry)
{
    struct collector *collector = argument;
    take_gil(collector);
    PyObject *fields =
        Py_BuildValue("NNKKO", PyUnicode_DecodeFSDefault(entry->name),
                      PyUnicode_DecodeFSDefault(entry->path), (unsigned long long)entry->nbytes,
                      (unsigned long long)entry->modified, entry->is_folder ? Py_True : Py_False);
    bool is_added = fields != NULL && PyList_Append(collector->entries, fields) == 0;
    Py_XDECREF(fields);
    return is_added;
}

static PyObject *conclude(struct collector *collector, int rc)
{
    take_gil(collector);
    if (rc < 0 && !PyErr_Occurred()) {
        raise_last_error("list", Py_Ellipsis);
    }
    if (PyErr_Occurred()) {
        Py_CLEAR(collector->entries);
    }
    return after_logging(collector->entries);
}

static PyObject *list_folder(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *folder;
    PyObject *prefix;
    int is_deep;
    struct collector collector = {.call.options = HR_OPTIONS_INIT};
    hr_options *options = &collector.call.options;
    if (!PyArg_ParseTuple(arguments, "O&O&pO&O&", PyUnicode_FSConverter, &folder,
                          PyUnicode_FSConverter, &prefix, &is_deep, convert_override,
                          &options->override, convert_remote, &options->remote)) {
        return NULL;
    }
    const char *path = PyBytes_AsString(folder);
    const char *start = PyBytes_AsString(prefix);
    PyObject *result = collector.entries = PyList_New(0);
    if (result != NULL) {
        begin_blocking(&collector.call);
        result = conclude(&collector, hr_list(path, start, is_deep ? HR_LIST_DEEP : 0, options,
                                              collect, &collector));
    }
    Py_DECREF(folder);
    Py_DECREF(prefix);
    return result;
}

static PyObject *find_files(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *encoded;
    struct collector collector = {.call.options = HR_OPTIONS_INIT};
    hr_options *options = &collector.call.options;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", PyUnicode_FSConverter, &encoded, convert_override,
                          &options->override, convert_remote, &options->remote)) {
        return NULL;
    }
    const char *path = PyBytes_AsString(encoded);
    PyObject *result = collector.entries = PyList_New(0);
    if (result != NULL) {
        begin_blocking(&collector.call);
        result = conclude(&collector, hr_find_files(path, options, collect, &collector));
    }
    Py_DECREF(encoded);
    return result;
}

static PyObject *remove_file(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *encoded;
    struct call call = {.options = HR_OPTIONS_INIT};
    if (!PyArg_ParseTuple(arguments, "O&O&O&", PyUnicode_FSConverter, &encoded, convert_override,
                          &call.options.override, convert_remote, &call.options.remote)) {
        return NULL;
    }
    const char *path = PyBytes_AsString(encoded);
    begin_blocking(&call);
    int rc = hr_remove(path, &call.options);
    PyEval_RestoreThread(call.thread);
    Py_DECREF(encoded);
    if (PyErr_Occurred()) {
        return after_logging(NULL);
    }
    return after_logging(rc < 0 ? raise_last_error("remove", Py_Ellipsis) : Py_NewRef(Py_None));
}

PyMethodDef listing_methods[] = {
    {"find_files", find_files, METH_VARARGS, NULL},
    {"list_folder", list_folder, METH_VARARGS, NULL},
    {"remove_file", remove_file, METH_VARARGS, NULL},
    {0},
};
