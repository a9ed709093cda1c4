#include "dataset/files.h"

#include <string.h>

#include "base/resources.h"
#include "call/steps.h"
#include "dataset/names.h"
#include "headrace/remote.h"

/* Each file may take three descriptors, and the program needs its own. */
#define DESCRIPTOR_SHARE 8
#define MAX_KEPT_OPEN 4096

/* By all calls and scans. */
static atomic_long kept_open;

static long descriptors_to_keep(void)
{
    return (long)hr_clamp(hr_descriptor_limit() / DESCRIPTOR_SHARE, 1, MAX_KEPT_OPEN);
}

/* A pipe's `read` may be called only on this thread. */
static int take_origins(struct hr_files *files, struct hr_call *call)
{
    files->items = calloc(files->origins.count, sizeof *files->items);
    if (files->items == NULL) {
        return hr_fail_no_memory();
    }
    files->count = files->origins.count;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < files->count; i++) {
        struct hr_origin *origin = (struct hr_origin *)files->origins.items + i;
        files->items[i] = (struct hr_dataset_file){.data.origin = origin, .group_end = SIZE_MAX};
        files->has_urls |= hr_is_url(origin->name);
        rc = hr_origin_hold(origin, call);
        files->blamed = rc < 0 ? &files->items[i].data : NULL;
    }
    return rc;
}

int hr_files_list(struct hr_files *files, const hr_input *inputs, size_t count,
                  struct hr_call *call)
{
    struct hr_paths paths = {.usual = files->format->usual, .are_tables = true};
    int rc = hr_origins_list(inputs, count, call, &paths, &files->origins);
    files->left_out = paths.left_out;
    paths.left_out = NULL;
    hr_paths_free(&paths);
    return rc < 0 ? rc : take_origins(files, call);
}

static bool takes_descriptor(const struct hr_origin *origin)
{
    return origin->is_path && !hr_is_url(origin->name);
}

static bool may_keep_open(struct hr_dataset_file *file)
{
    file->is_kept_open = atomic_fetch_add(&kept_open, 1) < descriptors_to_keep();
    kept_open -= !file->is_kept_open;
    return file->is_kept_open;
}

static int read_footer(struct hr_files *files, struct hr_dataset_file *file, struct hr_call *call)
{
    struct hr_data_file *data = &file->data;
    int rc = hr_origin_open(data->origin, call);
    rc = rc < 0 ? rc : hr_origin_hold(data->origin, call);
    if (rc < 0) {
        return rc;
    }
    data->size = data->origin->size;
    if (file->planned_size != 0 && file->planned_size != data->size) {
        return hr_fail(HR_ERROR_SYSTEM, ESTALE, "it has changed since its parts were planned");
    }
    file->is_open = true;
    rc = files->format->open(data, call, files->timestamp_scale);
    return rc < 0 ? rc : hr_names_index(file);
}

static int open_and_visit(struct hr_files *files, struct hr_dataset_file *file,
                          struct hr_call *call, struct hr_file_visitor visitor)
{
    if (file->is_ruled_out) {
        return 0;
    }
    struct hr_data_file *data = &file->data;
    bool rests = data->rests;
    data->rests = false;
    int rc = 0;
    if (!file->is_open) {
        rc = read_footer(files, file, call);
        rests = takes_descriptor(data->origin) && (rc < 0 || !may_keep_open(file));
    }
    if (rc == 0 && visitor.visit != NULL) {
        rc = visitor.visit(visitor.argument, file, call);
    }
    data->rests = rests;
    if (rests) {
        hr_origin_rest(data->origin);
    }
    return rc;
}

static bool is_error_of_opening(void)
{
    const char *operation = hr_last_error()->operation;
    return operation != NULL && strcmp(operation, "open") == 0;
}

struct round {
    struct hr_files *files;
    size_t first;
    struct hr_file_visitor visitor;
    pthread_mutex_t lock; /* for the blame */
};

/* The earliest file is blamed, as its error is the one that is kept. */
static int open_one(void *argument, size_t index, struct hr_call *step)
{
    struct round *round = argument;
    struct hr_files *files = round->files;
    struct hr_dataset_file *file = &files->items[round->first + index];
    int rc = open_and_visit(files, file, step, round->visitor);
    if (rc < 0) {
        pthread_mutex_lock(&round->lock);
        if (files->blamed == NULL || &file->data < files->blamed) {
            files->blamed = &file->data;
            files->failed_to_open = is_error_of_opening();
        }
        pthread_mutex_unlock(&round->lock);
    }
    return rc;
}

int hr_files_open(struct hr_files *files, size_t first, size_t end, struct hr_call *call,
                  struct hr_file_visitor visitor)
{
    size_t wanted = 0;
    for (size_t i = first; i < end; i++) {
        wanted += !files->items[i].is_ruled_out;
    }
    if (wanted > 1) {
        const struct hr_settings *settings = &call->settings;
        unsigned threads = files->has_urls ? hr_remote_step_threads(settings)
                                           : (unsigned)hr_min(hr_settings_threads(settings),
                                                              (uint64_t)descriptors_to_keep());
        struct round round = {files, first, visitor, PTHREAD_MUTEX_INITIALIZER};
        files->blamed = NULL;
        return hr_call_run_steps(call, end - first, threads, open_one, &round);
    }
    int rc = 0;
    for (size_t i = first; rc == 0 && i < end; i++) {
        rc = open_and_visit(files, &files->items[i], call, visitor);
        files->blamed = rc < 0 ? &files->items[i].data : NULL;
    }
    return rc;
}

static void close_footer(const struct hr_files *files, struct hr_dataset_file *file)
{
    if (file->is_open) {
        kept_open -= file->is_kept_open;
        files->format->close(&file->data);
        hr_schema_free(&file->data.schema);
        free(file->columns);
        free(file->sources);
        free(file->portions.items);
        *file = (struct hr_dataset_file){.data.origin = file->data.origin,
                                         .is_ruled_out = file->is_ruled_out,
                                         .first_group = file->first_group,
                                         .group_end = file->group_end,
                                         .planned_size = file->planned_size};
    }
}

void hr_files_close(struct hr_files *files, size_t first, size_t end)
{
    for (struct hr_dataset_file *file = files->items + first; file < files->items + end; file++) {
        if (file->is_open && takes_descriptor(file->data.origin)) {
            hr_origin_rest(file->data.origin);
        }
        close_footer(files, file);
    }
}

int hr_files_blame(const struct hr_files *files)
{
    const struct hr_data_file *file = files->blamed;
    if (file == NULL && files->count == 1) {
        file = &files->items->data;
    }
    return file == NULL || is_error_of_opening()
               ? hr_last_error()->code
               : hr_fail_during(files->failed_to_open ? "open" : "read", file->origin->name);
}

void hr_files_free(struct hr_files *files)
{
    for (size_t i = 0; i < files->count; i++) {
        close_footer(files, &files->items[i]);
    }
    for (size_t i = 0; i < files->origins.count; i++) {
        hr_origin_free((struct hr_origin *)files->origins.items + i);
    }
    free(files->origins.items);
    free(files->items);
    free(files->left_out);
}
