/*
 * Submitted requests. Each keeps its memory alive until it completes. One that the caller drops
 * before then becomes an orphan, and is released soon after it completes.
 */
#include "native.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <unistd.h>

#define REQUEST_CAPSULE "headrace.request"

struct pending_request {
    LIST_ENTRY(pending_request) link;
    hr_request *request;
    PyObject *memory; /* NULL once the request has been seen to complete */
    PyObject *path;
    bool is_write;
    bool outcome_seen;
};

/* Guarded by the GIL. */
LIST_HEAD(request_list, pending_request);
static struct request_list owned;
static struct request_list orphans;

static atomic_size_t orphan_count;
static atomic_bool sweep_is_due;

/* Keeps workers from calling into an interpreter that is shutting down. */
static pthread_mutex_t shutdown_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_shutting_down;

static void reset_after_fork(void)
{
    pthread_mutex_init(&shutdown_lock, NULL);
    atomic_store(&sweep_is_due, false);
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_after_fork);
}

static const char *operation_of(const struct pending_request *pending)
{
    return pending->is_write ? "write" : "read";
}

/* A write's failure must not pass in silence because nobody asked for its result. */
static void report_unseen_failure(struct pending_request *pending)
{
    int rc = pending->is_write && !pending->outcome_seen
                 ? hr_request_wait(pending->request, 0, NULL)
                 : 0;
    pending->outcome_seen = true;
    if (rc >= 0 || rc == -ECANCELED || rc == -ECHILD) {
        return;
    }
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    /* The code that these run may free `pending`. */
    PyObject *path = Py_NewRef(pending->path);
    raise_last_error("write", path);
    PyErr_WriteUnraisable(path);
    Py_DECREF(path);
    PyErr_Restore(type, value, traceback);
}

/* It is complete, and on no list. */
static void destroy(struct pending_request *pending)
{
    report_unseen_failure(pending);
    hr_request_free(pending->request);
    Py_XDECREF(pending->memory);
    Py_DECREF(pending->path);
    PyMem_Free(pending);
}

static int sweep_orphans(void *unused)
{
    (void)unused;
    atomic_store(&sweep_is_due, false);
    /* Set aside first, because releasing memory can run any code, this included. */
    struct request_list finished = {NULL};
    struct pending_request *next;
    for (struct pending_request *pending = LIST_FIRST(&orphans); pending != NULL; pending = next) {
        next = LIST_NEXT(pending, link);
        if (hr_request_done(pending->request)) {
            LIST_REMOVE(pending, link);
            LIST_INSERT_HEAD(&finished, pending, link);
            orphan_count--;
        }
    }
    for (struct pending_request *pending = LIST_FIRST(&finished); pending != NULL; pending = next) {
        next = LIST_NEXT(pending, link);
        destroy(pending);
    }
    return 0;
}

void note_completion(void *unused, int status)
{
    (void)unused;
    (void)status;
    signal_wakers();
    if (orphan_count == 0 || atomic_exchange(&sweep_is_due, true)) {
        return;
    }
    /* Only the main thread runs these. If it is away, the next submit sweeps. */
    pthread_mutex_lock(&shutdown_lock);
    if (!is_shutting_down) {
        Py_AddPendingCall(sweep_orphans, NULL);
    }
    pthread_mutex_unlock(&shutdown_lock);
}

static void let_go(struct pending_request *pending)
{
    LIST_REMOVE(pending, link);
    /* Counted before the look, so that a completion just after it schedules a sweep. */
    orphan_count++;
    if (hr_request_done(pending->request)) {
        orphan_count--;
        destroy(pending);
    } else {
        LIST_INSERT_HEAD(&orphans, pending, link);
    }
}

static void free_request(PyObject *capsule)
{
    let_go(PyCapsule_GetPointer(capsule, REQUEST_CAPSULE));
}

struct pending_request *pending_request_new(void)
{
    if (atomic_load(&sweep_is_due)) {
        sweep_orphans(NULL);
    }
    struct pending_request *pending = PyMem_Malloc(sizeof *pending);
    if (pending == NULL) {
        PyErr_NoMemory();
    }
    return pending;
}

PyObject *pending_request_adopt(struct pending_request *pending, hr_request *request,
                                PyObject *memory, PyObject *path, bool is_write)
{
    *pending = (struct pending_request){.request = request,
                                        .memory = Py_NewRef(memory),
                                        .path = Py_NewRef(path),
                                        .is_write = is_write};
    LIST_INSERT_HEAD(&owned, pending, link);
    PyObject *capsule = PyCapsule_New(pending, REQUEST_CAPSULE, free_request);
    if (capsule == NULL) {
        let_go(pending);
    }
    return capsule;
}

static PyObject *request_result(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *capsule;
    double timeout;
    struct pending_request *pending = PyArg_ParseTuple(arguments, "Od", &capsule, &timeout)
                                          ? PyCapsule_GetPointer(capsule, REQUEST_CAPSULE)
                                          : NULL;
    if (pending == NULL) {
        return NULL;
    }
    hr_report report = HR_REPORT_INIT;
    int rc = hr_request_wait(pending->request, 0, &report);
    while (rc == HR_PENDING && timeout > 0) {
        double slice = timeout < WAIT_SLICE ? timeout : WAIT_SLICE;
        timeout -= slice;
        PyThreadState *thread = PyEval_SaveThread();
        rc = hr_request_wait(pending->request, slice, &report);
        PyEval_RestoreThread(thread);
        if (rc == HR_PENDING && PyErr_CheckSignals() < 0) {
            return NULL;
        }
    }
    if (rc == HR_PENDING) {
        return PyErr_Format(PyExc_TimeoutError, "the %s of %R is still running",
                            operation_of(pending), pending->path);
    }
    PyObject *result =
        rc < 0 ? raise_last_error(operation_of(pending), pending->path) : report_to_tuple(&report);
    pending->outcome_seen = true;
    Py_CLEAR(pending->memory);
    return after_logging(result);
}

static PyObject *request_done(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct pending_request *pending = PyCapsule_GetPointer(capsule, REQUEST_CAPSULE);
    if (pending == NULL) {
        return NULL;
    }
    bool done = hr_request_done(pending->request);
    if (done) {
        Py_CLEAR(pending->memory);
    }
    return PyBool_FromLong(done);
}

static PyObject *request_progress(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct pending_request *pending = PyCapsule_GetPointer(capsule, REQUEST_CAPSULE);
    return pending != NULL ? PyLong_FromUnsignedLongLong(hr_request_progress(pending->request))
                           : NULL;
}

static PyObject *request_cancel(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct pending_request *pending = PyCapsule_GetPointer(capsule, REQUEST_CAPSULE);
    if (pending == NULL) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    bool cancelled = hr_request_cancel(pending->request);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(cancelled);
}

static bool has_running_write(const struct request_list *list)
{
    const struct pending_request *pending = LIST_FIRST(list);
    while (pending != NULL && (!pending->is_write || hr_request_done(pending->request))) {
        pending = LIST_NEXT(pending, link);
    }
    return pending != NULL;
}

static PyObject *finish_writes(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    while (has_running_write(&owned) || has_running_write(&orphans)) {
        PyThreadState *thread = PyEval_SaveThread();
        usleep(1000);
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() < 0) {
            return NULL;
        }
    }
    sweep_orphans(NULL);
    return Py_NewRef(Py_None);
}

static void cancel_reads(const struct request_list *list)
{
    for (const struct pending_request *pending = LIST_FIRST(list); pending != NULL;
         pending = LIST_NEXT(pending, link)) {
        if (!pending->is_write) {
            hr_request_cancel(pending->request);
        }
    }
}

/* Later on, too little of Python is left to make an exception. */
static void report_owned_failures(void)
{
    struct pending_request *pending = LIST_FIRST(&owned);
    while (pending != NULL) {
        bool has_failed = pending->is_write && !pending->outcome_seen &&
                          hr_request_wait(pending->request, 0, NULL) < 0;
        if (has_failed) {
            report_unseen_failure(pending);
        }
        /* Reporting runs code that can change the list. */
        pending = has_failed ? LIST_FIRST(&owned) : LIST_NEXT(pending, link);
    }
}

bool has_shut_down(void)
{
    return is_shutting_down;
}

static PyObject *shut_down(PyObject *module, PyObject *unused)
{
    pthread_mutex_lock(&shutdown_lock);
    is_shutting_down = true;
    pthread_mutex_unlock(&shutdown_lock);
    cancel_reads(&owned);
    cancel_reads(&orphans);
    await_streams();
    PyObject *result = finish_writes(module, unused);
    report_owned_failures();
    return after_logging(result);
}

PyMethodDef request_methods[] = {
    {"request_result", request_result, METH_VARARGS, NULL},
    {"request_done", request_done, METH_O, NULL},
    {"request_progress", request_progress, METH_O, NULL},
    {"request_cancel", request_cancel, METH_O, NULL},
    {"shut_down", shut_down, METH_NOARGS, NULL},
    {"finish_writes", finish_writes, METH_NOARGS, NULL},
    {0},
};
