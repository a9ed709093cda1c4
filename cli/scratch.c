#include "scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PIECE_SIZE (16 * MIB)

enum status scratch_create(const char *folder, int *fd)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/headrace-bench-XXXXXX", folder);
    *fd = mkostemp(path, O_CLOEXEC);
    if (*fd < 0) {
        complain("cannot create a file in '%s': %s", shown_path(folder), strerror(errno));
        return FAILURE;
    }
    unlink(path);
    return SUCCESS;
}

void fill_random(void *memory, size_t size, uint64_t position)
{
    uint64_t *words = memory;
    for (size_t i = 0; i < size / sizeof *words; i++) {
        /* A multiply-and-shift hash of the word's place: nothing can compress or deduplicate it. */
        uint64_t mixed = ((position / sizeof *words) + i + 1) * 0x9E3779B97F4A7C15U;
        mixed = (mixed ^ (mixed >> 32)) * 0xD6E8FEB86659FD93U;
        words[i] = mixed ^ (mixed >> 32);
    }
}

static bool write_random(int fd, char *piece, uint64_t size)
{
    for (uint64_t at = 0; at < size; at += PIECE_SIZE) {
        size_t length = smaller(PIECE_SIZE, size - at);
        fill_random(piece, PIECE_SIZE, at);
        for (size_t done = 0; done < length;) {
            ssize_t count = pwrite(fd, piece + done, length - done, (off_t)(at + done));
            if (count < 0) {
                return false;
            }
            done += (size_t)count;
        }
    }
    return fsync(fd) == 0;
}

enum status scratch_fill(int fd, const char *folder, uint64_t size)
{
    char *piece = malloc(PIECE_SIZE);
    bool written = piece != NULL && write_random(fd, piece, size);
    if (!written) {
        complain("cannot write %s in '%s': %s; try a smaller --max-size or another --dir",
                 format_size(size).chars, folder, strerror(errno));
    }
    free(piece);
    return written ? SUCCESS : FAILURE;
}

void scratch_evict(int fd)
{
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}
