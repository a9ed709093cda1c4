/* Whether a source should go through cuFile, as far as can be told without loading that. */
#ifndef HR_ROUTES_CUFILE_CHOICE_H
#define HR_ROUTES_CUFILE_CHOICE_H

#include "cufile/mount.h"
#include "routes/route.h"

#define HR_WRITABLE_ON_FUSE                                                                        \
    "the file is open for writing on FUSE, where cuFile's own opens may lose data"

struct hr_gds_choice {
    enum hr_cufile_use cufile;
    struct hr_mount_use use;
    bool is_barred;               /* by an obstacle that no evidence could overturn */
    char obstacle[HR_REASON_MAX]; /* why GDS is ruled out, as clauses, or "" */
};

int hr_gds_choose(const struct hr_transfer *transfer, const struct hr_source *source,
                  struct hr_gds_choice *choice);

/* With require_gds, fails with every obstacle that is certain. */
int hr_gds_check(const struct hr_transfer *transfer);

/* Adds a clause to the account of why GDS is ruled out. Ignores NULL. */
void hr_gds_add_obstacle(struct hr_gds_choice *choice, const char *clause);

static inline bool hr_gds_has_obstacle(const struct hr_gds_choice *choice)
{
    return choice->obstacle[0] != '\0';
}

/* The error of require_gds, with those obstacles. */
int hr_gds_fail_required(const struct hr_gds_choice *choice);

#endif
