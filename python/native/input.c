/* The inputs of a table. */
#include "native.h"

#include <errno.h>
#include <string.h>

/* The exception stays set, and the call that is reading ends with it. */
static int64_t read_from_python(void *function, void *buffer, size_t size)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *bytes = PyObject_CallFunction(function, "n", (Py_ssize_t)size);
    char *data;
    Py_ssize_t count = -EIO;
    if (bytes != NULL && PyBytes_AsStringAndSize(bytes, &data, &count) == 0 &&
        (size_t)count <= size) {
        memcpy(buffer, data, (size_t)count);
    }
    Py_XDECREF(bytes);
    PyGILState_Release(state);
    return count;
}

static bool parse_input(PyObject *pair, hr_input *input)
{
    PyObject *what;
    if (!PyArg_ParseTuple(pair, "yO", &input->name, &what)) {
        return false;
    }
    struct call call = {0};
    if (what == Py_None) {
        input->path = input->name;
    } else if (PyLong_Check(what)) {
        int fd = -1;
        bool is_parsed = PyArg_Parse(what, "i", &fd);
        input->fd = fd;
        return is_parsed;
    } else if (PyTuple_Check(what)) {
        bool is_parsed = parse_region(what, &call);
        input->data = call.address;
        input->length = call.size;
        input->stream = call.options.stream;
        return is_parsed;
    } else if (PyCallable_Check(what)) {
        input->read = read_from_python;
        input->user_data = what;
    } else {
        return convert_open_file(what, (void *)&call.handle) &&
               (input->file = retain_file(call.handle, "read")) != NULL;
    }
    return true;
}

bool parse_inputs(PyObject *tuple, struct inputs *inputs)
{
    size_t count = (size_t)PyTuple_Size(tuple);
    inputs->items = PyMem_Calloc(count + 1, sizeof *inputs->items);
    if (inputs->items == NULL) {
        PyErr_NoMemory();
        return false;
    }
    for (; inputs->count < count; inputs->count++) {
        inputs->items[inputs->count] = (hr_input)HR_INPUT_INIT;
        if (!parse_input(PyTuple_GetItem(tuple, (Py_ssize_t)inputs->count),
                         &inputs->items[inputs->count])) {
            return false;
        }
    }
    return true;
}

void free_inputs(const struct inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++) {
        hr_close(inputs->items[i].file);
    }
    PyMem_Free(inputs->items);
}
