/*
 * Feeds Python's logging. Messages wait in a queue for the end of the next call on any thread: a
 * worker that took the GIL could deadlock, or be killed during the interpreter's shutdown.
 */
#include "native.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define MAX_QUEUED 4096

struct message {
    struct message *next;
    int level;
    char text[];
};

static struct {
    pthread_mutex_t lock;
    struct message *first;
    struct message **end;
    atomic_size_t length;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .end = &queue.first};

/* The parent logs what it had queued. */
static void reset_after_fork(void)
{
    pthread_mutex_init(&queue.lock, NULL);
    queue.first = NULL;
    queue.end = &queue.first;
    queue.length = 0;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_after_fork);
}

static void enqueue(void *unused, hr_log_level level, const char *text)
{
    (void)unused;
    size_t size = strlen(text) + 1;
    struct message *message = queue.length < MAX_QUEUED ? malloc(sizeof *message + size) : NULL;
    if (message == NULL) {
        return;
    }
    message->next = NULL;
    message->level = (int)level;
    memcpy(message->text, text, size);
    pthread_mutex_lock(&queue.lock);
    *queue.end = message;
    queue.end = &message->next;
    queue.length++;
    pthread_mutex_unlock(&queue.lock);
}

static struct message *take_all(void)
{
    pthread_mutex_lock(&queue.lock);
    struct message *first = queue.first;
    queue.first = NULL;
    queue.end = &queue.first;
    queue.length = 0;
    pthread_mutex_unlock(&queue.lock);
    return first;
}

static bool emit(PyObject *module, const struct message *message)
{
    PyObject *done = PyObject_CallMethod(module, "emit", "iy", message->level, message->text);
    Py_XDECREF(done);
    return done != NULL;
}

PyObject *after_logging(PyObject *result)
{
    free_retired_objects();
    if (queue.length == 0) {
        return result;
    }
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *module = PyImport_ImportModule("headrace._log");
    bool is_well = module != NULL;
    for (struct message *next = take_all(), *message; (message = next) != NULL; free(message)) {
        next = message->next;
        is_well = is_well && emit(module, message);
    }
    Py_XDECREF(module);
    /* A handler's fault must not cost the caller its result, but Ctrl-C has to get through. */
    if (!is_well && type == NULL && !PyErr_ExceptionMatches(PyExc_Exception)) {
        Py_XDECREF(result);
        return NULL;
    }
    if (!is_well) {
        PyErr_WriteUnraisable(NULL);
    }
    PyErr_Restore(type, value, traceback);
    return result;
}

static PyObject *set_log_level(PyObject *module, PyObject *argument)
{
    (void)module;
    long level = PyLong_AsLong(argument);
    if (level == -1 && PyErr_Occurred()) {
        return NULL;
    }
    hr_set_log_callback(level <= HR_LOG_DEBUG ? HR_LOG_DEBUG : HR_LOG_INFO, enqueue, NULL);
    return Py_NewRef(Py_None);
}

PyMethodDef log_methods[] = {
    {"set_log_level", set_log_level, METH_O, NULL},
    {0},
};
