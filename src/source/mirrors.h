/* Where the bytes of a file that is remote, or has replicas, can be had. */
#ifndef HR_SOURCE_MIRRORS_H
#define HR_SOURCE_MIRRORS_H

#include "call/call.h"
#include "source/file.h"

/* In the order in which a small read prefers them. */
enum hr_mirror_kind {
    HR_MIRROR_MEMORY,
    HR_MIRROR_CACHE, /* a file that has only some blocks */
    HR_MIRROR_FILE,
    HR_MIRROR_REMOTE,
    HR_MIRROR_ABSENT /* a replica that could not be opened */
};

struct hr_mirror {
    enum hr_mirror_kind kind;
    hr_file *file;            /* a cache's or a replica's */
    struct hr_object *object; /* that file's, if there is one */
    const char *memory;
    void (*release)(void *user_data);
    void *user_data;

    /* What each read leaves for the next. */
    _Atomic uint64_t rate; /* in bytes a second */
    _Atomic uint64_t measured_at;
    _Atomic uint64_t dropped_until;
    atomic_uint tolerated; /* how many requests at once the server has allowed; 0 for any number */
};

struct hr_mirrors {
    _Atomic uint64_t size; /* only a write changes it */
    bool are_replicas;     /* or else an object, and perhaps its cache */
    atomic_size_t reads;   /* each starts with another replica, so that small ones share the load */
    struct hr_cache *cache;
    char trouble[HR_REASON_MAX]; /* why a replica or the cache is absent, as a clause, or "" */
    size_t count;
    struct hr_mirror items[];
};

/* NULL if there is no memory. */
struct hr_mirrors *hr_mirrors_new(size_t capacity);

/* Ignores NULL. */
void hr_mirrors_free(struct hr_mirrors *mirrors);

/* Makes a stand-in the handle of the object, which it takes. Close it after a failure too. */
int hr_mirrors_adopt(hr_file *file, struct hr_object *object, bool is_read);

#endif
