/* What the routes find out about a source. It is all that the planner knows of it. */
#ifndef HR_PLAN_FACTS_H
#define HR_PLAN_FACTS_H

#include "call/reason.h"
#include "storage/page_cache.h"

enum hr_cufile_use {
    HR_CUFILE_NEVER,
    HR_CUFILE_UNLESS_CACHED, /* and for a write, whole blocks only */
    HR_CUFILE_ALWAYS
};

/* Whether the page cache is pinned on the fly, for what would be copied out of it. */
enum hr_window_use {
    HR_WINDOWS_NEVER,
    HR_WINDOWS_BESIDE_STAGING, /* one thread pins while the others copy */
    HR_WINDOWS_ALWAYS
};

struct hr_source_facts {
    uint64_t size;
    /* What the page cache has, or the cache folder for a file with mirrors. NULL without one. */
    enum hr_residency (*residency)(void *cache, uint64_t offset, uint64_t length);
    void *cache;

    uint64_t working_set; /* its size, with that of the files that are read beside it */
    uint64_t available_memory;
    size_t direct_alignment; /* 0 without O_DIRECT; only looked for if hr_plan_wants_direct */
    int direct_refusal;      /* the errno that ruled O_DIRECT out */
    hr_reasons kept_because; /* if not 0, why nothing may bypass the page cache */

    enum hr_cufile_use cufile;
    enum hr_window_use windows;
    uint64_t window_size; /* a power of two */
    bool is_pinned;
    bool has_urls; /* for a list of files: some are URLs, so its route takes it whole */

    hr_reasons mirrored_because; /* 0 unless the file has mirrors */
    hr_route mirror_route;       /* that of the nearest */
    /* Neighbours with the same number here, if it is not 0, have like mirrors and share a plan. */
    unsigned like_mirrors;
    bool fills_cache; /* blocks are fetched whole, for the cache folder */
};

#endif
