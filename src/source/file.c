#include "source/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/thread.h"
#include "headrace/remote.h"
#include "remote/stores/stores.h"
#include "source/mirrors.h"
#include "source/probes.h"

static pthread_mutex_t claim_lock = PTHREAD_MUTEX_INITIALIZER;

static void reset_claim_lock(void)
{
    pthread_mutex_init(&claim_lock, NULL);
}
HR_RESET_AFTER_FORK(reset_claim_lock)

static void start_afresh(hr_file *file)
{
    hr_job_group_init(&file->jobs);
    file->staging = (struct hr_arena_share){0};
    pthread_mutex_init(&file->pins_lock, NULL);
    hr_list_init(&file->pins);
    atomic_store(&file->pin_count, 0);
    pthread_mutex_init(&file->writes_lock, NULL);
    file->last_write = NULL;
    atomic_store(&file->fork_generation, hr_fork_generation());
}

void hr_file_claim_for_process(hr_file *file)
{
    if (atomic_load(&file->fork_generation) == hr_fork_generation()) {
        return;
    }
    pthread_mutex_lock(&claim_lock);
    if (atomic_load(&file->fork_generation) != hr_fork_generation()) {
        hr_local_reset_locks(&file->local);
        start_afresh(file);
    }
    pthread_mutex_unlock(&claim_lock);
}

hr_file *hr_file_stand_in(const char *name)
{
    size_t name_size = strlen(name) + 1;
    hr_file *file = malloc(sizeof *file + name_size);
    if (file != NULL) {
        *file =
            (hr_file){.references = 1,
                      .local = {.fd = -1, .mappable_fd = -1, .direct_fd = -1, .readable = true}};
        start_afresh(file);
        memcpy(file->path, name, name_size);
    }
    return file;
}

int hr_file_open(const char *name, const int *fd, const char *mode, hr_file **opened)
{
    if (name == NULL || mode == NULL || opened == NULL) {
        return hr_fail_argument("cannot open: the path, the mode or the result's address is NULL");
    }
    *opened = NULL;
    hr_file *file = hr_file_stand_in(name);
    int rc;
    if (file == NULL) {
        rc = hr_fail_no_memory();
    } else if (fd != NULL) {
        rc = hr_local_open_fd(&file->local, *fd, mode);
    } else {
        rc = hr_local_open(&file->local, name, mode);
    }
    if (rc < 0) {
        free(file);
        return hr_fail_during("open", name);
    }
    *opened = file;
    return 0;
}

int hr_file_of_object(const char *url, struct hr_object *object, bool is_read, hr_file **opened)
{
    hr_file *file = hr_file_stand_in(url);
    if (file != NULL) {
        hr_redact(url, file->path, strlen(url) + 1);
    } else {
        hr_object_free(object);
    }
    int rc = file != NULL ? hr_mirrors_adopt(file, object, is_read) : hr_fail_no_memory();
    if (rc < 0) {
        hr_close(file);
        return hr_fail_during("open", url);
    }
    *opened = file;
    return 0;
}

int hr_file_open_url(struct hr_call *call, const char *url, uint64_t head_size,
                     const hr_remote *remote, hr_file **opened)
{
    struct hr_probe probe = {.url = url, .head_size = head_size};
    *opened = NULL;
    int rc = hr_probes_run(call, remote, &probe, 1);
    rc = rc < 0 ? hr_fail_during("open", url) : hr_probe_open(&probe, opened);
    hr_probes_clear(&probe, rc != -ECHILD);
    return rc;
}

int hr_file_open_in(struct hr_call *call, const char *path, const char *mode,
                    const hr_remote *remote, hr_file **opened)
{
    if (!hr_is_url(path)) {
        return hr_file_open(path, NULL, mode, opened);
    }
    if (strcmp(mode, "r") == 0 || strcmp(mode, "rb") == 0) {
        return hr_file_open_url(call, path, 0, remote, opened);
    }
    *opened = NULL;
    struct hr_object *object = NULL;
    int rc = strcmp(mode, "w") == 0 || strcmp(mode, "wb") == 0
                 ? hr_object_new_for_upload(path, remote, &object)
                 : hr_fail_argument("the mode for a URL must be r or w, not '%.16s'", mode);
    return rc < 0 ? hr_fail_during("open", path) : hr_file_of_object(path, object, false, opened);
}

int hr_open_with(const char *path, const char *mode, const hr_options *options, hr_file **file)
{
    if (!hr_is_url(path) || mode == NULL || file == NULL) {
        return hr_file_open(path, NULL, mode, file);
    }
    *file = NULL;
    struct hr_call call;
    int rc = hr_call_begin(&call, HR_READ, options);
    rc = rc < 0 ? rc : hr_file_open_in(&call, path, mode, call.options.remote, file);
    return hr_call_end(&call, rc, NULL) < 0 ? hr_fail_during("open", path) : 0;
}

int hr_open(const char *path, const char *mode, hr_file **file)
{
    return hr_open_with(path, mode, NULL, file);
}

int hr_open_fd(int fd, const char *mode, hr_file **file)
{
    char name[32];
    snprintf(name, sizeof name, "<descriptor %d>", fd);
    return hr_file_open(name, &fd, mode, file);
}

hr_file *hr_file_retain(hr_file *file)
{
    atomic_fetch_add(&file->references, 1);
    return file;
}

int hr_close(hr_file *file)
{
    if (file == NULL || atomic_fetch_sub(&file->references, 1) > 1) {
        return 0;
    }
    hr_cufile_detach(file->cufile);
    hr_mirrors_free(file->mirrors);
    int rc = hr_local_close(&file->local) < 0 ? hr_fail_during("close", file->path) : 0;
    free(file);
    return rc;
}

int hr_file_measure(const hr_file *file, uint64_t *size)
{
    if (file->mirrors == NULL) {
        return hr_local_size(&file->local, size);
    }
    *size = file->mirrors->size;
    return 0;
}

uint64_t hr_file_modified(const hr_file *file)
{
    struct stat status;
    if (file->mirrors != NULL) {
        return hr_object_modified(file->mirrors->items[0].object);
    }
    return fstat(file->local.fd, &status) == 0 ? hr_nanoseconds(status.st_mtim) : 0;
}

int hr_file_size(hr_file *file, uint64_t *size)
{
    if (file == NULL || size == NULL) {
        return hr_fail_argument("hr_file_size was given NULL");
    }
    return hr_file_measure(file, size) < 0 ? hr_fail_during("measure", file->path) : 0;
}

int hr_sync(hr_file *file)
{
    if (file == NULL) {
        return hr_fail_argument("hr_sync was given NULL");
    }
    /* An upload is durable once it has completed, and a device may store nothing. */
    return file->mirrors == NULL && hr_sync_descriptor(file->local.fd, !file->local.is_regular) < 0
               ? hr_fail_during("sync", file->path)
               : 0;
}
