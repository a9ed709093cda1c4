/*
 * The hidden files that a running save keeps beside its target. A name says whose the file is, so a
 * listing is enough to tell what is in use. The kernel's locks would not do: many mounts lack them,
 * or keep them to one machine.
 *
 *   .headrace-KEY-PROCESS-TOKEN.KIND
 */
#ifndef HR_SAVE_MARK_H
#define HR_SAVE_MARK_H

#include "base/clock.h"
#include "base/process.h"
#include "save/store.h"

#define HR_MARK_PREFIX ".headrace-"

/* How long a lease lasts unless it is renewed. S3 lets a client's clock be 15 minutes off. */
#define HR_LEASE_TERM (20 * 60 * HR_SECOND)

/* How long a file that has no lease must lie untouched before it counts as left behind. */
#define HR_STALE_AGE (24 * 60 * 60 * HR_SECOND)

enum hr_mark_kind {
    HR_MARK_DRAFT,    /* the file or the index, before it is committed */
    HR_MARK_LEASE,    /* empty: the save is running, so the shards with its token are in use */
    HR_MARK_LOCK,     /* a lease that one save at a time has; see lock.h */
    HR_MARK_REPLACED, /* an index of the shards that the save is to delete */
    HR_MARK_KIND_COUNT
};

struct hr_mark {
    enum hr_mark_kind kind;
    uint32_t key; /* as from hr_target_key */
    struct hr_process process;
    uint64_t token;
};

/* A mark that belongs to this process. */
struct hr_mark hr_mark_new(enum hr_mark_kind kind, const char *target_name, uint64_t token);

void hr_mark_name(const struct hr_mark *mark, char name[NAME_MAX + 1]);

/* False for any other name. */
bool hr_mark_parse(const char *name, struct hr_mark *mark);

struct hr_found_mark {
    struct hr_mark mark;
    bool is_abandoned;
    const struct hr_listed *listed;
};

/* Zero at first. */
struct hr_marks {
    struct hr_found_mark *items;
    size_t count;
    struct hr_listing listing;
};

/* Lists the folder's marks, and finds which are abandoned. Free them after a failure too. */
int hr_marks_find(struct hr_store *store, struct hr_marks *marks);
void hr_marks_free(struct hr_marks *marks);

/* How many leases with that key are in use. */
size_t hr_marks_count_leases(const struct hr_marks *marks, uint32_t key);

/* The lease with that token, or NULL. */
const struct hr_found_mark *hr_marks_lease(const struct hr_marks *marks, uint64_t token);

#endif
