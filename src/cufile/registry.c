#include "cufile/registry.h"

#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/list.h"
#include "base/log.h"
#include "base/thread.h"
#include "cufile/log_file.h"
#include "cufile/session.h"
#include "gpu/memory.h"

enum state {
    WANTED,
    REGISTERED,
    VOID /* refused by cuFile, or its memory was freed; it is off the list */
};

struct hr_registration {
    struct hr_list link;
    struct hr_context *context;
    char *address;
    size_t size;
    uint64_t identity;
    unsigned fork_generation;
    unsigned owners;
    unsigned loans;
    enum state state;
};

static struct {
    pthread_mutex_t lock;
    struct hr_list entries;
    struct hr_list loans;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER,
              .entries = HR_LIST_INIT(registry.entries),
              .loans = HR_LIST_INIT(registry.loans)};

static void reset_registry(void)
{
    pthread_mutex_init(&registry.lock, NULL);
    hr_list_init(&registry.entries);
    hr_list_init(&registry.loans);
}
HR_RESET_AFTER_FORK(reset_registry)

/* The static functions need the lock. */

/* Defers while a running call uses the address as unregistered, perhaps for more bytes. */
static int tell_cufile(hr_registration *entry)
{
    HR_LIST_FOR_EACH (link, &registry.loans) {
        if (HR_CONTAINER_OF(link, struct hr_registry_loan, link)->base == entry->address) {
            return 0;
        }
    }
    struct hr_cufile_scope scope;
    int rc = hr_cufile_enter(entry->context, &scope);
    if (rc < 0) {
        return rc;
    }
    char complaint[160];
    hr_cufile_log_begin();
    CUfileOpError result = hr_cufile.cuFileBufRegister(entry->address, entry->size, 0).err;
    hr_cufile_log_end(complaint, sizeof complaint);
    hr_cufile_leave(&scope);
    if (result != CU_FILE_SUCCESS) {
        return hr_cufile_fail("refused to register the buffer", (int)result, complaint);
    }
    entry->state = REGISTERED;
    return 0;
}

static void make_void(hr_registration *entry)
{
    struct hr_cufile_scope scope;
    if (entry->state == REGISTERED &&
        (hr_cufile_enter(entry->context, &scope) == 0 || hr_cufile_try_enter(&scope))) {
        hr_cufile.cuFileBufDeregister(entry->address);
        hr_cufile_leave(&scope);
    }
    entry->state = VOID;
    hr_list_remove(&entry->link);
}

static void free_if_unused(hr_registration *entry)
{
    if (entry->owners == 0 && entry->loans == 0) {
        make_void(entry);
        free(entry);
    }
}

/* Finds the entry that holds `address` and starts nearest to it, and voids stale ones there. */
static int find(const char *address, hr_registration **found)
{
    *found = NULL;
    HR_LIST_FOR_EACH (link, &registry.entries) {
        hr_registration *entry = HR_CONTAINER_OF(link, hr_registration, link);
        if ((uintptr_t)address - (uintptr_t)entry->address >= entry->size) {
            continue;
        }
        if (hr_memory_identity(entry->address, entry->size) == entry->identity) {
            *found = *found == NULL || entry->address > (*found)->address ? entry : *found;
        } else if (entry->loans > 0) {
            return hr_fail_argument(
                "registered memory at this address was freed during a transfer");
        } else {
            hr_log(HR_LOG_INFO, "the registered buffer at %p was freed", (void *)entry->address);
            make_void(entry);
        }
    }
    return 0;
}

static int find_or_create(struct hr_context *context, char *address, size_t size,
                          hr_registration **entry)
{
    int rc = find(address, entry);
    if (rc < 0) {
        return rc;
    }
    if (*entry != NULL && (*entry)->address == address) {
        return (*entry)->size == size
                   ? 0
                   : hr_fail_argument("%zu bytes are already registered at this address",
                                      (*entry)->size);
    }
    uint64_t identity = hr_memory_identity(address, size);
    if (identity == 0) {
        return hr_fail(HR_ERROR_GPU, EIO, "CUDA does not say which allocation the buffer is in");
    }
    *entry = malloc(sizeof **entry);
    if (*entry == NULL) {
        return hr_fail_no_memory();
    }
    **entry = (hr_registration){.context = context,
                                .address = address,
                                .size = size,
                                .identity = identity,
                                .fork_generation = hr_fork_generation()};
    hr_list_append(&registry.entries, &(*entry)->link);
    return 0;
}

int hr_registry_add(struct hr_context *context, char *address, size_t size, bool now,
                    hr_registration **registration)
{
    hr_registration *entry;
    pthread_mutex_lock(&registry.lock);
    int rc = find_or_create(context, address, size, &entry);
    if (rc == 0) {
        rc = now && entry->state == WANTED ? tell_cufile(entry) : 0;
        if (rc == 0) {
            entry->owners++;
            *registration = entry;
        }
        free_if_unused(entry);
    }
    pthread_mutex_unlock(&registry.lock);
    return rc;
}

void hr_registry_remove(hr_registration *registration)
{
    if (registration->fork_generation == hr_fork_generation()) {
        pthread_mutex_lock(&registry.lock);
        registration->owners--;
        free_if_unused(registration);
        pthread_mutex_unlock(&registry.lock);
    }
}

int hr_registry_borrow(char *address, size_t size, struct hr_registry_loan *loan)
{
    *loan = (struct hr_registry_loan){.base = address, .size = size};
    hr_registration *entry;
    pthread_mutex_lock(&registry.lock);
    int rc = find(address, &entry);
    if (rc == 0 && entry != NULL && entry->state == WANTED && tell_cufile(entry) < 0) {
        hr_log(HR_LOG_WARNING, "%s", hr_last_error()->cause);
        make_void(entry);
    } else if (rc == 0 && entry != NULL && entry->state == REGISTERED) {
        entry->loans++;
        loan->registration = entry;
        loan->base = entry->address;
        loan->size = hr_min(size, entry->size - (size_t)(address - entry->address));
    }
    hr_list_append(&registry.loans, &loan->link);
    pthread_mutex_unlock(&registry.lock);
    return rc;
}

void hr_registry_return(struct hr_registry_loan *loan)
{
    pthread_mutex_lock(&registry.lock);
    hr_list_remove(&loan->link);
    if (loan->registration != NULL) {
        loan->registration->loans--;
        free_if_unused(loan->registration);
    }
    pthread_mutex_unlock(&registry.lock);
}

bool hr_registry_covers(const char *address, size_t size)
{
    const char *end = address + size;
    hr_registration *entry;
    pthread_mutex_lock(&registry.lock);
    while (address < end && find(address, &entry) == 0 && entry != NULL) {
        address = entry->address + entry->size;
    }
    pthread_mutex_unlock(&registry.lock);
    return address >= end;
}
