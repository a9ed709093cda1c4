/*
 * The files behind handles. Closing any descriptor of a file drops all of the process's fcntl locks
 * on it, so a locked file is kept open after its handle has gone. All calls are thread-safe, and
 * may wait for the disk, so they come outside the driver's lock.
 */
#ifndef HEADRACE_CUFILE_FILES_H
#define HEADRACE_CUFILE_FILES_H

#include "front.h"

struct open_file {
    hr_file *file; /* NULL if there is none */
    int fd;        /* the program's, which it may have closed or reused since */
    int flags;
    dev_t device;
    ino_t inode;
};

/* Opens the file of the program's descriptor. The caller ends it with close_file. */
CUfileError_t open_file(int fd, struct open_file *opened);

/* Closes it, or keeps it if it is locked. Cannot fail. */
void close_file(const struct open_file *opened);

/*
 * Closes the kept files that are no longer locked. Only the program's own calls do that, since a
 * thread of ours could close one just as the program locks it again.
 */
void close_unlocked_files(void);

#endif
