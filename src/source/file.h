/* The public file handle: a local file or mirrors, and its share of the workers and the arena. */
#ifndef HR_SOURCE_FILE_H
#define HR_SOURCE_FILE_H

#include "base/pool.h"
#include "cufile/handle.h"
#include "headrace/io.h"
#include "staging/arena.h"
#include "storage/local.h"

/*
 * cuFile's writes call CUDA while they hold the file's write lock, and a stream queue must never
 * wait for CUDA. So a handle has one kind of writer or the other.
 */
enum hr_writer {
    HR_WRITER_UNDECIDED,
    HR_WRITER_CUFILE,
    HR_WRITER_STREAMS
};

struct hr_file {
    atomic_uint references;
    atomic_uint fork_generation;
    struct hr_local local;                   /* with mirrors, only its modes count */
    struct hr_mirrors *mirrors;              /* NULL for a local file */
    struct hr_cufile_handle *_Atomic cufile; /* NULL until a call wants cuFile */
    struct hr_job_group jobs;
    struct hr_arena_share staging;
    pthread_mutex_t pins_lock;
    struct hr_list pins;
    atomic_uint pin_count;
    _Atomic enum hr_writer writer;
    pthread_mutex_t writes_lock;
    hr_request *last_write; /* of those that are pending and must run in order */
    char path[];            /* for messages */
};

/* Call before any I/O. In a forked child, forgets the parent's work on the file. */
void hr_file_claim_for_process(hr_file *file);

/* Returns false if the other kind came first. */
static inline bool hr_file_choose_writer(hr_file *file, enum hr_writer writer)
{
    enum hr_writer chosen = HR_WRITER_UNDECIDED;
    return atomic_compare_exchange_strong(&file->writer, &chosen, writer) || chosen == writer;
}

/* A readable handle with no file, to share workers and staging memory by. NULL without memory. */
hr_file *hr_file_stand_in(const char *name);

/* As hr_file_size, with the cause alone. */
int hr_file_measure(const hr_file *file, uint64_t *size);

/* When it was last written, in nanoseconds since 1970, or 0 if its server does not tell. */
uint64_t hr_file_modified(const hr_file *file);

struct hr_call;
struct hr_object;

/* The handle of an object, which it takes. One that is to be read must have been probed. */
int hr_file_of_object(const char *url, struct hr_object *object, bool is_read, hr_file **file);

/* Opens a URL for reading. Its first request also fetches `head_size` bytes. */
int hr_file_open_url(struct hr_call *call, const char *url, uint64_t head_size,
                     const hr_remote *remote, hr_file **file);

/* As hr_open_with, as a step of the call. */
int hr_file_open_in(struct hr_call *call, const char *path, const char *mode,
                    const hr_remote *remote, hr_file **file);

/* As hr_open for a local path, or as hr_open_fd unless `fd` is NULL. Messages call it `name`. */
int hr_file_open(const char *name, const int *fd, const char *mode, hr_file **file);

#endif
