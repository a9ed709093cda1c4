/* Settings and overrides. */
#include "native.h"

#define OVERRIDE_CAPSULE "headrace.override"

int convert_override(PyObject *object, void *override)
{
    const hr_override *found =
        object != Py_None ? PyCapsule_GetPointer(object, OVERRIDE_CAPSULE) : NULL;
    *(const hr_override **) override = found;
    return object == Py_None || found != NULL;
}

static PyObject *get_settings(PyObject *module, PyObject *argument)
{
    (void)module;
    const hr_override *override;
    PyObject *settings = convert_override(argument, (void *)&override) ? PyDict_New() : NULL;
    for (size_t i = 0; settings != NULL && hr_setting_name(i) != NULL; i++) {
        char text[HR_SETTING_VALUE_MAX];
        PyObject *value = hr_setting_get(override, hr_setting_name(i), text) < 0
                              ? raise_last_error("configure", NULL)
                              : PyUnicode_FromString(text);
        if (value == NULL || PyDict_SetItemString(settings, hr_setting_name(i), value) < 0) {
            Py_CLEAR(settings);
        }
        Py_XDECREF(value);
    }
    return settings;
}

static PyObject *apply(int (*function)(const char *, const char *), PyObject *arguments)
{
    const char *name;
    const char *value;
    if (!PyArg_ParseTuple(arguments, "ss", &name, &value)) {
        return NULL;
    }
    return function(name, value) < 0 ? raise_last_error("configure", NULL) : Py_NewRef(Py_None);
}

static PyObject *check_setting(PyObject *module, PyObject *arguments)
{
    (void)module;
    return apply(hr_setting_check, arguments);
}

static PyObject *configure(PyObject *module, PyObject *arguments)
{
    (void)module;
    return apply(hr_configure, arguments);
}

static void free_override(PyObject *capsule)
{
    hr_override_free(PyCapsule_GetPointer(capsule, OVERRIDE_CAPSULE));
}

static PyObject *extend_override(PyObject *module, PyObject *arguments)
{
    (void)module;
    const hr_override *parent;
    const char *name;
    const char *value;
    if (!PyArg_ParseTuple(arguments, "O&ss", convert_override, &parent, &name, &value)) {
        return NULL;
    }
    hr_override *override;
    PyObject *capsule =
        hr_override_new(parent, &override) < 0 || hr_override_set(override, name, value) < 0
            ? raise_last_error("override", NULL)
            : PyCapsule_New(override, OVERRIDE_CAPSULE, free_override);
    if (capsule == NULL) {
        hr_override_free(override);
    }
    return capsule;
}

static PyObject *staging_in_use(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    return PyLong_FromUnsignedLongLong(hr_staging_in_use());
}

static PyObject *parse_size(PyObject *module, PyObject *argument)
{
    (void)module;
    const char *text;
    uint64_t size;
    if (!PyArg_Parse(argument, "s", &text)) {
        return NULL;
    }
    return hr_parse_size(text, &size) < 0 ? raise_last_error("parse", NULL)
                                          : PyLong_FromUnsignedLongLong(size);
}

static PyObject *parse_device(PyObject *module, PyObject *text)
{
    (void)module;
    const char *name;
    int device;
    if (!PyArg_Parse(text, "z", &name)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_device_parse(name, &device);
    PyEval_RestoreThread(thread);
    return rc < 0 ? raise_last_error("use the device", NULL) : PyLong_FromLong(device);
}

PyMethodDef settings_methods[] = {
    {"parse_device", parse_device, METH_O, NULL},
    {"parse_size", parse_size, METH_O, NULL},
    {"staging_in_use", staging_in_use, METH_NOARGS, NULL},
    {"get_settings", get_settings, METH_O, NULL},
    {"check_setting", check_setting, METH_VARARGS, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {"extend_override", extend_override, METH_VARARGS, NULL},
    {0},
};
