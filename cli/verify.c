#include "verify.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PIECE_SIZE (16 * MIB)

static enum status read_fully(int fd, const char *name, char *piece, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, piece + done, size - done, (off_t)(offset + done));
        if (count == 0 || (count < 0 && errno != EINTR)) {
            complain("cannot verify '%s': %s", name,
                     count == 0 ? "the file was shortened" : strerror(errno));
            return FAILURE;
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return SUCCESS;
}

static enum status compare(const char *name, const char *expected, const char *actual, size_t size,
                           uint64_t offset)
{
    if (memcmp(expected, actual, size) == 0) {
        return SUCCESS;
    }
    size_t first = 0;
    while (first < size - 1 && expected[first] == actual[first]) {
        first++;
    }
    complain("verification of '%s' failed: byte %" PRIu64 " differs from the file", name,
             offset + first);
    return FAILURE;
}

enum status verify_bytes(int fd, hr_file *file, const char *name, const char *memory, uint64_t size,
                         uint64_t offset, bool leave_uncached)
{
    char *expected = malloc(2 * PIECE_SIZE);
    if (expected == NULL) {
        complain("cannot verify '%s': out of memory", name);
        return FAILURE;
    }
    char *actual = expected + PIECE_SIZE;
    enum status status = SUCCESS;
    for (uint64_t at = 0; status == SUCCESS && at < size; at += PIECE_SIZE) {
        size_t length = smaller(PIECE_SIZE, size - at);
        if (fd >= 0) {
            status = read_fully(fd, name, expected, length, offset + at);
        } else if (hr_read(file, expected, length, offset + at, NULL, NULL) < 0) {
            status = library_failure("cannot verify");
        }
        if (status == SUCCESS) {
            status = hr_copy(actual, memory + at, length) < 0
                         ? library_failure("cannot verify")
                         : compare(name, expected, actual, length, offset + at);
        }
        if (leave_uncached && fd >= 0) {
            posix_fadvise(fd, (off_t)(offset + at), (off_t)length, POSIX_FADV_DONTNEED);
        }
    }
    free(expected);
    return status;
}
