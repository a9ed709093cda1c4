/* Initialisation, errors and the failures that tests order. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "double.h"
#include "kernels.h"

pthread_mutex_t double_lock = PTHREAD_MUTEX_INITIALIZER;
struct double_counters double_totals;

static _Atomic pid_t initialised_in;

static struct {
    char name[64];
    int skip;
    int count;
    int done;
    CUresult result;
} order;

void misuse(const char *what)
{
    fprintf(stderr, "CUDA double: %s\n", what);
    abort();
}

void double_fail(const char *name, int skip, int count, int result)
{
    pthread_mutex_lock(&double_lock);
    snprintf(order.name, sizeof order.name, "%s", name != NULL ? name : "");
    order.skip = skip;
    order.count = count;
    order.done = 0;
    order.result = (CUresult)result;
    if (name == NULL) {
        cure_contexts();
    }
    pthread_mutex_unlock(&double_lock);
}

int double_failures(void)
{
    pthread_mutex_lock(&double_lock);
    int done = order.done;
    pthread_mutex_unlock(&double_lock);
    return done;
}

void double_count(struct double_counters *counters)
{
    pthread_mutex_lock(&double_lock);
    *counters = double_totals;
    pthread_mutex_unlock(&double_lock);
}

void *double_bytes_at(const void *address)
{
    pthread_mutex_lock(&double_lock);
    void *bytes = address != NULL ? reach((uintptr_t)address, 1) : NULL;
    pthread_mutex_unlock(&double_lock);
    return bytes;
}

CUresult injected_failure(const char *name)
{
    /* cuda.h gives some functions a suffix such as _v2. */
    size_t length = strcspn(name, "_");
    if (strlen(order.name) != length || strncmp(order.name, name, length) != 0 ||
        order.done == order.count) {
        return CUDA_SUCCESS;
    }
    if (order.skip > 0) {
        order.skip--;
        return CUDA_SUCCESS;
    }
    order.done++;
    return order.result;
}

static bool is_forked(void)
{
    return initialised_in != 0 && initialised_in != getpid();
}

static int holders;
static pthread_cond_t driver_freed = PTHREAD_COND_INITIALIZER;

void wait_holding_driver(CUcontext context)
{
    holders++;
    wait_for_context(context);
    holders--;
    pthread_cond_broadcast(&driver_freed);
}

CUresult begin_call(const char *name, int needs)
{
    if (is_forked()) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    pthread_mutex_lock(&double_lock);
    while (holders > 0) {
        pthread_cond_wait(&driver_freed, &double_lock);
    }
    if ((needs & NEEDS_INIT) != 0 && initialised_in == 0) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    if ((needs & NEEDS_CONTEXT) == NEEDS_CONTEXT) {
        CUcontext context = current_context();
        if (context == NULL || context->id == 0) {
            return context == NULL ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_CONTEXT_IS_DESTROYED;
        }
    }
    if (needs == UNSAFE_IN_CAPTURE && disturb_captures()) {
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    return injected_failure(name);
}

void end_call(const CUresult *unused)
{
    (void)unused;
    if (!is_forked()) {
        pthread_mutex_unlock(&double_lock);
    }
}

CUresult cuInit(unsigned int flags)
{
    (void)flags;
    DRIVER_CALL(NEEDS_NOTHING)
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible != NULL && *visible == '\0') {
        return CUDA_ERROR_NO_DEVICE;
    }
    initialised_in = getpid();
    return CUDA_SUCCESS;
}

static int number_from_environment(const char *name, int otherwise)
{
    const char *text = getenv(name);
    return text != NULL ? (int)strtol(text, NULL, 10) : otherwise;
}

int compute_capability(void)
{
    return number_from_environment("DOUBLE_CAPABILITY", 90);
}

int cuda_version(void)
{
    return number_from_environment("DOUBLE_CUDA_VERSION", CUDA_VERSION);
}

CUresult cuDriverGetVersion(int *version)
{
    DRIVER_CALL(NEEDS_NOTHING)
    *version = cuda_version();
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define NAME(code)                                                                                 \
    case code:                                                                                     \
        *name = #code;                                                                             \
        return CUDA_SUCCESS;
    switch (error) {
        NAME(CUDA_SUCCESS)
        NAME(CUDA_ERROR_INVALID_VALUE)
        NAME(CUDA_ERROR_OUT_OF_MEMORY)
        NAME(CUDA_ERROR_NOT_INITIALIZED)
        NAME(CUDA_ERROR_NO_DEVICE)
        NAME(CUDA_ERROR_INVALID_CONTEXT)
        NAME(CUDA_ERROR_INVALID_HANDLE)
        NAME(CUDA_ERROR_ILLEGAL_ADDRESS)
        NAME(CUDA_ERROR_UNKNOWN)
    default:
        *name = NULL;
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    (void)error;
    *text = "reported by the test double";
    return CUDA_SUCCESS;
}
