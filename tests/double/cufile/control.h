/*
 * The cuFile double's own entry points. All are thread-safe. Child processes are steered by
 * CUFILE_DOUBLE_ and VERSION, LAYOUT (the version whose counters it has), PATH and REFUSAL instead,
 * and its properties by STORAGE (the kinds that have DMA, as bits) and MAY_STAGE.
 */
#ifndef DOUBLE_CUFILE_CONTROL_H
#define DOUBLE_CUFILE_CONTROL_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* How an operation is counted. */
enum cufile_path {
    PATH_NVFS,
    PATH_P2P,
    PATH_POSIX,
    PATH_ROUTED,   /* nvfs, by dynamic routing */
    PATH_UNNAMED,  /* under no path */
    PATH_UNCOUNTED /* not at all */
};

struct cufile_behaviour {
    enum cufile_path path;
    /* The exception: I/O on this file from this offset on. */
    ino_t odd_file;
    off_t odd_offset;
    enum cufile_path odd_path;
    bool odd_on_other_gpu;
    /* What goes by posix on every file. */
    bool stages_writes;
    bool stages_batches;
    size_t stages_below;

    int file_refusal;
    int buffer_refusal;
    int batch_refusal;
    int failing_call; /* 1 is the next read or write, and 0 none */
    ssize_t failure;
    int failure_errno;
    size_t most_per_call;
    unsigned delay_microseconds;
    ino_t stalled_file; /* its calls wait until the behaviour changes */
};

void cufile_double_behave(const struct cufile_behaviour *behaviour);

struct cufile_totals {
    int handles; /* registered now */
    int buffers;
    uint64_t calls;
    uint64_t batch_entries;
    uint64_t staged_bytes;
    uint64_t registered_calls;
    uint64_t direct_descriptors; /* ever registered with O_DIRECT */
};

struct cufile_totals cufile_double_totals(void);

#endif
