/* The module, and the conversion of errors and reports. */
#include "native.h"

#include <string.h>

PyObject *raise_last_error(const char *operation, PyObject *path)
{
    /* Copied first: running Python code may call the library again. */
    hr_error error = *hr_last_error();
    PyObject *message = PyUnicode_DecodeFSDefault(error.message);
    PyObject *cause = message != NULL ? PyUnicode_DecodeFSDefault(error.cause) : NULL;
    PyObject *errors = cause != NULL ? PyImport_ImportModule("headrace._errors") : NULL;
    PyObject *exception =
        errors != NULL
            ? PyObject_CallMethod(errors, "from_native", "iiOOsO", (int)error.kind, -error.code,
                                  message, cause, operation, path != NULL ? path : Py_None)
            : NULL;
    if (exception != NULL) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    }
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    Py_XDECREF(cause);
    Py_XDECREF(message);
    return NULL;
}

/* Reports repeat a few strings, so each place in one remembers its last. Borrowed, or NULL. */
static PyObject *remembered(PyObject **last, const char *text)
{
    const char *known = *last != NULL ? PyUnicode_AsUTF8AndSize(*last, NULL) : NULL;
    if (known == NULL || strcmp(known, text) != 0) {
        Py_XDECREF(*last);
        *last = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    }
    return *last;
}

static PyObject *routes_to_dict(const hr_report *report)
{
    static PyObject *names[HR_MAX_ROUTES];
    PyObject *routes = PyDict_New();
    for (int route = 0; routes != NULL && route < HR_MAX_ROUTES; route++) {
        if (report->routes[route] == 0) {
            continue;
        }
        PyObject *name = remembered(&names[route], hr_route_name(route));
        PyObject *count = name != NULL ? PyLong_FromUnsignedLongLong(report->routes[route]) : NULL;
        if (count == NULL || PyDict_SetItem(routes, name, count) < 0) {
            Py_CLEAR(routes);
        }
        Py_XDECREF(count);
    }
    return routes;
}

static PyObject *reasons_to_list(const hr_report *report)
{
    static PyObject *sentences[HR_MAX_REASONS];
    PyObject *reasons = PyList_New((Py_ssize_t)report->reason_count);
    for (size_t i = 0; reasons != NULL && i < report->reason_count; i++) {
        PyObject *sentence = Py_XNewRef(remembered(&sentences[i], report->reasons[i]));
        if (sentence == NULL || PyList_SetItem(reasons, (Py_ssize_t)i, sentence) < 0) {
            Py_CLEAR(reasons);
        }
    }
    return reasons;
}

PyObject *report_to_tuple(const hr_report *report)
{
    PyObject *routes = routes_to_dict(report);
    PyObject *reasons = routes != NULL ? reasons_to_list(report) : NULL;
    return Py_BuildValue("KdNNKK", (unsigned long long)report->nbytes, report->seconds, routes,
                         reasons, (unsigned long long)report->staged_bytes,
                         (unsigned long long)report->io_uring_bytes);
}

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "headrace._native",
                                        .m_size = -1};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module == NULL || PyModule_AddFunctions(module, borrow_methods) < 0 ||
        PyModule_AddFunctions(module, dlpack_methods) < 0 ||
        PyModule_AddFunctions(module, file_methods) < 0 ||
        PyModule_AddFunctions(module, request_methods) < 0 ||
        PyModule_AddFunctions(module, settings_methods) < 0 || add_buffer_type(module) < 0 ||
        PyModule_AddStringConstant(module, "VERSION", hr_version()) < 0) {
        Py_XDECREF(module);
        return NULL;
    }
    return module;
}
