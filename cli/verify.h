/* Compares memory with a file, by plain reads and copies that share no code with a transfer. */
#ifndef HEADRACE_CLI_VERIFY_H
#define HEADRACE_CLI_VERIFY_H

#include "cli.h"

/*
 * A URL has no `fd`, so its `file` is read again. `name` is for messages. With `leave_uncached`,
 * what it reads is dropped from the page cache.
 */
enum status verify_bytes(int fd, hr_file *file, const char *name, const char *memory, uint64_t size,
                         uint64_t offset, bool leave_uncached);

#endif
