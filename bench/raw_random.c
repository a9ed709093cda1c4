/* The disk's own rate: 4 KiB reads with O_DIRECT, kept at a fixed depth by Linux AIO. */
#include <linux/aio_abi.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BLOCK 4096
#define MAX_DEPTH 256

int read_blocks(unsigned long context, int fd, const int64_t *offsets, long count, int depth,
                char *memory);
unsigned long start_queue(void);

/* Returns 0 on failure. Never destroyed, since that takes tens of milliseconds. */
unsigned long start_queue(void)
{
    aio_context_t context = 0;
    return syscall(SYS_io_setup, MAX_DEPTH, &context) < 0 ? 0 : context;
}

/* `memory` has an aligned block for each of `depth` reads. Returns 0, or -1 on any failure. */
int read_blocks(unsigned long context, int fd, const int64_t *offsets, long count, int depth,
                char *memory) /* NOLINT(readability-non-const-parameter): the disk writes it */
{
    struct iocb requests[MAX_DEPTH];
    struct iocb *ready[MAX_DEPTH];
    struct io_event events[MAX_DEPTH];
    long ready_count = 0;
    for (; ready_count < depth && ready_count < MAX_DEPTH; ready_count++) {
        requests[ready_count] =
            (struct iocb){.aio_lio_opcode = IOCB_CMD_PREAD,
                          .aio_fildes = (uint32_t)fd,
                          .aio_buf = (uintptr_t)(memory + (ready_count * BLOCK)),
                          .aio_nbytes = BLOCK};
        ready[ready_count] = &requests[ready_count];
    }
    for (long submitted = 0, done = 0; done < count; done += ready_count) {
        long batch = ready_count < count - submitted ? ready_count : count - submitted;
        for (long i = 0; i < batch; i++) {
            ready[i]->aio_offset = offsets[submitted++];
        }
        if (batch > 0 && syscall(SYS_io_submit, context, batch, ready) != batch) {
            return -1;
        }
        ready_count = syscall(SYS_io_getevents, context, 1, MAX_DEPTH, events, NULL);
        if (ready_count < 0) {
            return -1;
        }
        for (long i = 0; i < ready_count; i++) {
            if (events[i].res != BLOCK) {
                return -1;
            }
            ready[i] = (struct iocb *)(uintptr_t)events[i].obj;
        }
    }
    return 0;
}
