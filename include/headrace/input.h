/* Where a table's bytes come from. */
#ifndef HEADRACE_INPUT_H
#define HEADRACE_INPUT_H

#include "io.h"

/*
 * The caller owns it, starts it with HR_INPUT_INIT, and sets one of `path`, `file`, `fd`, `read`
 * and `data`. What `data` and `user_data` point to must last until the call or its scan has ended.
 */
typedef struct hr_input {
    size_t size; /* sizeof(hr_input) */

    /*
     * A file, a URL, a pipe or a folder. If nothing has that name, - is standard input, and any
     * other is a pattern as for the shell, where ** stands for any depth of folders. A URL of a
     * plain web server cannot be a folder or a pattern.
     */
    const char *path;
    hr_file *file;
    int64_t fd; /* a file is read whole, and a pipe or a socket from where it is */

    /*
     * Fills up to `size` bytes, and returns their count, 0 at the end, or a negative errno. It is
     * called on the thread that has called the library.
     */
    int64_t (*read)(void *user_data, void *buffer, size_t size);

    const void *data; /* in host or GPU memory */
    uint64_t length;
    void *stream; /* whose queued work fills `data`; NULL for the options' */

    const char *name; /* for messages, in place of "<stream>" or "<memory>"; may be NULL */
    void *user_data;
} hr_input;

#define HR_INPUT_INIT {sizeof(hr_input), NULL, NULL, -1, NULL, NULL, 0, NULL, NULL, NULL}

#endif
