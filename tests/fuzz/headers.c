#include "headers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "headrace/tensors.h"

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
    char data[128];
    for (size_t i = 0; i < hr_checkpoint_tensor_count(checkpoint); i++) {
        const hr_tensor *tensor = hr_checkpoint_tensor(checkpoint, i);
        hr_tensor_read read = {sizeof read, i, data, data_size, NULL, NULL, 0};
        require(hr_checkpoint_find(checkpoint, tensor->name) == (int64_t)i);
        require(hr_read_tensors(checkpoint, &read, 1, NULL, NULL) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (size == 0) {
        return 0;
    }
    hr_format format = input[0] % 2 ? HR_FORMAT_NPY : HR_FORMAT_SAFETENSORS;
    size_t data_size = input[0] / 2;
    uint64_t length = size - 1;
    int fd = memfd_create("fuzz", 0);
    require(fd >= 0);
    if (format == HR_FORMAT_NPY) {
        require(write(fd, data_size % 2 ? "\x93NUMPY\2" : "\x93NUMPY\3", 8) == 8);
    }
    require(write(fd, &length, format == HR_FORMAT_NPY ? 4 : 8) > 0);
    require(write(fd, input + 1, length) == (ssize_t)length);
    require(ftruncate(fd, lseek(fd, 0, SEEK_CUR) + (off_t)data_size) == 0);

    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    hr_checkpoint *checkpoint;
    if (hr_checkpoint_open(path, format, &checkpoint) < 0) {
        require(hr_last_error()->kind == HR_ERROR_FORMAT &&
                strstr(hr_last_error()->message, path) != NULL);
    } else {
        fuzz_accepted++;
        read_all(checkpoint, data_size);
        hr_checkpoint_close(checkpoint);
    }
    close(fd);
    return 0;
}
