#include "input/origin.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/resources.h"
#include "base/sized.h"
#include "base/text.h"
#include "headrace/remote.h"
#include "input/urls.h"
#include "source/file.h"

static int add(struct hr_array *origins, const char *name, struct hr_origin **origin)
{
    char *copy = strdup(name);
    *origin = copy != NULL ? hr_array_add(origins, sizeof **origin) : NULL;
    if (*origin == NULL) {
        free(copy);
        return hr_fail_no_memory();
    }
    **origin = (struct hr_origin){.name = copy};
    return 0;
}

static int give_pipe(struct hr_origin *origin, struct hr_pipe pipe)
{
    origin->pipe = malloc(sizeof *origin->pipe);
    if (origin->pipe == NULL) {
        if (pipe.fd >= 0) {
            close(pipe.fd);
        }
        return hr_fail_no_memory();
    }
    *origin->pipe = pipe;
    return 0;
}

/* `fd` may be the -1 of a failed open, with errno still set. */
static int give_descriptor(struct hr_origin *origin, int fd)
{
    if (fd < 0) {
        return hr_fail_errno(errno);
    }
    /* In the usual 64 KiB, writer and reader spend their time waking each other. */
    if (fcntl(fd, F_GETPIPE_SZ) < (int)HR_MIB) {
        fcntl(fd, F_SETPIPE_SZ, (int)HR_MIB);
    }
    return give_pipe(origin, (struct hr_pipe){.fd = fd});
}

static bool has_no_offsets(const struct stat *status)
{
    return S_ISFIFO(status->st_mode) || S_ISSOCK(status->st_mode) || S_ISCHR(status->st_mode);
}

static int take_descriptor(struct hr_origin *origin, int fd, bool heeds_position)
{
    struct stat status;
    if (fstat(fd, &status) == 0 &&
        (has_no_offsets(&status) || (heeds_position && lseek(fd, 0, SEEK_CUR) > 0))) {
        return give_descriptor(origin, fcntl(fd, F_DUPFD_CLOEXEC, 0));
    }
    return hr_file_open(origin->name, &fd, "r", &origin->file);
}

static int take_memory(struct hr_origin *origin, const hr_input *input, struct hr_call *call)
{
    struct hr_context *context;
    int rc = hr_call_follow(call, input->data, input->length, input->stream, &context);
    origin->data = input->data;
    origin->size = input->length;
    origin->is_on_gpu = context != NULL;
    return rc;
}

static int add_paths(struct hr_array *origins, const char *path, struct hr_call *call,
                     struct hr_paths *paths, bool is_alone)
{
    struct hr_origin *origin;
    if (strcmp(path, "-") == 0 && access(path, F_OK) < 0) {
        int rc = add(origins, "<stdin>", &origin);
        return rc != 0 ? rc : take_descriptor(origin, STDIN_FILENO, true);
    }
    size_t first = paths->found.count;
    struct hr_expansion expansion;
    int rc = hr_paths_expand_any(paths, path, call, !is_alone, &expansion);
    for (size_t i = first; rc == 0 && i < paths->found.count; i++) {
        rc = add(origins, hr_listed_at(&paths->found, i)->name, &origin);
        if (rc == 0) {
            origin->is_path = true;
            origin->was_found = !expansion.is_one_file;
            origin->root_length = origin->was_found ? strnlen(origin->name, paths->root_length) : 0;
            origin->file = expansion.file != NULL ? hr_file_retain(expansion.file) : NULL;
        }
    }
    hr_close(expansion.file);
    return rc;
}

static int add_input(struct hr_array *origins, const hr_input *input, struct hr_call *call,
                     struct hr_paths *paths, bool is_alone)
{
    if ((input->path != NULL) + (input->file != NULL) + (input->fd >= 0) + (input->read != NULL) +
            (input->data != NULL) >
        1) {
        return hr_fail_argument("an input may have only one of path, file, fd, read and data");
    }
    const char *name = input->read != NULL || input->fd >= 0 ? "<stream>" : "<memory>";
    name = input->name != NULL ? input->name : input->file != NULL ? input->file->path : name;
    struct hr_origin *origin;
    int rc = input->path != NULL ? add_paths(origins, input->path, call, paths, is_alone)
                                 : add(origins, name, &origin);
    if (rc != 0 || input->path != NULL) {
        return rc != 0 ? hr_fail_during("open", input->path != NULL ? input->path : name) : 0;
    }
    if (input->file != NULL) {
        origin->file = hr_file_retain(input->file);
    } else if (input->read != NULL) {
        rc = give_pipe(origin, (struct hr_pipe){-1, input->read, .user_data = input->user_data});
    } else if (input->fd >= 0) {
        rc = take_descriptor(origin, (int)input->fd, false);
    } else {
        rc = take_memory(origin, input, call);
    }
    return rc < 0 ? hr_fail_during("open", name) : 0;
}

int hr_origins_list(const hr_input *inputs, size_t count, struct hr_call *call,
                    struct hr_paths *paths, struct hr_array *origins)
{
    int rc = count > 0 ? 0 : hr_fail_argument("the list of inputs is empty");
    for (size_t i = 0; rc == 0 && i < count; i++) {
        hr_input input;
        rc = hr_sized_read_at(&hr_sized_input, inputs, i, &input);
        if (rc == 0) {
            rc = add_input(origins, &input, call, paths, count == 1);
        }
    }
    return rc < 0 ? rc : hr_call_await_streams(call);
}

static int open_path(struct hr_origin *origin, struct hr_call *call)
{
    if (origin->real_path != NULL) {
        return hr_file_open(origin->real_path, NULL, "r", &origin->file);
    }
    struct stat status;
    if (hr_is_url(origin->name) || stat(origin->name, &status) < 0 || !has_no_offsets(&status)) {
        return hr_file_open_in(call, origin->name, "r", call->options.remote, &origin->file);
    }
    origin->is_path = false;
    int rc =
        give_descriptor(origin, open(origin->name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    return rc < 0 ? hr_fail_during("open", origin->name) : 0;
}

static int measure(struct hr_origin *origin)
{
    uint64_t size;
    int rc = hr_file_measure(origin->file, &size);
    uint64_t modified = origin->is_path ? hr_file_modified(origin->file) : 0;
    if (rc == 0 && origin->is_measured && (size != origin->size || modified != origin->modified)) {
        return hr_fail(HR_ERROR_SYSTEM, ESTALE, "it has changed since its header was read");
    }
    origin->is_measured = rc == 0;
    origin->size = rc == 0 ? size : 0;
    origin->modified = modified;
    return rc;
}

int hr_origin_open(struct hr_origin *origin, struct hr_call *call)
{
    bool was_closed = origin->is_path && origin->file == NULL;
    int rc = was_closed ? open_path(origin, call) : 0;
    if (rc < 0 || origin->file == NULL) {
        return rc;
    }
    hr_file_claim_for_process(origin->file);
    return was_closed || !origin->is_measured ? measure(origin) : 0;
}

int hr_origin_hold(struct hr_origin *origin, struct hr_call *call)
{
    if (origin->pipe == NULL) {
        return 0;
    }
    origin->pipe->forgets = true;
    struct hr_text held = {0};
    struct hr_bytes bytes;
    int rc;
    while ((rc = hr_pipe_at(origin->pipe, call, held.length, HR_MIB, &bytes)) == 0 &&
           bytes.size > 0) {
        hr_text_append(&held, bytes.data, bytes.size);
        if (held.has_failed || held.length / 2 > hr_available_memory()) {
            rc = hr_fail(HR_ERROR_SYSTEM, ENOMEM,
                         "a pipe is kept in memory to reach its footer, and this one does not fit");
            break;
        }
    }
    hr_pipe_close(origin->pipe);
    origin->pipe = NULL;
    origin->held = held.data;
    origin->data = (const uint8_t *)held.data;
    origin->size = held.length;
    return rc;
}

void hr_origin_rest(struct hr_origin *origin)
{
    if (origin->is_path && origin->real_path == NULL && !hr_is_url(origin->name)) {
        origin->real_path = realpath(origin->name, NULL); /* the program may change its folder */
    }
    if (origin->real_path != NULL) {
        hr_close(origin->file);
        origin->file = NULL;
    }
}

void hr_origin_free(struct hr_origin *origin)
{
    hr_close(origin->file);
    hr_pipe_close(origin->pipe);
    free(origin->held);
    free(origin->name);
    free(origin->real_path);
}
