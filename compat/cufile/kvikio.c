/*
 * Functions of KvikIO's C++ library that this one takes over by being preloaded, so that programs
 * such as cuDF reach Headrace.
 */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>

#include "front.h"

/* Whether KvikIO would have done without cuFile, and so must keep the habits of its own I/O. */
static atomic_bool is_kvikio_diverted;

/*
 * kvikio::run_udev_readable. In its automatic mode KvikIO shuns cuFile without this folder, which
 * only NVIDIA's needs. It still falls back for each file that it cannot open or register.
 */
bool suits_cufile(void) EXPORTED_AS(_ZN6kvikio17run_udev_readableEv);
bool suits_cufile(void)
{
    struct stat status;
    if (stat("/run/udev", &status) == 0 && S_ISDIR(status.st_mode)) {
        return true;
    }
    /* It may be set to keep KvikIO from opening an upload twice, which cuFile would bring back. */
    if (getenv("KVIKIO_AUTO_DIRECT_IO_WRITE") != NULL) {
        return false;
    }
    fail_short_reads_for(__builtin_return_address(0));
    is_kvikio_diverted = true;
    return true;
}

/* Elsewhere the place for a C++ object that is returned is not an argument that C can pass on. */
#ifdef __x86_64__

#define PREAD _ZN6kvikio10FileHandle5preadEPvmmmmbPN2BS11thread_poolE
#define PWRITE _ZN6kvikio10FileHandle6pwriteEPKvmmmmbPN2BS11thread_poolE
#define QUOTED(name) #name
#define NAME(symbol) QUOTED(symbol)

/* Ours does not hide this one, so it shows where the real pread and pwrite are. */
#define HANDLE_DESTRUCTOR "_ZN6kvikio10FileHandleD1Ev"

#define STOCK_TASK_SIZE ((size_t)4 << 20)
#define LARGE_TASK_SIZE ((size_t)1 << 30)

/* kvikio::FileHandle::pread and pwrite. They may throw, so their callers here hold nothing. */
typedef void *transfer_function(void *future, void *handle, void *buffer, size_t size,
                                size_t offset, size_t task_size, size_t threshold, bool syncs,
                                void *pool);

/* The KvikIO of one call site. A process may have several copies of it. */
struct kvikio {
    const struct kvikio *next;
    const void *call_site;
    transfer_function *pread;
    transfer_function *pwrite;
    bool (*is_host_memory)(const void *buffer);
    const void *(*mode_of)(const void *handle);
    bool (*shuns_cufile)(const void *mode);
    bool has_users_task_size;
};

/* It is never closed, so that what is known of its addresses stays true. NULL if there is none. */
static void *hold_module(const void *code)
{
    Dl_info found;
    return code != NULL && dladdr(code, &found) != 0
               ? plain_dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
               : NULL;
}

/* As the loader would. A caller that came by a jump has left no trace, so the name comes last. */
static void *find_kvikio(const void *call_site)
{
    void *caller = hold_module(call_site);
    void *destructor = dlsym(RTLD_DEFAULT, HANDLE_DESTRUCTOR);
    if (destructor == NULL && caller != NULL) {
        destructor = dlsym(caller, HANDLE_DESTRUCTOR);
    }
    void *library = hold_module(destructor);
    return library != NULL ? library : plain_dlopen("libkvikio.so", RTLD_LAZY | RTLD_NOLOAD);
}

static struct kvikio look_up(const void *call_site)
{
    void *library = find_kvikio(call_site);
    if (library == NULL) {
        /* The loader too would have ended the program, for an undefined symbol. */
        fputs("headrace: the program calls KvikIO's C++ library, which is not loaded\n", stderr);
        abort();
    }
    struct kvikio found = {.call_site = call_site,
                           .has_users_task_size = getenv("KVIKIO_TASK_SIZE") != NULL};
    *(void **)&found.pread = dlsym(library, NAME(PREAD));
    *(void **)&found.pwrite = dlsym(library, NAME(PWRITE));
    *(void **)&found.is_host_memory = dlsym(library, "_ZN6kvikio14is_host_memoryEPKv");
    *(void **)&found.mode_of = dlsym(library, "_ZNK6kvikio10FileHandle23get_compat_mode_managerEv");
    *(void **)&found.shuns_cufile =
        dlsym(library, "_ZNK6kvikio17CompatModeManager24is_compat_mode_preferredEv");
    return found;
}

static struct kvikio kvikio_of(const void *call_site)
{
    /* It only grows at the front, so it needs no lock. */
    static const struct kvikio *_Atomic known;
    for (const struct kvikio *entry = known; entry != NULL; entry = entry->next) {
        if (entry->call_site == call_site) {
            return *entry;
        }
    }
    struct kvikio found = look_up(call_site);
    struct kvikio *kept = malloc(sizeof *kept);
    if (kept != NULL) {
        *kept = found;
        while (!atomic_compare_exchange_weak(&known, &kept->next, kept)) {
        }
    }
    return found;
}

/*
 * Headrace overlaps reading and copying within a call, so it wants a transfer whole, and KvikIO's
 * threads and their order can stay as they are. KVIKIO_TASK_SIZE would also take the threads from
 * host and remote reads, and make mapped reads fail.
 */
static void adapt(const struct kvikio *kvikio, const void *handle, const void *buffer,
                  size_t *task_size, bool *syncs)
{
    if (kvikio->is_host_memory == NULL || kvikio->mode_of == NULL || kvikio->shuns_cufile == NULL ||
        kvikio->shuns_cufile(kvikio->mode_of(handle)) || kvikio->is_host_memory(buffer)) {
        return;
    }
    if (*task_size == STOCK_TASK_SIZE && !kvikio->has_users_task_size) {
        *task_size = LARGE_TASK_SIZE;
    }
    /* The task waits for the default stream, as KvikIO's own I/O does, so the caller need not. */
    *syncs = *syncs && !is_kvikio_diverted;
}

transfer_function start_read __asm__(NAME(PREAD)) EXPORT;
void *start_read(void *future, void *handle, void *buffer, size_t size, size_t offset,
                 size_t task_size, size_t threshold, bool syncs, void *pool)
{
    struct kvikio kvikio = kvikio_of(__builtin_return_address(0));
    adapt(&kvikio, handle, buffer, &task_size, &syncs);
    return kvikio.pread(future, handle, buffer, size, offset, task_size, threshold, syncs, pool);
}

transfer_function start_write __asm__(NAME(PWRITE)) EXPORT;
void *start_write(void *future, void *handle, void *buffer, size_t size, size_t offset,
                  size_t task_size, size_t threshold, bool syncs, void *pool)
{
    struct kvikio kvikio = kvikio_of(__builtin_return_address(0));
    adapt(&kvikio, handle, buffer, &task_size, &syncs);
    return kvikio.pwrite(future, handle, buffer, size, offset, task_size, threshold, syncs, pool);
}

#endif
