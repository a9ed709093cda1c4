#include "headers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/crc32.h"
#include "formats/tensors/zip.h"
#include "headrace/tensors.h"

#define MOST_EXPANSION 3121 /* of a packed file */

size_t fuzz_accepted;

static void require(bool condition)
{
    if (!condition) {
        fprintf(stderr, "%s\n", hr_last_error()->message);
        abort();
    }
}

static void read_all(hr_checkpoint *checkpoint, size_t data_size)
{
    char *data = malloc(data_size + 1);
    for (size_t i = 0; i < hr_checkpoint_tensor_count(checkpoint); i++) {
        const hr_tensor *tensor = hr_checkpoint_tensor(checkpoint, i);
        hr_tensor_read read = {sizeof read, i, data, data_size, NULL, NULL, 0};
        require(hr_checkpoint_find(checkpoint, tensor->name) == (int64_t)i);
        require(hr_read_tensors(checkpoint, &read, 1, NULL, NULL) == 0 ||
                (tensor->flags == HR_PACKED && hr_last_error()->kind == HR_ERROR_FORMAT));
    }
    free(data);
}

static void put(int fd, const void *bytes, size_t size)
{
    require(write(fd, bytes, size) == (ssize_t)size);
}

static void put_header(int fd, hr_format format, const uint8_t *text, uint64_t length,
                       size_t data_size)
{
    if (format == HR_FORMAT_NPY) {
        put(fd, data_size % 2 ? "\x93NUMPY\2" : "\x93NUMPY\3", 8);
    }
    put(fd, &length, format == HR_FORMAT_NPY ? 4 : 8);
    put(fd, text, length);
    require(ftruncate(fd, lseek(fd, 0, SEEK_CUR) + (off_t)data_size) == 0);
}

static void put_packed(int fd, const uint8_t *bytes, size_t size)
{
    uint64_t counts[2] = {0}; /* of blocks, and of the JSON's bytes */
    memcpy(counts, bytes, size < sizeof counts ? size : sizeof counts);
    uint64_t front = sizeof counts + (6 * counts[0]) + counts[1];
    require(hr_crc32_load() == 0);
    uint32_t checksum = hr_crc32(bytes, front < size ? front : size);
    put(fd, "\x89HRPACK\n\1\0\0", 12);
    put(fd, &checksum, sizeof checksum);
    put(fd, bytes, size);
}

/* Mutations seldom get an end record right. This one fits the central headers in the bytes. */
static void put_end(int fd, const uint8_t *bytes, size_t size)
{
    uint32_t first = (uint32_t)size;
    uint16_t count = 0;
    for (size_t i = 0; i + 4 <= size; i++) {
        if (memcmp(bytes + i, "PK\1\2", 4) == 0 && count++ == 0) {
            first = (uint32_t)i;
        }
    }
    uint32_t words[] = {HR_ZIP_END_SIGNATURE,   0,     count * 0x10001U,
                        (uint32_t)size - first, first, 0};
    put(fd, words, HR_ZIP_END_SIZE);
}

static int open_archive(int fd, const char *path, const uint8_t *input, size_t size,
                        hr_checkpoint **checkpoint)
{
    bool is_embedded = (input[0] & FUZZ_ZIP_EMBEDDED) != 0;
    for (int copy = 0; copy <= is_embedded; copy++) {
        put(fd, input + 1, size - 1);
        if ((input[0] & FUZZ_ZIP_ADDS_END) != 0) {
            put_end(fd, input + 1, size - 1);
        }
    }
    int64_t half = lseek(fd, 0, SEEK_CUR) / 2;
    return is_embedded ? hr_checkpoint_open_archives(path, (int64_t[]){0, half},
                                                     (int64_t[]){half, half}, 2, NULL, checkpoint)
                       : hr_checkpoint_open(path, HR_FORMAT_TORCH, checkpoint);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (size == 0) {
        return 0;
    }
    int fd = memfd_create("fuzz", 0);
    require(fd >= 0);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    bool is_zip = input[0] >= FUZZ_ZIP;
    size_t data_size = is_zip ? size : input[0] / 2;
    hr_checkpoint *checkpoint;
    int rc;
    if (is_zip) {
        rc = open_archive(fd, path, input, size, &checkpoint);
    } else if (input[0] == FUZZ_PACKED) {
        data_size = size * MOST_EXPANSION;
        put_packed(fd, input + 1, size - 1);
        rc = hr_checkpoint_open(path, HR_FORMAT_SAFETENSORS, &checkpoint);
    } else {
        hr_format format = input[0] % 2 ? HR_FORMAT_NPY : HR_FORMAT_SAFETENSORS;
        put_header(fd, format, input + 1, size - 1, data_size);
        rc = hr_checkpoint_open(path, format, &checkpoint);
    }
    if (rc < 0) {
        require(hr_last_error()->kind == HR_ERROR_FORMAT || (is_zip && rc == -ENOTSUP));
        require(strstr(hr_last_error()->message, path) != NULL);
    } else {
        fuzz_accepted++;
        read_all(checkpoint, data_size);
        hr_checkpoint_close(checkpoint);
    }
    close(fd);
    return 0;
}
