/* Bytes that come only once and in order. They are kept, so that a reader can start again. */
#ifndef HR_INPUT_PIPE_H
#define HR_INPUT_PIPE_H

#include "call/call.h"
#include "headrace/input.h"

struct hr_bytes {
    const uint8_t *data;
    size_t size;
};

/* Zero at first, except for `fd`, or `read` and `user_data`. */
struct hr_pipe {
    int fd; /* owned by the pipe; -1 with `read` */
    int64_t (*read)(void *user_data, void *buffer, size_t size);
    void *user_data;
    bool forgets; /* no reader will go back, so used blocks are freed */

    struct hr_array blocks; /* of pointers; NULL for one that is forgotten */
    size_t forgotten;
    uint64_t size; /* so far */
    bool has_ended;
};

/*
 * Gives up to `most` bytes from `offset`, which is at most `size`, or none at the end. With
 * `forgets`, they last only until the next call.
 */
int hr_pipe_at(struct hr_pipe *pipe, struct hr_call *call, uint64_t offset, size_t most,
               struct hr_bytes *bytes);

/* Closes and frees the pipe. Ignores NULL. */
void hr_pipe_close(struct hr_pipe *pipe);

#endif
