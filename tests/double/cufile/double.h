/*
 * A stand-in for libcufile.so.0, over the driver or its double. It does what cuFile 1.17 and 1.20
 * were seen to do, counts as a machine with GDS would, and aborts where they would corrupt memory.
 */
#ifndef DOUBLE_CUFILE_DOUBLE_H
#define DOUBLE_CUFILE_DOUBLE_H

#include <pthread.h>

#include "control.h"

#include <cufile.h>

/* Guards all of the double's state, but is not held during I/O. */
extern pthread_mutex_t cufile_lock;

int number_from_environment(const char *name, int otherwise);

static inline CUfileError_t status_of(int code)
{
    return (CUfileError_t){.err = (CUfileOpError)code};
}

/* These need the lock. */
void list_gpus_if_counting(void);
void count_handle(void);
void count_entry(enum cufile_path path);
void count_call(int gpu, bool is_write, enum cufile_path path, size_t size, bool is_aligned);

#endif
