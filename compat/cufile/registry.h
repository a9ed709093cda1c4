/* What a program has registered, by key. Everything here needs the driver's lock. */
#ifndef HEADRACE_CUFILE_REGISTRY_H
#define HEADRACE_CUFILE_REGISTRY_H

#include "files.h"

enum registry {
    FILES,   /* by descriptor */
    BUFFERS, /* by address */
    STREAMS,
    REGISTRY_COUNT
};

struct record {
    uintptr_t key;
    uint64_t detail; /* a file's handle or a stream's flags */
    struct open_file opened;
    hr_registration *registration;
};

/* NULL if there is none. */
struct record *registry_find(enum registry registry, uintptr_t key);

/* Copies a record whose key is new. False without memory. */
bool registry_add(enum registry registry, struct record record);

/* Hands it over, with what it holds. NULL if there is none. */
struct record *registry_remove(enum registry registry, uintptr_t key);

/* Hands over all that are registered. */
struct registries {
    void *trees[REGISTRY_COUNT];
} registries_take(void);

/* These two may wait for the disk or the GPU, so they come after the lock. The first takes NULL. */
void record_free(void *record);
void registries_free(struct registries taken);

#endif
