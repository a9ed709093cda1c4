/* One of a call's inputs: a file, memory or a pipe. One thread at a time may use it. */
#ifndef HR_INPUT_ORIGIN_H
#define HR_INPUT_ORIGIN_H

#include "input/paths.h"
#include "input/pipe.h"

struct hr_origin {
    char *name;
    bool is_path;       /* it is opened by name, when it is needed */
    bool was_found;     /* in a folder, or by a pattern */
    size_t root_length; /* the start of its name that this folder or pattern has fixed */
    char *real_path;    /* the absolute path, once hr_origin_rest has found it */
    hr_file *file;
    struct hr_pipe *pipe;
    const uint8_t *data;
    char *held;        /* `data`, if that came from a pipe */
    bool is_on_gpu;    /* `data` is GPU memory */
    bool is_measured;  /* `size` and `modified` are known */
    uint64_t size;     /* 0 for a pipe */
    uint64_t modified; /* of a path's file */
};

/*
 * Adds a struct hr_origin for each file that the inputs stand for, and waits for the work that
 * fills their memory. `paths` is for the folders. Errors name the input.
 */
int hr_origins_list(const hr_input *inputs, size_t count, struct hr_call *call,
                    struct hr_paths *paths, struct hr_array *origins);

/* Call before reading, in each call. It fails if a file is not what it was when it was closed. */
int hr_origin_open(struct hr_origin *origin, struct hr_call *call);

/* Reads a pipe to its end, which makes it memory. It ignores any other origin. */
int hr_origin_hold(struct hr_origin *origin, struct hr_call *call);

/* Closes a local file that can be opened again, since a list may outnumber the descriptors. */
void hr_origin_rest(struct hr_origin *origin);

void hr_origin_free(struct hr_origin *origin);

#endif
