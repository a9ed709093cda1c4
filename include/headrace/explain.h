/* The plan that a read would follow. */
#ifndef HEADRACE_EXPLAIN_H
#define HEADRACE_EXPLAIN_H

#include "io.h"

/* How cuFile would divide the read. It is filled also where the read takes other routes. */
typedef struct hr_cufile_split {
    uint64_t tasks;       /* Headrace's calls to cuFile */
    uint64_t task_size;   /* of the largest */
    uint64_t pieces;      /* into which cuFile divides that one, for its own threads */
    uint64_t piece_size;  /* the size of each */
    uint64_t operations;  /* the pieces of all tasks: what cuFile's counter n should rise by */
    uint64_t parallelism; /* the most pieces that the execution.* settings allow */
    uint64_t threshold;   /* execution.min_io_threshold_size_kb, in bytes */
    uint64_t slice_size;  /* the most that one I/O moves, in place or through cuFile's GPU buffer */
    bool registered;      /* whether all of the buffer is; see hr_register */
} hr_cufile_split;

/* The caller owns it, and starts it with HR_EXPLANATION_INIT. */
typedef struct hr_explanation {
    size_t size;  /* sizeof(hr_explanation) */
    int device;   /* a GPU's ordinal, or HR_DEVICE_HOST */
    bool refused; /* the settings demand a route that cannot be had; the reason says which */
    uint64_t nbytes;
    uint64_t routes[HR_MAX_ROUTES]; /* bytes by the hr_route expected; only a report confirms one */
    uint64_t tasks;
    uint64_t task_size; /* of the largest */
    uint64_t threads;
    hr_cufile_split cufile;
    size_t reason_count;
    char reasons[HR_MAX_REASONS][HR_REASON_MAX];
} hr_explanation;

/* clang-format off */
#define HR_EXPLANATION_INIT \
    {sizeof(hr_explanation), 0, false, 0, {0}, 0, 0, 0, {0, 0, 0, 0, 0, 0, 0, 0, false}, 0, {{0}}}
/* clang-format on */

/*
 * Plans what hr_read would do with these arguments, and leaves the buffer alone. With a NULL
 * `buffer` it plans for a new one on `device`, which is otherwise ignored. Like that read, it may
 * load cuFile, register the file and probe its mount, for which it briefly takes 4 MiB of GPU
 * memory. Keeps no argument. Thread-safe. Errors: those of hr_read that can be seen in advance,
 * except that HR_ERROR_ROUTE sets `refused`.
 */
HR_API int hr_explain(hr_file *file, void *buffer, size_t size, uint64_t offset, int device,
                      const hr_options *options, hr_explanation *explanation);

#endif
