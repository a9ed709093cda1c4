/* Tables, and the capsules of Arrow's Python protocol. */
#include "native.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TABLE_CAPSULE "headrace.table"
#define NO_VECTOR (-1)
#define MAX_EXIT_WAIT_MS 2000

/* Freeing GPU memory waits for the GPU's work, so these all let go of the GIL. */
static void free_table(PyObject *capsule)
{
    hr_table *table = PyCapsule_GetPointer(capsule, TABLE_CAPSULE);
    PyThreadState *thread = PyEval_SaveThread();
    hr_table_free(table);
    PyEval_RestoreThread(thread);
}

/* A consumer moves the struct out, which clears its release. */
union exported {
    struct ArrowSchema schema;
    struct ArrowDeviceArray array; /* it starts with a plain array */
    struct ArrowArrayStream stream;
    struct ArrowDeviceArrayStream device_stream;
};

enum exported_kind {
    SCHEMA,
    ARRAY,
    STREAM,
    DEVICE_STREAM
};

struct loan {
    union exported exported;
    enum exported_kind kind;
};

static void end_loan(struct loan *loan)
{
    union exported *exported = &loan->exported;
    PyThreadState *thread = PyEval_SaveThread();
    if (loan->kind == SCHEMA && exported->schema.release != NULL) {
        exported->schema.release(&exported->schema);
    } else if (loan->kind == ARRAY && exported->array.array.release != NULL) {
        exported->array.array.release(&exported->array.array);
    } else if (loan->kind == STREAM && exported->stream.release != NULL) {
        exported->stream.release(&exported->stream);
    } else if (loan->kind == DEVICE_STREAM && exported->device_stream.release != NULL) {
        exported->device_stream.release(&exported->device_stream);
    }
    PyEval_RestoreThread(thread);
    free(loan);
    free_retired_objects();
}

static void free_loan(PyObject *capsule)
{
    end_loan(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

PyObject *adopt_table(hr_table *table)
{
    PyObject *capsule = PyCapsule_New(table, TABLE_CAPSULE, free_table);
    if (capsule == NULL) {
        hr_table_free(table);
    }
    return capsule;
}

static int convert_table(PyObject *capsule, void *table)
{
    return (*(hr_table **)table = PyCapsule_GetPointer(capsule, TABLE_CAPSULE)) != NULL;
}

static bool is_list(const hr_column *column)
{
    return column->kind == HR_COLUMN_LIST || column->kind == HR_COLUMN_MAP;
}

/* Of its values, which for a list are its offsets. */
static int vector_type_of(const hr_column *column)
{
    switch (column->kind) {
    case HR_COLUMN_INT:
    case HR_COLUMN_LIST:
    case HR_COLUMN_MAP:
        return kDLInt;
    case HR_COLUMN_UINT:
        return kDLUInt;
    case HR_COLUMN_FLOAT:
        return kDLFloat;
    default:
        return NO_VECTOR;
    }
}

/* Those of the table if `parent` is NULL. NULL past the last. */
static const hr_column *child_of(const hr_table *table, const hr_column *parent, size_t index)
{
    if (parent == NULL) {
        return hr_table_column(table, index);
    }
    return index < parent->child_count ? parent->children[index] : NULL;
}

static PyObject *describe_children(const hr_table *table, const hr_column *parent)
{
    size_t count = parent != NULL ? parent->child_count : hr_table_column_count(table);
    PyObject *columns = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; columns != NULL && i < count; i++) {
        const hr_column *column = child_of(table, parent, i);
        PyObject *fields = Py_BuildValue(
            "ssKKiIKON", column->name, column->type, (unsigned long long)column->length,
            (unsigned long long)column->null_count, vector_type_of(column), column->width,
            (unsigned long long)(uintptr_t)column->values, is_list(column) ? Py_True : Py_False,
            describe_children(table, column));
        if (fields == NULL || PyList_SetItem(columns, (Py_ssize_t)i, fields) < 0) {
            Py_CLEAR(columns);
        }
    }
    return columns;
}

static PyObject *describe_table(PyObject *module, PyObject *capsule)
{
    (void)module;
    hr_table *table;
    if (!convert_table(capsule, (void *)&table)) {
        return NULL;
    }
    return Py_BuildValue(
        "iKNss", hr_table_device(table), (unsigned long long)hr_table_row_count(table),
        describe_children(table, NULL), hr_table_notes(table), hr_table_warnings(table));
}

static size_t step_of(PyObject *path, Py_ssize_t depth)
{
    return PyLong_AsSize_t(PyTuple_GetItem(path, depth));
}

/* A path is a tuple of indices from the top. For an empty one, the column is NULL. */
static bool follow_path(const hr_table *table, PyObject *path, const hr_column **column)
{
    *column = NULL;
    for (Py_ssize_t depth = 0; depth < PyTuple_Size(path); depth++) {
        *column = child_of(table, *column, step_of(path, depth));
        if (*column == NULL) {
            PyErr_SetString(PyExc_IndexError, "there is no such column");
            return false;
        }
    }
    return true;
}

static PyObject *table_to_host(PyObject *module, PyObject *capsule)
{
    (void)module;
    hr_table *table;
    if (!convert_table(capsule, (void *)&table)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_table_to_host(table, &table);
    PyEval_RestoreThread(thread);
    return rc < 0 ? raise_last_error("copy a table", NULL) : adopt_table(table);
}

/* `rc` is the result of filling the loan. */
static PyObject *wrap_loan(struct loan *loan, int rc, const char *name)
{
    if (rc < 0) {
        free(loan);
        return raise_last_error("export a table", NULL);
    }
    PyObject *capsule = PyCapsule_New(loan, name, free_loan);
    if (capsule == NULL) {
        end_loan(loan);
    }
    return capsule;
}

/* Keeps only one child of what is lent, by moving it out as Arrow allows. */
static void descend(struct loan *loan, size_t index)
{
    if (loan->kind == SCHEMA) {
        struct ArrowSchema parent = loan->exported.schema;
        loan->exported.schema = *parent.children[index];
        parent.children[index]->release = NULL;
        parent.release(&parent);
    } else {
        struct ArrowArray parent = loan->exported.array.array;
        loan->exported.array.array = *parent.children[index];
        parent.children[index]->release = NULL;
        parent.release(&parent);
    }
}

static PyObject *lend(hr_table *table, PyObject *path, enum exported_kind kind, const char *name)
{
    const hr_column *column;
    if (!follow_path(table, path, &column)) {
        return NULL;
    }
    struct loan *loan = malloc(sizeof *loan);
    if (loan == NULL) {
        return PyErr_NoMemory();
    }
    loan->kind = kind;
    int rc = hr_table_export(table, column != NULL ? step_of(path, 0) : HR_ALL_COLUMNS,
                             kind == SCHEMA ? &loan->exported.schema : NULL,
                             kind == ARRAY ? &loan->exported.array : NULL);
    for (Py_ssize_t depth = 1; rc == 0 && depth < PyTuple_Size(path); depth++) {
        descend(loan, step_of(path, depth));
    }
    return wrap_loan(loan, rc, name);
}

static PyObject *export_schema(PyObject *module, PyObject *arguments)
{
    (void)module;
    hr_table *table;
    PyObject *path;
    return PyArg_ParseTuple(arguments, "O&O!", convert_table, &table, &PyTuple_Type, &path)
               ? lend(table, path, SCHEMA, "arrow_schema")
               : NULL;
}

static PyObject *export_array(PyObject *module, PyObject *arguments)
{
    (void)module;
    hr_table *table;
    PyObject *path;
    int with_device;
    return PyArg_ParseTuple(arguments, "O&O!p", convert_table, &table, &PyTuple_Type, &path,
                            &with_device)
               ? lend(table, path, ARRAY, with_device ? "arrow_device_array" : "arrow_array")
               : NULL;
}

/* A stream carries only a code and a text, so its consumer raises an exception of its own. */
static int take_exception(const char **message)
{
    static _Thread_local char text[1024];
    int rc = PyErr_ExceptionMatches(PyExc_ValueError) ? -EINVAL : -EIO;
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *name = PyType_GetName((PyTypeObject *)type);
    PyObject *words = name != NULL ? PyUnicode_FromFormat("%U: %S", name, value) : NULL;
    PyObject *bytes = words != NULL ? PyUnicode_AsEncodedString(words, "utf-8", "replace") : NULL;
    snprintf(text, sizeof text, "%s", bytes != NULL ? PyBytes_AsString(bytes) : "out of memory");
    *message = text;
    PyErr_Clear();
    PyObject *const used[] = {bytes, words, name, type, value, traceback};
    for (size_t i = 0; i < sizeof used / sizeof used[0]; i++) {
        Py_XDECREF(used[i]);
    }
    return rc;
}

/* Consumers' threads that are in take_batch. A forked child has none of its parent's. */
static atomic_uint takers;
static _Thread_local bool is_taker;

static void forget_takers(void)
{
    takers = is_taker;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, forget_takers);
}

bool is_abandoned_stream(void)
{
    return is_taker && has_shut_down();
}

void await_streams(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    /* One that is blocked in a Python file object cannot be cancelled. */
    for (int left = MAX_EXIT_WAIT_MS; takers > 0 && left > 0; left--) {
        usleep(1000);
    }
    PyEval_RestoreThread(thread);
}

/* On any of the consumer's threads. Python would end one that took the GIL during its exit. */
static int take_batch(void *keepsake, hr_table **table, const char **message)
{
    takers++;
    if (has_shut_down() && !is_main_thread()) {
        takers--;
        *message = "Python is exiting";
        return -ECANCELED;
    }
    is_taker = true;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *handle = PyObject_CallNoArgs(((struct keepsake *)keepsake)->object);
    int rc = HR_END;
    if (handle != Py_None) {
        rc = handle != NULL && convert_table(handle, (void *)table) ? 0 : take_exception(message);
    }
    if (rc == 0) {
        hr_table_retain(*table);
    }
    Py_XDECREF(handle);
    PyGILState_Release(state);
    is_taker = false;
    takers--;
    return rc;
}

static PyObject *export_stream(PyObject *module, PyObject *arguments)
{
    (void)module;
    hr_batches batches = HR_BATCHES_INIT;
    PyObject *take;
    int with_device;
    if (!PyArg_ParseTuple(arguments, "O&OLp", convert_table, &batches.schema, &take,
                          &batches.device, &with_device)) {
        return NULL;
    }
    struct loan *loan = malloc(sizeof *loan);
    if (loan == NULL) {
        return PyErr_NoMemory();
    }
    loan->kind = with_device ? DEVICE_STREAM : STREAM;
    if (take == Py_None) {
        return wrap_loan(loan, hr_table_export_stream(batches.schema, &loan->exported.stream),
                         "arrow_array_stream");
    }
    batches.next = take_batch;
    batches.release = retire_object;
    batches.user_data = keep_object(take);
    if (batches.user_data == NULL) {
        free(loan);
        return NULL;
    }
    int rc = hr_batches_export(&batches, with_device ? NULL : &loan->exported.stream,
                               with_device ? &loan->exported.device_stream : NULL);
    if (rc < 0) {
        retire_object(batches.user_data);
    }
    return wrap_loan(loan, rc, with_device ? "arrow_device_array_stream" : "arrow_array_stream");
}

static void release_table(void *table)
{
    hr_table_free(table);
}

static PyObject *export_column(PyObject *module, PyObject *arguments)
{
    (void)module;
    hr_table *table;
    PyObject *path;
    int is_versioned;
    const hr_column *column;
    if (!PyArg_ParseTuple(arguments, "O&O!p", convert_table, &table, &PyTuple_Type, &path,
                          &is_versioned) ||
        !follow_path(table, path, &column)) {
        return NULL;
    }
    if (column == NULL || vector_type_of(column) == NO_VECTOR) {
        return PyErr_Format(PyExc_BufferError, "there is no column of numbers at %R", path);
    }
    return lend_vector(
        (struct vector){(void *)column->values, (int64_t)column->length + is_list(column),
                        vector_type_of(column), column->width, hr_table_device(table),
                        hr_table_retain(table), release_table},
        is_versioned);
}

PyMethodDef table_methods[] = {
    {"describe_table", describe_table, METH_O, NULL},
    {"table_to_host", table_to_host, METH_O, NULL},
    {"export_schema", export_schema, METH_VARARGS, NULL},
    {"export_array", export_array, METH_VARARGS, NULL},
    {"export_stream", export_stream, METH_VARARGS, NULL},
    {"export_column", export_column, METH_VARARGS, NULL},
    {0},
};
