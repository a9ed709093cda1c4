/* Writes a layout into drafts or a bucket, from the caller's memory or a snapshot of it, and
 * commits them. */
#include <string.h>

#include "formats/bucket.h"
#include "storage/local_io.h"
#include "transfer/extent_list.h"

struct save {
    struct hr_target target;
    struct hr_folder folder;
    struct hr_layout layout;
    const char *snapshot;    /* NULL to write from the caller's memory */
    struct hr_draft *drafts; /* one for each output, and then the index's */
    size_t draft_count;
    struct hr_object *object; /* in place of the folder and the drafts, for a URL */
    char path[];
};

/* NULL, with a whole error, if it cannot be made. */
static struct save *new_save(const char *path)
{
    if (path == NULL) {
        (void)hr_fail_argument("cannot write: the path is NULL");
        return NULL;
    }
    size_t path_size = strlen(path) + 1;
    struct save *save = calloc(1, sizeof *save + path_size);
    if (save == NULL) {
        (void)hr_fail_no_memory();
        hr_fail_during("write", path);
        return NULL;
    }
    save->folder.fd = -1;
    memcpy(save->path, path, path_size);
    return save;
}

static void free_save(struct save *save)
{
    for (size_t i = 0; i < save->draft_count; i++) {
        hr_draft_discard(&save->drafts[i]);
    }
    free(save->drafts);
    hr_object_free(save->object);
    hr_layout_free(&save->layout);
    hr_folder_close(&save->folder);
    free(save);
}

/* All of them now, so that a lack of descriptors or of permission shows before the long part. */
static int create_drafts(struct save *save)
{
    if (save->object != NULL) {
        return 0;
    }
    const struct hr_output *outputs = save->layout.outputs.items;
    size_t count = save->layout.outputs.count + save->target.is_sharded;
    save->drafts = calloc(save->layout.outputs.count + 1, sizeof *save->drafts);
    if (save->drafts == NULL) {
        return hr_fail_no_memory();
    }
    save->draft_count = count;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = hr_draft_create(&save->drafts[i], &save->folder,
                             i + 1 < count ? outputs[i].name : NULL, save->target.name);
    }
    return rc;
}

static int accept_save(struct hr_series *series, const hr_contents *given, struct save *save)
{
    hr_contents copy;
    const hr_contents *contents = &copy;
    int rc = hr_contents_copy(given, &copy);
    if (rc != 0) {
        return rc;
    }
    struct hr_target *target = &save->target;
    rc = hr_target_find(target, save->path, contents);
    if (rc == 0) {
        rc = hr_layout_make(series, contents, target->is_sharded ? target->shard_prefix : NULL,
                            &save->layout);
    }
    if (rc == 0 && hr_is_url(save->path)) {
        rc = hr_bucket_accept(target, series->options.remote, &save->object);
    } else if (rc == 0) {
        rc = hr_folder_open(&save->folder, target->folder_path,
                            target->is_sharded || (contents->flags & HR_MAKE_FOLDERS) != 0,
                            (contents->flags & HR_NO_SYNC) == 0);
    }
    return rc;
}

static int write_data(struct hr_series *series, const struct save *save,
                      const struct hr_output *output, hr_file *file)
{
    const struct hr_snapshot_item *items = save->layout.items;
    uint64_t offset = output->header.length;
    if (save->snapshot != NULL) {
        const char *data = save->snapshot + items[output->first_item].position;
        return hr_series_move(
            series, hr_arguments_at(HR_WRITE, file, data, output->data_size, offset, NULL), NULL,
            output->data_size);
    }
    struct hr_extent_list list = {.series = series};
    int rc = 0;
    for (size_t i = output->first_item; rc == 0 && i < output->end_item; i++) {
        rc = hr_extent_list_start_buffer(&list, file, items[i].context);
        rc = rc < 0 ? rc : hr_extent_list_add(&list, offset, items[i].nbytes, items[i].data);
        offset += items[i].nbytes;
    }
    return hr_extent_list_finish(&list, rc);
}

static int write_output(struct hr_series *series, const struct save *save,
                        const struct hr_output *output, hr_file *file)
{
    const struct hr_text *header = &output->header;
    /* In memory, reserving would only be a second pass over the pages. */
    int rc = hr_local_is_in_memory(&file->local)
                 ? 0
                 : hr_local_reserve(&file->local, 0, header->length + output->data_size);
    if (rc == 0) {
        struct hr_operation operation = {
            .memory = header->data, .length = header->length, .needed = header->length};
        rc = hr_local_run(&file->local, HR_WRITE, false, &operation, 1);
    }
    return rc == 0 && output->data_size > 0 ? write_data(series, save, output, file) : rc;
}

static int write_draft(struct hr_series *series, const struct save *save, size_t index)
{
    const struct hr_layout *layout = &save->layout;
    const struct hr_output index_output = {.header = layout->index};
    const struct hr_output *output = index < layout->outputs.count
                                         ? (const struct hr_output *)layout->outputs.items + index
                                         : &index_output;
    hr_file *file = NULL;
    int rc = hr_file_open(save->path, &save->drafts[index].fd, "r+", &file);
    if (rc != 0) {
        return rc;
    }
    rc = write_output(series, save, output, file);
    int closed = hr_close(file);
    return closed < 0 ? closed : rc;
}

/* Frees the save. */
static int run_save(struct hr_series *series, void *argument)
{
    struct save *save = argument;
    int rc = hr_series_await_streams(series);
    for (size_t i = 0; rc == 0 && i < save->draft_count; i++) {
        rc = write_draft(series, save, i);
    }
    if (rc == 0 && save->object != NULL) {
        rc = hr_bucket_save(series, &save->target, &save->layout, save->snapshot, save->object);
    } else if (rc == 0) {
        rc = hr_target_commit(&save->target, series, save->drafts, save->draft_count);
    }
    free_save(save);
    return rc;
}

int hr_save(const char *path, const hr_contents *contents, const hr_options *options,
            hr_report *report)
{
    struct save *save = new_save(path);
    if (save == NULL) {
        return hr_last_error()->code;
    }
    struct hr_series series;
    int rc = hr_series_begin(&series, HR_WRITE, options);
    rc = rc < 0 ? rc : hr_report_check(report);
    rc = rc < 0 ? rc : accept_save(&series, contents, save);
    /* Otherwise an older save could end later, and replace this one. */
    rc = rc < 0 ? rc : hr_snapshot_await(&series, false);
    rc = rc < 0 ? rc : create_drafts(save);
    if (rc == 0) {
        rc = run_save(&series, save);
    } else {
        free_save(save);
    }
    return hr_series_end(&series, rc, report) < 0 ? hr_fail_during("write", path) : 0;
}

static int snapshot_and_submit(struct hr_series *series, struct save *save, hr_request **request)
{
    int rc = hr_snapshot_await(series, true);
    if (rc < 0) {
        return rc;
    }
    const struct hr_layout *layout = &save->layout;
    rc = create_drafts(save);
    if (rc == 0) {
        rc = hr_snapshot_take(series, layout->items, layout->item_count, layout->snapshot_size,
                              &save->snapshot);
    }
    if (rc == 0) {
        rc = hr_series_submit(series, save->path,
                              (struct hr_series_task){run_save, hr_snapshot_yield, save}, request);
    }
    if (rc < 0) {
        hr_snapshot_yield();
    }
    return rc;
}

int hr_submit_save(const char *path, const hr_contents *contents, const hr_options *options,
                   hr_request **request)
{
    if (request != NULL) {
        *request = NULL;
    }
    struct save *save = new_save(path);
    if (save == NULL) {
        return hr_last_error()->code;
    }
    struct hr_series series;
    int rc = hr_series_begin(&series, HR_WRITE, options);
    rc = rc < 0 ? rc : accept_save(&series, contents, save);
    rc = rc < 0 ? rc : hr_series_await_streams(&series);
    rc = rc < 0 ? rc : snapshot_and_submit(&series, save, request);
    if (rc == 0) {
        return 0;
    }
    free_save(save);
    hr_series_end(&series, rc, NULL);
    return hr_fail_during("write", path);
}
