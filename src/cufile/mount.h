/*
 * What cuFile has been seen to do on each mount. Nothing tells in advance whether it has DMA there,
 * so the first transfer probes, and later ones go by the result. All thread-safe.
 */
#ifndef HR_CUFILE_MOUNT_H
#define HR_CUFILE_MOUNT_H

#include "cufile/platform.h"
#include "storage/local.h"
#include "storage/operation.h"

/* A file system, as one GPU reaches it. It lasts as long as the process. */
struct hr_cufile_mount;

/* NULL if there is no memory. Only the first call for a mount makes a system call. */
struct hr_cufile_mount *hr_cufile_mount_of(const struct hr_local *file, int gpu);

struct hr_file_system hr_mount_file_system(const struct hr_cufile_mount *mount);

/* Whether any workload has had DMA on it. */
bool hr_mount_has_shown_dma(const struct hr_cufile_mount *mount);

/* Some file systems stage small calls or batches and have DMA for the rest, so each is judged. */
enum hr_workload {
    HR_LARGE_CALLS,
    HR_SMALL_CALLS,
    HR_BATCHES,
    HR_WORKLOAD_COUNT
};

#define HR_MIN_LARGE_CALL HR_MIB

/* What one probe's result covers. WekaFS and GPFS, for example, stage writes by default. */
struct hr_mount_use {
    struct hr_cufile_mount *mount;
    enum hr_direction direction;
    enum hr_workload workload;
};

bool hr_mount_has_dma(const struct hr_mount_use *use);

/* Why the other routes serve it better, as a clause that is never freed, or NULL. */
const char *hr_mount_obstacle(const struct hr_mount_use *use);

enum hr_probe_turn {
    HR_PROBE_NEEDLESS, /* it has DMA or an obstacle */
    HR_PROBE_GRANTED,  /* the caller must call hr_mount_end_probe */
    HR_PROBE_PENDING,  /* the deadline came while another probe ran */
    HR_PROBE_STALLED   /* a probe of the same use has run for too long to wait for */
};

/* Probes take turns, since each would spoil the others' evidence. */
enum hr_probe_turn hr_mount_await_probe(const struct hr_mount_use *use, uint64_t deadline);
void hr_mount_end_probe(const struct hr_mount_use *use);

void hr_mount_note_dma(const struct hr_mount_use *use);

/* `cause` is a static clause. */
void hr_mount_note_no_dma(const struct hr_mount_use *use, const char *cause);

/* For a probe that settled nothing. A few in a row make an obstacle, which quotes `cause`. */
void hr_mount_note_doubt(const struct hr_mount_use *use, const char *cause);

/* Forgets that the use had DMA, so that the next transfer probes again. */
void hr_mount_forget_dma(const struct hr_mount_use *use);

#endif
