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

#define HR_MAX_BATCH 8      /* the most whole chunks that one thread has in flight */
#define HR_MAX_IN_FLIGHT 64 /* the most small operations */

struct hr_operation {
    char *memory;
    uint64_t offset;
    size_t length;
    size_t needed; /* less than `length` where a direct read was widened past the file's end */
    bool direct;   /* cleared if it had to go through the page cache after all */
    bool by_ring;  /* set if io_uring did all of it */
};

#endif
