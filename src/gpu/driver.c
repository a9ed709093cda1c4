#include "gpu/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/error.h"
#include "base/shortage.h"
#include "base/symbol.h"

#define DRIVER_LIBRARY "libcuda.so.1"
#define FORK_ADVICE "CUDA cannot be used in a child forked after it was initialised; spawn instead"

enum state {
    NOT_LOADED,
    LOADED,
    TOO_OLD,
    FORKED
};

struct hr_driver hr_cuda;

static struct {
    pthread_mutex_t lock;
    _Atomic enum state state;
    atomic_bool initialised;
    unsigned long long loads_seen; /* the dynamic linker's count when we last looked */
} driver = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock_driver(void)
{
    pthread_mutex_lock(&driver.lock);
}

static void unlock_driver(void)
{
    pthread_mutex_unlock(&driver.lock);
}

static void unlock_driver_in_child(void)
{
    if (atomic_load(&driver.initialised)) {
        atomic_store(&driver.state, FORKED);
    }
    unlock_driver();
}

/* A fork during dl_iterate_phdr would leave the dynamic linker locked in the child. */
__attribute__((constructor)) static void register_fork_handlers(void)
{
    pthread_atfork(lock_driver, unlock_driver, unlock_driver_in_child);
}

/* The library is never closed: CUDA does not survive being unloaded. */
static void load(int flags)
{
    void *library = dlopen(DRIVER_LIBRARY, RTLD_LAZY | RTLD_LOCAL | flags);
    if (library == NULL) {
        return;
    }
    /* Looked up outside our lock, which a library's constructor may want under the linker's. */
    struct hr_driver functions;
    bool complete = true;
#define NAME_OF(name) #name
#define FIND(name) complete &= hr_find_function(library, NAME_OF(name), (void *)&functions.name);
    HR_DRIVER_FUNCTIONS(FIND)
    lock_driver();
    if (atomic_load(&driver.state) == NOT_LOADED) {
        hr_cuda = functions;
        atomic_store(&driver.state, complete ? LOADED : TOO_OLD);
    }
    unlock_driver();
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

bool hr_driver_is_present(void)
{
    if (atomic_load(&driver.state) == NOT_LOADED) {
        /* Even RTLD_NOLOAD searches the disk, so look again only when something was loaded. */
        unsigned long long loads = 0;
        lock_driver();
        dl_iterate_phdr(read_load_count, &loads);
        bool changed = loads != driver.loads_seen;
        unlock_driver();
        if (changed) {
            load(RTLD_NOLOAD);
            lock_driver();
            driver.loads_seen = loads;
            unlock_driver();
        }
    }
    return atomic_load(&driver.state) == LOADED;
}

void hr_driver_note_initialised(void)
{
    if (!atomic_load(&driver.initialised)) {
        atomic_store(&driver.initialised, true);
    }
}

int hr_driver_start(void)
{
    if (atomic_load(&driver.state) == NOT_LOADED) {
        load(0);
    }
    static const char *const obstacles[] = {
        [NOT_LOADED] = "there is no NVIDIA driver (libcuda.so.1)",
        [TOO_OLD] = "the NVIDIA driver is too old; 525 (CUDA 12.0) or later is needed",
        [FORKED] = FORK_ADVICE,
    };
    enum state state = atomic_load(&driver.state);
    if (state != LOADED) {
        int rc =
            state == NOT_LOADED ? hr_blame_shortage("the NVIDIA driver could not be loaded") : 0;
        return rc < 0 ? rc : hr_fail(HR_ERROR_GPU, ENODEV, "%s", obstacles[state]);
    }
    CUresult result = hr_cuda.cuInit(0);
    if (result == CUDA_ERROR_NOT_INITIALIZED) {
        return hr_fail(HR_ERROR_GPU, ENODEV, FORK_ADVICE);
    }
    if (result == CUDA_SUCCESS) {
        hr_driver_note_initialised();
    }
    return hr_cuda_check("cuInit", result);
}

static int errno_for(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return ENOMEM;
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
        return ENODEV;
    default:
        return EIO;
    }
}

const char *hr_cuda_error_name(CUresult result)
{
    const char *name = NULL;
    hr_cuda.cuGetErrorName(result, &name);
    return name != NULL ? name : "an unknown error";
}

int hr_cuda_check(const char *call, CUresult result)
{
    if (result == CUDA_SUCCESS) {
        return 0;
    }
    const char *text = NULL;
    hr_cuda.cuGetErrorString(result, &text);
    return hr_fail(HR_ERROR_GPU, errno_for(result), "%s failed with %s (%d): %s", call,
                   hr_cuda_error_name(result), (int)result, text != NULL ? text : "no description");
}
