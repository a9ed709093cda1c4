/* The module, and the conversion of errors. */
#include "native.h"

PyObject *raise_last_error(const char *operation, PyObject *path)
{
    /* Copied first: running Python code may call the library again. */
    hr_error error = *hr_last_error();
    PyObject *message = PyUnicode_DecodeFSDefault(error.message);
    PyObject *cause = message != NULL ? PyUnicode_DecodeFSDefault(error.cause) : NULL;
    PyObject *name = NULL;
    if (cause != NULL && path == Py_Ellipsis) {
        operation = error.operation != NULL ? error.operation : operation;
        name = error.path != NULL ? PyUnicode_DecodeFSDefault(error.path) : Py_NewRef(Py_None);
    } else if (cause != NULL) {
        name = path != NULL && path != Py_None ? redact_path(path) : Py_NewRef(Py_None);
    }
    PyObject *errors = name != NULL ? PyImport_ImportModule("headrace._errors") : NULL;
    PyObject *exception =
        errors != NULL ? PyObject_CallMethod(errors, "from_native", "iiOOsO", (int)error.kind,
                                             -error.code, message, cause, operation, name)
                       : NULL;
    if (exception != NULL) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    }
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    Py_XDECREF(name);
    Py_XDECREF(cause);
    Py_XDECREF(message);
    return NULL;
}

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "headrace._native",
                                        .m_size = -1};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyMethodDef *const parts[] = {borrow_methods,
                                  chunks_methods,
                                  file_list_methods,
                                  pin_methods,
                                  transfer_methods,
                                  waker_methods,
                                  dlpack_methods,
                                  file_methods,
                                  lease_methods,
                                  log_methods,
                                  registration_methods,
                                  request_methods,
                                  settings_methods,
                                  stats_methods,
                                  checkpoint_methods,
                                  save_methods,
                                  csv_methods,
                                  table_methods,
                                  remote_methods,
                                  scan_methods,
                                  columnar_methods,
                                  listing_methods,
                                  NULL};
    PyObject *module = PyModule_Create(&definition);
    for (PyMethodDef *const *part = parts; module != NULL && *part != NULL; part++) {
        if (PyModule_AddFunctions(module, *part) < 0) {
            Py_CLEAR(module);
        }
    }
    if (module == NULL || add_buffer_type(module) < 0 ||
        PyModule_AddStringConstant(module, "VERSION", hr_version()) < 0) {
        Py_XDECREF(module);
        return NULL;
    }
    return module;
}
