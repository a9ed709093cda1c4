/* A store that is a folder in an S3 bucket, where an upload is atomic by itself. */
#include <string.h>

#include "base/hash.h"
#include "remote/http/url.h"
#include "remote/stores/s3/headers.h"
#include "remote/stores/s3/listing.h"
#include "remote/stores/s3/multipart.h"
#include "remote/stores/stores.h"
#include "routes/upload/upload.h"
#include "save/assembly.h"
#include "save/packing.h"
#include "source/mirrors.h"

/* Upkeep is every request of a save but its uploads. It soon gives up on a failing server. */
#define UPKEEP_RETRIES 2
#define UPKEEP_TIMEOUT 10

struct bucket {
    struct hr_store store;
    struct hr_object *object; /* the target's */
    hr_remote *for_commit;    /* only this access has the caller's conditions */
    char *url;                /* of the folder, with its final slash */
    struct hr_call upkeep;    /* separate, since it goes on after the point of no return */
    uint64_t gives_up_at;     /* when to stop deleting after a cancel, or 0 */
};

static struct bucket *bucket_of(struct hr_store *store)
{
    return HR_CONTAINER_OF(store, struct bucket, store);
}

static int url_of(const struct bucket *bucket, const char *name, struct hr_text *url)
{
    bool is_folder_itself = strcmp(name, HR_FOLDER_ITSELF) == 0;
    hr_text_append(url, bucket->url, strlen(bucket->url) - is_folder_itself);
    hr_text_add(url, name);
    int rc = hr_text_check(url);
    return rc == 0 && *hr_locate(url->data).path == '\0' ? hr_fail_errno(ENOENT) : rc;
}

static int object_named(const struct bucket *bucket, const char *name, struct hr_object **object)
{
    struct hr_text url = {0};
    *object = NULL;
    int rc = url_of(bucket, name, &url);
    rc = rc != 0 ? rc : hr_object_new(url.data, bucket->object->access, object);
    free(url.data);
    return rc;
}

static bool may_go_on(void *argument, uint64_t nbytes)
{
    (void)nbytes;
    return hr_call_may_tidy(((struct bucket *)argument)->store.call);
}

struct collector {
    const char *folder; /* the start of its keys */
    struct hr_listing *listing;
};

static int collect(void *argument, const struct hr_bucket_entry *entry)
{
    const struct collector *collector = argument;
    if (!hr_starts_with(entry->key, collector->folder)) {
        return 0;
    }
    const char *name = entry->key + strlen(collector->folder);
    return *name != '\0' && strchr(name, '/') == NULL
               ? hr_listing_add(collector->listing, name, entry->upload, entry->modified)
               : 0;
}

static int query_bucket(struct bucket *bucket, const struct hr_bucket_query *query)
{
    struct hr_cancel_check cancel = hr_call_cancel_check(&bucket->upkeep);
    return hr_bucket_list(bucket->object, query, &bucket->upkeep.settings, &cancel);
}

static int query_folder(struct bucket *bucket, const char *prefix, struct hr_bucket_query query)
{
    struct hr_text key = {0};
    hr_text_add(&key, hr_locate(bucket->url).path + 1);
    hr_text_add(&key, prefix);
    query.prefix = key.data;
    int rc = hr_text_check(&key);
    rc = rc < 0 ? rc : query_bucket(bucket, &query);
    free(key.data);
    return rc;
}

static int list(struct hr_store *store, const char *prefix, enum hr_listing_kind kind,
                struct hr_listing *listing)
{
    struct bucket *bucket = bucket_of(store);
    struct collector collector = {hr_locate(bucket->url).path + 1, listing};
    struct hr_bucket_query query = {
        .lists_uploads = kind == HR_LIST_UPLOADS, .visit = collect, .argument = &collector};
    size_t count_before = listing->count;
    int rc = query_folder(bucket, prefix, query);
    /* MinIO lists no uploads by a prefix, but does list those of the whole bucket. */
    if (rc == 0 && query.lists_uploads && *prefix == '\0' && listing->count == count_before &&
        bucket->object->access->options[HR_ACCESS_ENDPOINT] != NULL) {
        query.prefix = "";
        query.is_deep = true;
        rc = query_bucket(bucket, &query);
    }
    return rc;
}

static int open_file(struct hr_store *store, const char *name, hr_file **file)
{
    struct bucket *bucket = bucket_of(store);
    struct hr_text url = {0};
    int rc = url_of(bucket, name, &url);
    rc = rc != 0 ? rc
                 : hr_file_open_in(&bucket->upkeep, url.data, "r", bucket->object->access, file);
    free(url.data);
    return rc;
}

static int look(struct hr_store *store, const char *name, struct hr_entry_status *status)
{
    hr_file *file = NULL;
    int rc = open_file(store, name, &file);
    if (rc == 0) {
        const struct hr_object *object = file->mirrors->items[0].object;
        *status = (struct hr_entry_status){
            .modified = hr_file_modified(file),
            .version = hr_hash_text(hr_hash_text(HR_HASH_START, object->etag), object->modified)};
    }
    hr_close(file);
    return rc;
}

static int upload_empty(struct bucket *bucket, struct hr_call *call, const char *name)
{
    struct hr_upload upload = {0};
    int rc = object_named(bucket, name, &upload.object);
    rc = rc < 0 ? rc : hr_upload_run(call, &upload);
    hr_object_free(upload.object);
    return rc;
}

static bool is_unstopped(void *stop, uint64_t nbytes)
{
    (void)nbytes;
    return !hr_latch_is_open(stop);
}

/* A PUT would bring back a lease that another save has deleted, and its holder would not know. */
static int renew(struct bucket *bucket, const char *name, const struct hr_latch *stop)
{
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = is_unstopped;
    options.user_data = (void *)stop;
    struct hr_call call;
    struct hr_text url = {0};
    hr_file *file = NULL;
    int rc = hr_call_begin(&call, HR_WRITE, &options);
    call.settings = bucket->upkeep.settings;
    rc = rc < 0 ? rc : url_of(bucket, name, &url);
    rc = rc != 0 ? rc : hr_file_open_in(&call, url.data, "r", bucket->object->access, &file);
    rc = rc < 0 ? rc : upload_empty(bucket, &call, name);
    hr_close(file);
    free(url.data);
    return hr_call_end(&call, rc, NULL);
}

static int touch(struct hr_store *store, const char *name, const struct hr_latch *stop)
{
    struct bucket *bucket = bucket_of(store);
    if (stop != NULL) {
        return renew(bucket, name, stop);
    }
    struct hr_call *call =
        store->call->outcome == HR_OUTCOME_SUCCEEDED ? &bucket->upkeep : store->call;
    return upload_empty(bucket, call, name);
}

static int remove_object(struct hr_store *store, const char *name, const char *upload)
{
    struct bucket *bucket = bucket_of(store);
    bool is_cancelled = store->call->outcome == HR_OUTCOME_CANCELLED ||
                        bucket->upkeep.outcome == HR_OUTCOME_CANCELLED;
    if (is_cancelled && bucket->gives_up_at == 0) {
        bucket->gives_up_at = hr_tidying_deadline(true);
    }
    struct hr_cancel_check cancel = hr_call_cancel_check(&bucket->upkeep);
    struct hr_object *object;
    int rc = object_named(bucket, name, &object);
    if (rc == 0) {
        rc = hr_object_delete(object, upload, &bucket->upkeep.settings,
                              is_cancelled ? bucket->gives_up_at : hr_tidying_deadline(false),
                              &cancel);
    }
    hr_object_free(object);
    return rc;
}

static void close_bucket(struct hr_store *store)
{
    struct bucket *bucket = bucket_of(store);
    hr_object_free(bucket->object);
    hr_remote_free(bucket->for_commit);
    free(bucket->url);
    free(bucket);
}

static int read_packing(void *packing, uint64_t offset, char *bytes, size_t count)
{
    return hr_packing_read(packing, offset, bytes, count);
}

/* Says what the output is made of. end_output must follow, also after a failure. */
static int begin_output(struct hr_save_job *job, const struct hr_output *output,
                        struct hr_upload *upload)
{
    struct hr_array stretches = {0};
    struct hr_packing *packing = NULL;
    int rc = hr_assembly_list(job, output, &stretches);
    rc = rc == 0 && output->is_packed ? hr_packing_begin(job, output, &packing) : rc;
    if (packing != NULL) {
        upload->coding = (struct hr_upload_coding){read_packing, packing, hr_packing_size(packing)};
    }
    upload->items = stretches.items;
    upload->item_count = stretches.count;
    upload->uncounted = output->frame.length;
    return rc;
}

static void end_output(const struct hr_save_job *job, const struct hr_upload *upload)
{
    hr_packing_end(job, upload->coding.coder);
    free((void *)upload->items);
}

static int upload_output(struct hr_save_job *job, const struct hr_output *output,
                         struct hr_upload *upload)
{
    int rc = begin_output(job, output, upload);
    rc = rc < 0 ? rc : hr_upload_run(job->store->call, upload);
    end_output(job, upload);
    return rc;
}

static int add_shards(struct hr_save_job *job, size_t *started)
{
    const struct hr_output *outputs = hr_layout_outputs(&job->layout);
    size_t count = job->layout.outputs.count;
    struct hr_upload *uploads = calloc(count + 1, sizeof *uploads);
    if (uploads == NULL) {
        return hr_fail_no_memory();
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = object_named(bucket_of(job->store), outputs[i].name, &uploads[i].object);
        rc = rc < 0 ? rc : begin_output(job, &outputs[i], &uploads[i]);
    }
    rc = rc == 0 && count > 0 ? hr_upload_run_all(job->store->call, uploads, count) : rc;
    for (size_t i = 0; i < count; i++) {
        *started += uploads[i].has_begun;
        end_output(job, &uploads[i]);
        hr_object_free(uploads[i].object);
    }
    free(uploads);
    return rc;
}

static int add(struct hr_save_job *job, const struct hr_output *output)
{
    struct hr_upload upload = {0};
    int rc = object_named(bucket_of(job->store), output->name, &upload.object);
    rc = rc < 0 ? rc : upload_output(job, output, &upload);
    hr_object_free(upload.object);
    return rc;
}

static int may_commit(void *job)
{
    int rc = hr_commit_check(job);
    return rc == HR_OVERTAKEN ? hr_fail_errno(EALREADY) : rc;
}

static int commit(struct hr_save_job *job, const struct hr_output *output)
{
    /* An object of its own, since the condition is not for the store's other requests. */
    struct hr_upload upload = {.may_commit = may_commit, .argument = job, .commits = true};
    const struct bucket *bucket = bucket_of(job->store);
    int rc = hr_object_new(bucket->object->url, bucket->for_commit, &upload.object);
    if (rc == 0 && !job->target.replaces) {
        rc = hr_remote_set_header(upload.object->access, "If-None-Match", "*");
    }
    rc = rc != 0 ? rc : upload_output(job, output, &upload);
    hr_object_free(upload.object);
    job->may_be_committed = upload.may_be_done;
    return rc == -EALREADY ? HR_OVERTAKEN : rc;
}

static const struct hr_store_calls calls = {list,  look,          open_file,
                                            touch, remove_object, close_bucket};
static const struct hr_writer_calls writer = {NULL, add, commit, add_shards};

int hr_bucket_open(const struct hr_target *target, struct hr_call *call, struct hr_store **store)
{
    struct bucket *bucket = calloc(1, sizeof *bucket);
    if (bucket == NULL) {
        return hr_fail_no_memory();
    }
    *store = &bucket->store;
    bucket->store = (struct hr_store){
        .calls = &calls, .writer = &writer, .call = call, .reading = &bucket->upkeep};
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = may_go_on;
    options.user_data = bucket;
    int rc = hr_call_begin(&bucket->upkeep, HR_READ, &options);
    struct hr_settings *settings = &bucket->upkeep.settings;
    *settings = call->settings;
    settings->require_gds = false;
    settings->remote_retries = hr_min(settings->remote_retries, UPKEEP_RETRIES);
    settings->remote_timeout = hr_min(settings->remote_timeout, UPKEEP_TIMEOUT);
    struct hr_text url = {0};
    hr_url_add_child(&url, target->folder_path, strlen(target->folder_path), target->name);
    bucket->url = url.data;
    rc = rc < 0 ? rc : hr_text_check(&url);
    rc = rc != 0 ? rc : hr_object_new_for_upload(url.data, call->options.remote, &bucket->object);
    rc = rc != 0 ? rc : hr_remote_new(bucket->object->access, &bucket->for_commit);
    if (rc != 0) {
        return rc;
    }
    hr_s3_drop_conditions(bucket->object->access);
    size_t folder_length = hr_url_folder_length(url.data);
    bucket->url[folder_length] = '\0';
    bucket->store.id = hr_folder_id_of_url(bucket->url, folder_length);
    /* Not by its host name, which changes once the process learns the bucket's region. */
    const char *endpoint = bucket->object->access->options[HR_ACCESS_ENDPOINT];
    bucket->store.address = hr_hash_number(
        bucket->store.id, endpoint != NULL ? hr_folder_id_of_url(endpoint, strlen(endpoint)) : 0);
    return 0;
}

static int note_entry(void *is_found, const struct hr_bucket_entry *entry)
{
    (void)entry;
    *(bool *)is_found = true;
    return 0;
}

int hr_bucket_exists(struct hr_store *store, bool *exists)
{
    *exists = false;
    int rc = query_folder(
        bucket_of(store), "",
        (struct hr_bucket_query){.wants_any = true, .visit = note_entry, .argument = exists});
    if (rc == 0 || rc == -ECANCELED || rc == -ECHILD) {
        return rc;
    }
    /* Without a listing, only the files that would hide a save can be looked for. */
    struct hr_entry_status status;
    *exists = look(store, HR_USUAL_INDEX, &status) == 0 || look(store, HR_USUAL_FILE, &status) == 0;
    return hr_call_check(store->call);
}
