#include "formats/bucket.h"

#include <string.h>

#include "base/log.h"
#include "formats/index.h"
#include "remote/multipart.h"
#include "remote/url.h"
#include "transfer/sources.h"
#include "transfer/upload.h"

struct saving {
    struct hr_series *series;
    const struct hr_target *target;
    const struct hr_layout *layout;
    const char *snapshot;
    struct hr_object *object;
};

static int object_named(const struct hr_target *target, const char *name, const hr_remote *remote,
                        struct hr_object **object)
{
    struct hr_text url = {0};
    hr_url_add_child(&url, target->folder_path, strlen(target->folder_path), name);
    *object = NULL;
    int rc = hr_text_check(&url);
    rc = rc != 0 ? rc : hr_object_new_for_upload(url.data, remote, object);
    free(url.data);
    return rc;
}

int hr_bucket_accept(const struct hr_target *target, const hr_remote *remote,
                     struct hr_object **object)
{
    return object_named(target, target->name, remote, object);
}

static const struct hr_output *output_at(const struct saving *saving, size_t index)
{
    return (const struct hr_output *)saving->layout->outputs.items + index;
}

static int upload_output(const struct saving *saving, const struct hr_output *output,
                         struct hr_upload *upload)
{
    struct hr_snapshot_item copy = {.nbytes = output->data_size};
    upload->header = output->header.data;
    upload->header_size = output->header.length;
    if (output->data_size > 0) {
        upload->items = saving->layout->items + output->first_item;
        upload->item_count = output->end_item - output->first_item;
    }
    if (output->data_size > 0 && saving->snapshot != NULL) {
        copy.data = saving->snapshot + upload->items->position;
        upload->items = &copy;
        upload->item_count = 1;
    }
    int rc = hr_upload_run(saving->series, upload);
    upload->items = NULL;
    return rc;
}

static int upload_shard(const struct saving *saving, const struct hr_output *output)
{
    struct hr_upload upload = {0};
    int rc = object_named(saving->target, output->name, saving->object->access, &upload.object);
    rc = rc < 0 ? rc : upload_output(saving, output, &upload);
    hr_object_free(upload.object);
    return rc;
}

/* Returns whether the server is worth another try. */
static bool delete_shard(const struct saving *saving, const char *name)
{
    struct hr_saved_error error;
    hr_error_save(&error);
    struct hr_object *object;
    int rc = object_named(saving->target, name, saving->object->access, &object);
    rc = rc < 0 ? rc
                : hr_object_delete(
                      object, &saving->series->settings,
                      hr_tidying_deadline(saving->series->outcome == HR_OUTCOME_CANCELLED));
    if (rc < 0) {
        hr_log(HR_LOG_WARNING, "unused shards such as '%s' in '%s' could not be deleted: %s", name,
               saving->target->folder_path, hr_last_error()->cause);
    }
    hr_object_free(object);
    hr_error_restore(&error);
    return rc == 0;
}

/* One that cannot be read names nothing. */
static void read_old_index(const struct saving *saving, struct hr_index *index)
{
    hr_file *file = NULL;
    int rc =
        hr_file_open_in(saving->series, saving->object->url, "r", saving->object->access, &file);
    rc = rc < 0 ? rc : hr_index_read(file, saving->series, index);
    if (rc < 0) {
        hr_index_free(index);
    }
    /* S3 answers for a missing object with a refusal, unless the keys may list the bucket. */
    if (rc < 0 && rc != -ENOENT && rc != -EACCES && rc != -ECANCELED) {
        hr_log(HR_LOG_WARNING, "the old index '%s' could not be read, so its shards stay: %s",
               saving->object->url, hr_last_error()->cause);
    }
    hr_close(file);
}

static int replace_index(const struct saving *saving, struct hr_upload *upload)
{
    struct hr_index old = {0};
    read_old_index(saving, &old);
    int rc = upload_output(saving, &(struct hr_output){.header = saving->layout->index}, upload);
    const struct hr_placement *placements = old.placements.items;
    bool goes_on = rc == 0;
    for (size_t i = 0; goes_on && i < old.placements.count; i = hr_index_end_of_shard(&old, i)) {
        goes_on = !hr_target_supersedes(saving->target, placements[i].shard) ||
                  delete_shard(saving, placements[i].shard);
    }
    hr_index_free(&old);
    return rc;
}

int hr_bucket_save(struct hr_series *series, const struct hr_target *target,
                   const struct hr_layout *layout, const char *snapshot, struct hr_object *object)
{
    const struct saving saving = {series, target, layout, snapshot, object};
    struct hr_upload last = {.object = object, .commits = true};
    if (!target->is_sharded) {
        return upload_output(&saving, output_at(&saving, 0), &last);
    }
    size_t started = 0;
    int rc = 0;
    while (rc == 0 && started < layout->outputs.count) {
        rc = upload_shard(&saving, output_at(&saving, started++));
    }
    rc = rc < 0 ? rc : replace_index(&saving, &last);
    /* An index that may have arrived needs its shards. */
    bool tidies = rc < 0 && rc != -ECHILD && !last.may_be_done;
    for (size_t i = 0; tidies && i < started; i++) {
        tidies = delete_shard(&saving, output_at(&saving, i)->name);
    }
    return rc;
}
