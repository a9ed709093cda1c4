/* Makes the library's system calls misbehave. The linker sends them through faults.c. */
#ifndef TESTS_SUPPORT_FAULTS_H
#define TESTS_SUPPORT_FAULTS_H

#include <stddef.h>

enum call {
    CALL_BUFFERED_IO, /* pread or pwrite */
    CALL_DIRECT_IO,
    CALL_DIRECT_OPEN,
    CALL_FALLOCATE,
    CALL_FSYNC,
    CALL_LINK,
    CALL_MAPPED_COPY,
    CALL_RENAME,
    CALL_TMPFILE_OPEN,
    CALL_RING_SETUP,
    CALL_RING_SUBMIT,
    CALL_THREAD_CREATE,
    CALL_COUNT
};

#define ALWAYS (-1)

/* After `skip` more such calls, the next `count` fail with `errnum`. */
void fault_fail(enum call call, int skip, int count, int errnum);

/* How many of them have failed since. */
int fault_hits(enum call call);

/* Makes pread and pwrite move at most this many bytes. */
void fault_shorten_io(size_t limit);

/* Makes io_uring report this result for each operation, after carrying it out. */
void fault_ring_result(int result);

/* Makes pthread_create return late. */
void fault_let_new_threads_go_first(void);

/* Holds every pread and pwrite on the file until it is resumed. */
void fault_stall_file(int fd);
void fault_resume_file(void);

/* Waits until at least `count` calls are being held. */
void fault_await_stalled(int count);
int fault_stalled_calls(void);

/*
 * The calls that decide what survives a power cut, since the last look: a letter each for link, the
 * sync of a file, that of a folder (S), rename and unlink.
 */
const char *fault_journal(void);

/* Ends the process with status 0 just before that many more of those calls have been made. */
void fault_die_before_step(int step);

void faults_clear(void);

#endif
