/* The benchmark's files. They have no name, so a killed run leaves nothing behind. */
#ifndef HEADRACE_CLI_SCRATCH_H
#define HEADRACE_CLI_SCRATCH_H

#include "cli.h"

/* An empty file in `folder`, open for reading and writing. The caller closes it. */
enum status scratch_create(const char *folder, int *fd);

/* Writes `size` random bytes to it, and syncs. */
enum status scratch_fill(int fd, const char *folder, uint64_t size);

/* Drops it from the page cache. */
void scratch_evict(int fd);

/* `size` is a multiple of 8. The same `position` gives the same bytes. */
void fill_random(void *memory, size_t size, uint64_t position);

#endif
