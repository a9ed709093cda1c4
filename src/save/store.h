/* The folder that a save goes into, on a disk or in a bucket. Errors have their cause alone. */
#ifndef HR_SAVE_STORE_H
#define HR_SAVE_STORE_H

#include "base/latch.h"
#include "formats/tensors/index.h"
#include "formats/tensors/layout.h"
#include "save/target.h"
#include "storage/folder.h"

/* In a bucket, the name of the object that has the folder's own key without the final slash. */
#define HR_FOLDER_ITSELF ""

/* Times are nanoseconds since 1970 by the store's clock, and 0 where it does not tell. */
struct hr_entry_status {
    uint64_t modified;
    uint64_t created;
    uint64_t version; /* changes when the file is replaced */
    bool is_link;
};

enum hr_listing_kind {
    HR_LIST_NAMES,
    HR_LIST_TIMES,
    HR_LIST_UPLOADS /* that were started and never completed */
};

struct hr_listed {
    char *name;
    char *upload; /* its id, or NULL for a file */
    uint64_t modified;
};

/* Zero at first. */
struct hr_listing {
    struct hr_listed *items;
    size_t count;
    size_t capacity;
};

struct hr_store;

struct hr_store_calls {
    /* Adds the entries whose names start with `prefix`. */
    int (*list)(struct hr_store *store, const char *prefix, enum hr_listing_kind kind,
                struct hr_listing *listing);
    /* Gives -ENOENT for anything but a file, or a link to one. */
    int (*look)(struct hr_store *store, const char *name, struct hr_entry_status *status);
    int (*open)(struct hr_store *store, const char *name, hr_file **file);
    /*
     * Creates an empty file. With `stop`, it renews the time of an existing file instead, may run
     * on any thread, and gives up once that latch opens.
     */
    int (*touch)(struct hr_store *store, const char *name, const struct hr_latch *stop);
    /* A missing file is no failure. `upload` is an incomplete upload's id, or NULL. */
    int (*remove)(struct hr_store *store, const char *name, const char *upload);
    void (*close)(struct hr_store *store);
};

struct hr_save_job;

struct hr_writer_calls {
    /* Finds the faults that can be found before the long part. It may be NULL. */
    int (*begin)(struct hr_save_job *job);
    /* Stores a file under its own new name. */
    int (*add)(struct hr_save_job *job, const struct hr_output *output);
    /* Writes the target's file or index, calls hr_commit_check as late as it can, and commits. */
    int (*commit)(struct hr_save_job *job, const struct hr_output *output);
    /* Adds all the shards at once, and counts those that it has started on. It may be NULL. */
    int (*add_shards)(struct hr_save_job *job, size_t *started);
};

struct hr_store {
    const struct hr_store_calls *calls;
    const struct hr_writer_calls *writer;
    const struct hr_folder *folder; /* NULL for a bucket */
    uint64_t id;                    /* the same on every machine; for hr_token_new */
    uint64_t address;               /* tells it from any other folder that this process uses */
    int64_t clock_lead;             /* how far our clock is ahead of the store's */
    bool lacks_rename;
    bool refuses_listing;
    struct hr_call *call;    /* whose settings and cancellation count */
    struct hr_call *reading; /* for reads of what `open` gives */
};

/* Each sets `*store` after a failure too, unless there is no memory. `flags` are hr_contents'. */
int hr_store_open(const struct hr_target *target, uint64_t flags, struct hr_call *call,
                  struct hr_store **store);
int hr_disk_open(const char *path, uint64_t flags, struct hr_store **store);
int hr_bucket_open(const struct hr_target *target, struct hr_call *call, struct hr_store **store);

/* Whether the bucket has any object in that folder. */
int hr_bucket_exists(struct hr_store *store, bool *exists);

/* Only some saves list a folder of many files, so that the average cost stays bounded. */
bool hr_disk_is_due_for_listing(const struct hr_store *store);

/* Tries a rename, on the kinds of mount that may lack it. `name` is the target's. */
bool hr_disk_lacks_rename(const struct hr_store *store, const char *name);

/* Ignores NULL. */
void hr_store_close(struct hr_store *store);

/* Whether that failure of `list` means that it will never work, as for keys that may not list. */
static inline bool hr_listing_is_refused(int rc)
{
    return rc == -EACCES || rc == -ENOENT;
}

/* The time now, by the store's clock. */
uint64_t hr_store_now(const struct hr_store *store);

/* Leaves the index empty after a failure. */
int hr_store_read_index(struct hr_store *store, const char *name, struct hr_index *index);

/* Tells the user of something that the save had to give up, in the report and the log. */
void hr_store_warn(const struct hr_store *store, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Copies the strings. */
int hr_listing_add(struct hr_listing *listing, const char *name, const char *upload,
                   uint64_t modified);
void hr_listing_free(struct hr_listing *listing);

#endif
