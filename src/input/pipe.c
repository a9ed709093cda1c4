#include "input/pipe.h"

#include <poll.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/resources.h"

#define BLOCK_SIZE HR_MIB

/* With this many blocks, it is worth checking how much memory is left. */
#define MANY_BLOCKS 256

static uint8_t **block_at(const struct hr_pipe *pipe, size_t index)
{
    return (uint8_t **)pipe->blocks.items + index;
}

static int add_block(struct hr_pipe *pipe)
{
    size_t kept = pipe->blocks.count - pipe->forgotten;
    if (kept > MANY_BLOCKS && kept * BLOCK_SIZE / 2 > hr_available_memory()) {
        return hr_fail(HR_ERROR_SYSTEM, ENOMEM,
                       "a pipe is kept in memory in case a type widens, and this one does not "
                       "fit; give all types, or scan it");
    }
    return hr_array_keep(&pipe->blocks, malloc(BLOCK_SIZE));
}

/* Polling lets the caller cancel. It also awaits a FIFO's first writer, as a read would not. */
static int64_t read_descriptor(int fd, void *buffer, size_t size)
{
    int ready = poll(&(struct pollfd){fd, POLLIN, 0}, 1, HR_PROGRESS_INTERVAL / HR_MILLISECOND);
    if (ready == 0) {
        return -EINTR;
    }
    ssize_t count = ready > 0 ? read(fd, buffer, size) : -1;
    return count >= 0 ? count : errno == EAGAIN ? -EINTR : -errno;
}

static int read_more(struct hr_pipe *pipe, struct hr_call *call)
{
    int rc = hr_call_check(call);
    if (rc == 0 && pipe->size == pipe->blocks.count * BLOCK_SIZE) {
        rc = add_block(pipe);
    }
    if (rc != 0) {
        return rc;
    }
    size_t used = pipe->size % BLOCK_SIZE;
    uint8_t *room = *block_at(pipe, pipe->size / BLOCK_SIZE) + used;
    int64_t count = pipe->read != NULL ? pipe->read(pipe->user_data, room, BLOCK_SIZE - used)
                                       : read_descriptor(pipe->fd, room, BLOCK_SIZE - used);
    if (count < 0) {
        return count == -EINTR ? 0 : hr_fail_errno((int)-count);
    }
    if ((uint64_t)count > BLOCK_SIZE - used) {
        return hr_fail_argument("the input's read returned more than it had room for");
    }
    pipe->size += (uint64_t)count;
    pipe->has_ended = count == 0;
    return 0;
}

static void forget_before(struct hr_pipe *pipe, size_t index)
{
    for (; pipe->forgotten < index; pipe->forgotten++) {
        free(*block_at(pipe, pipe->forgotten));
        *block_at(pipe, pipe->forgotten) = NULL;
    }
}

int hr_pipe_at(struct hr_pipe *pipe, struct hr_call *call, uint64_t offset, size_t most,
               struct hr_bytes *bytes)
{
    size_t index = offset / BLOCK_SIZE;
    forget_before(pipe, pipe->forgets ? index : 0);
    uint64_t end = hr_min(offset + most, (index + 1) * BLOCK_SIZE);
    int rc = 0;
    while (rc == 0 && pipe->size < end && !pipe->has_ended) {
        rc = read_more(pipe, call);
    }
    if (rc == 0) {
        *bytes = (struct hr_bytes){*block_at(pipe, index) + (offset % BLOCK_SIZE),
                                   hr_min(end, pipe->size) - offset};
    }
    return rc;
}

void hr_pipe_close(struct hr_pipe *pipe)
{
    if (pipe != NULL) {
        hr_array_free_kept(&pipe->blocks);
        if (pipe->fd >= 0) {
            close(pipe->fd);
        }
        free(pipe);
    }
}
