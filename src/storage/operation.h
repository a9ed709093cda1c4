/* One read or write between a file and host memory. */
#ifndef HR_STORAGE_OPERATION_H
#define HR_STORAGE_OPERATION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum hr_direction {
    HR_READ,
    HR_WRITE
};

/* The most operations that one thread has in flight: whole chunks, and small ones. */
#define HR_MAX_BATCH 8
#define HR_MAX_IN_FLIGHT 64

struct hr_operation {
    char *memory;
    uint64_t offset;
    size_t length;
    size_t needed; /* less than `length` where a direct read was widened past the file's end */
    bool direct;   /* cleared if it had to go through the page cache after all */
    bool by_ring;  /* set if io_uring did all of it */
};

#endif
