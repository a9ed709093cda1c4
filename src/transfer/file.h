/* The public file handle: a local file, and its share of the workers and the arena. */
#ifndef HR_TRANSFER_FILE_H
#define HR_TRANSFER_FILE_H

#include "base/pool.h"
#include "cufile/handle.h"
#include "gpu/arena.h"
#include "headrace/io.h"
#include "storage/local.h"

struct hr_file {
    atomic_uint references;
    atomic_uint fork_generation;
    struct hr_local local;
    struct hr_cufile_handle *_Atomic cufile; /* NULL until a transfer wants cuFile */
    struct hr_job_group jobs;
    struct hr_arena_share staging;
    char path[]; /* for messages */
};

/* Call before a transfer. In a forked child, forgets the parent's work on the file. */
void hr_file_claim_for_process(hr_file *file);

#endif
