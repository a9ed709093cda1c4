/* Descriptors that are signalled whenever a request completes, for event loops to wait on. */
#include "native.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>

struct waker {
    struct waker *next;
    int fd;
};

/* The lock keeps a descriptor from being signalled once its owner may have closed it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct waker *_Atomic wakers;

static void reset_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    wakers = NULL;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_after_fork);
}

void signal_wakers(void)
{
    if (wakers == NULL) {
        return;
    }
    pthread_mutex_lock(&lock);
    for (const struct waker *waker = wakers; waker != NULL; waker = waker->next) {
        eventfd_write(waker->fd, 1);
    }
    pthread_mutex_unlock(&lock);
}

static PyObject *add_waker(PyObject *module, PyObject *argument)
{
    (void)module;
    int fd;
    if (!PyArg_Parse(argument, "i", &fd)) {
        return NULL;
    }
    struct waker *waker = malloc(sizeof *waker);
    if (waker == NULL) {
        return PyErr_NoMemory();
    }
    pthread_mutex_lock(&lock);
    *waker = (struct waker){wakers, fd};
    wakers = waker;
    pthread_mutex_unlock(&lock);
    return Py_NewRef(Py_None);
}

static PyObject *remove_waker(PyObject *module, PyObject *argument)
{
    (void)module;
    int fd;
    if (!PyArg_Parse(argument, "i", &fd)) {
        return NULL;
    }
    pthread_mutex_lock(&lock);
    struct waker head = {.next = wakers};
    struct waker *before = &head;
    while (before->next != NULL && before->next->fd != fd) {
        before = before->next;
    }
    struct waker *found = before->next;
    before->next = found != NULL ? found->next : NULL;
    wakers = head.next;
    pthread_mutex_unlock(&lock);
    free(found);
    return Py_NewRef(Py_None);
}

PyMethodDef waker_methods[] = {
    {"add_waker", add_waker, METH_O, NULL},
    {"remove_waker", remove_waker, METH_O, NULL},
    {0},
};
