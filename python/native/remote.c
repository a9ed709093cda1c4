/* How to reach servers, and the Python objects that open files depend on. */
#include "native.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REMOTE_CAPSULE "headrace.remote"

static struct keepsake *_Atomic retired;

struct keepsake *keep_object(PyObject *object)
{
    struct keepsake *keepsake = malloc(sizeof *keepsake);
    if (keepsake == NULL) {
        PyErr_NoMemory();
        return NULL;
    }
    *keepsake = (struct keepsake){.object = Py_NewRef(object)};
    return keepsake;
}

void retire_object(void *argument)
{
    struct keepsake *keepsake = argument;
    keepsake->next = atomic_load(&retired);
    while (!atomic_compare_exchange_weak(&retired, &keepsake->next, keepsake)) {
    }
}

void free_retired_objects(void)
{
    struct keepsake *next = atomic_load(&retired) != NULL ? atomic_exchange(&retired, NULL) : NULL;
    for (struct keepsake *keepsake; (keepsake = next) != NULL; free(keepsake)) {
        next = keepsake->next;
        Py_DECREF(keepsake->object);
    }
}

int convert_remote(PyObject *object, void *remote)
{
    const hr_remote *found =
        object != Py_None ? PyCapsule_GetPointer(object, REMOTE_CAPSULE) : NULL;
    *(const hr_remote **)remote = found;
    return object == Py_None || found != NULL;
}

static void free_remote(PyObject *capsule)
{
    hr_remote_free(PyCapsule_GetPointer(capsule, REMOTE_CAPSULE));
    free_retired_objects();
}

/* Takes over a _keys.Answer, or NULL. A key that is too long is left without its final zero. */
static bool take_answer(PyObject *answer, hr_credentials *keys)
{
    int has_succeeded;
    long long expires_at;
    const char *texts[5];
    if (answer != NULL && PyArg_ParseTuple(answer, "pLyyyyy", &has_succeeded, &expires_at,
                                           &texts[0], &texts[1], &texts[2], &texts[3], &texts[4])) {
        keys->expires_at = expires_at;
        memccpy(keys->access_key_id, texts[0], '\0', sizeof keys->access_key_id);
        memccpy(keys->secret_access_key, texts[1], '\0', sizeof keys->secret_access_key);
        memccpy(keys->session_token, texts[2], '\0', sizeof keys->session_token);
        snprintf(keys->region, sizeof keys->region, "%s", texts[3]);
        snprintf(keys->failure, sizeof keys->failure, "%s", texts[4]);
    } else {
        PyErr_Clear();
        has_succeeded = false;
        snprintf(keys->failure, sizeof keys->failure, "the callback gave no keys");
    }
    Py_XDECREF(answer);
    return has_succeeded;
}

/* Without a request, the function takes no arguments. */
static bool provide_keys(void *function, const hr_key_request *request, hr_credentials *keys)
{
    if (!Py_IsInitialized()) {
        snprintf(keys->failure, sizeof keys->failure, "Python has shut down");
        return false;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_succeeded =
        take_answer(request != NULL ? PyObject_CallFunction(function, "syy", request->service,
                                                            request->name, request->region)
                                    : PyObject_CallNoArgs(function),
                    keys);
    PyGILState_Release(state);
    return has_succeeded;
}

static bool fetch_credentials(void *keepsake, hr_credentials *keys)
{
    return provide_keys(((struct keepsake *)keepsake)->object, NULL, keys);
}

/* The function is kept for good, as open files may call it. */
static PyObject *set_key_provider(PyObject *module, PyObject *function)
{
    (void)module;
    hr_set_key_provider(provide_keys, Py_NewRef(function));
    return Py_NewRef(Py_None);
}

static bool apply_pairs(hr_remote *remote, PyObject *pairs,
                        int (*apply)(hr_remote *, const char *, const char *))
{
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); i++) {
        const char *name;
        const char *value;
        if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "sz", &name, &value)) {
            return false;
        }
        if (apply(remote, name, value) < 0) {
            raise_last_error("configure", NULL);
            return false;
        }
    }
    return true;
}

static bool apply_callback(hr_remote *remote, PyObject *callback)
{
    struct keepsake *keepsake = keep_object(callback);
    if (keepsake != NULL &&
        hr_remote_set_credentials(remote, fetch_credentials, retire_object, keepsake) < 0) {
        retire_object(keepsake);
        raise_last_error("configure", NULL);
    }
    return !PyErr_Occurred();
}

static bool apply_token_sources(hr_remote *remote, PyObject *sources)
{
    for (Py_ssize_t i = 0; i < PyList_Size(sources) && !PyErr_Occurred(); i++) {
        const char *service;
        PyObject *callback;
        struct keepsake *keepsake =
            PyArg_ParseTuple(PyList_GetItem(sources, i), "sO", &service, &callback)
                ? keep_object(callback)
                : NULL;
        if (keepsake != NULL && hr_remote_set_token_source(remote, service, fetch_credentials,
                                                           retire_object, keepsake) < 0) {
            retire_object(keepsake);
            raise_last_error("configure", NULL);
        }
    }
    return !PyErr_Occurred();
}

static PyObject *extend_remote(PyObject *module, PyObject *arguments)
{
    (void)module;
    const hr_remote *parent;
    PyObject *options;
    PyObject *headers;
    PyObject *callback;
    PyObject *token_sources;
    hr_remote *remote;
    if (!PyArg_ParseTuple(arguments, "O&O!O!OO!", convert_remote, &parent, &PyList_Type, &options,
                          &PyList_Type, &headers, &callback, &PyList_Type, &token_sources)) {
        return NULL;
    }
    if (hr_remote_new(parent, &remote) < 0) {
        return raise_last_error("configure", NULL);
    }
    bool is_made = (callback == Py_None || apply_callback(remote, callback)) &&
                   apply_token_sources(remote, token_sources) &&
                   apply_pairs(remote, options, hr_remote_set) &&
                   apply_pairs(remote, headers, hr_remote_set_header);
    PyObject *capsule = is_made ? PyCapsule_New(remote, REMOTE_CAPSULE, free_remote) : NULL;
    if (capsule == NULL) {
        hr_remote_free(remote);
    }
    return capsule;
}

PyObject *redact_path(PyObject *path)
{
    PyObject *encoded;
    if (PyLong_Check(path)) {
        return Py_NewRef(path);
    }
    if (!PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    const char *given = PyBytes_AsString(encoded);
    char *text = PyMem_Malloc(strlen(given) + 1);
    if (text == NULL) {
        Py_DECREF(encoded);
        return PyErr_NoMemory();
    }
    hr_redact(given, text, strlen(given) + 1);
    PyObject *result;
    if (strcmp(given, text) == 0) {
        result = Py_NewRef(path);
    } else {
        result = PyBytes_Check(path) ? PyBytes_FromString(text) : PyUnicode_DecodeFSDefault(text);
    }
    PyMem_Free(text);
    Py_DECREF(encoded);
    return result;
}

static PyObject *redact(PyObject *module, PyObject *path)
{
    (void)module;
    return redact_path(path);
}

static PyObject *is_url(PyObject *module, PyObject *path)
{
    (void)module;
    PyObject *encoded;
    if (!PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    bool answer = hr_is_url(PyBytes_AsString(encoded));
    Py_DECREF(encoded);
    return PyBool_FromLong(answer);
}

PyMethodDef remote_methods[] = {
    {"extend_remote", extend_remote, METH_VARARGS, NULL},
    {"set_key_provider", set_key_provider, METH_O, NULL},
    {"redact", redact, METH_O, NULL},
    {"is_url", is_url, METH_O, NULL},
    {0},
};
