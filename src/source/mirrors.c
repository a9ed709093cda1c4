#include "source/mirrors.h"

#include <stdio.h>
#include <string.h>

#include "base/location.h"
#include "base/log.h"
#include "remote/cache/cache.h"
#include "remote/http/digest.h"
#include "remote/stores/stores.h"

struct hr_sources *hr_sources_new(size_t capacity)
{
    return calloc(1, sizeof(struct hr_sources) + (capacity * sizeof(struct hr_source)));
}

void hr_sources_free(struct hr_sources *sources)
{
    for (size_t i = 0; sources != NULL && i < sources->count; i++) {
        const struct hr_source *source = &sources->items[i];
        if (source->file == NULL) {
            hr_object_free(source->object);
        }
        hr_close(source->file);
        if (source->release != NULL) {
            source->release(source->user_data);
        }
    }
    if (sources != NULL) {
        hr_cache_close(sources->cache);
    }
    free(sources);
}

int hr_object_new_for_upload(const char *url, const hr_remote *remote, struct hr_object **object)
{
    return hr_locate(url).scheme == HR_SCHEME_S3
               ? hr_object_new(url, remote, object)
               : hr_fail(HR_ERROR_SYSTEM, EROFS, "of all URLs, only s3:// can be written");
}

static int open_cache(struct hr_sources *sources, const char *name)
{
    const struct hr_object *object = sources->items[0].object;
    struct hr_hex_digest identity;
    int rc = hr_object_identity(object, &identity);
    if (rc != 0) {
        return rc;
    }
    struct hr_hex_digest etag = hr_digest_of_text(object->etag);
    struct hr_cache_key key = {identity.text, etag.text, object->size};
    rc = hr_cache_open(object->access->options[HR_ACCESS_CACHE_DIR], &key, &sources->cache);
    if (rc != 0) {
        return rc;
    }
    int fd = hr_cache_descriptor(sources->cache);
    struct hr_source *source = &sources->items[1];
    source->kind = HR_SOURCE_CACHE;
    rc = hr_file_open(name, &fd, "r", &source->file);
    if (rc < 0) {
        hr_cache_close(sources->cache);
        sources->cache = NULL;
    }
    sources->count += rc == 0;
    return rc;
}

/* A cache only saves time, so a read goes on without it. */
static void consider_cache(struct hr_sources *sources, const char *name)
{
    const struct hr_object *object = sources->items[0].object;
    const char *folder = object->access->options[HR_ACCESS_CACHE_DIR];
    if (folder == NULL || *folder == '\0' || object->head_size == object->size) {
        return;
    }
    if (object->etag[0] == '\0' || strncmp(object->etag, "W/", 2) == 0) {
        snprintf(sources->trouble, sizeof sources->trouble, "the server gives no strong ETag");
    } else if (open_cache(sources, name) < 0) {
        snprintf(sources->trouble, sizeof sources->trouble, "%s", hr_last_error()->cause);
        hr_log(HR_LOG_WARNING, "the cache folder '%s' cannot be used: %s", folder,
               sources->trouble);
    }
}

static int probe(struct hr_object *object, struct hr_call *call)
{
    struct hr_cancel_check cancel = hr_call_cancel_check(call);
    struct hr_exit_guard live;
    hr_exit_guard_add(&live, &call->outcome, false);
    int rc = hr_object_probe(object, &call->settings, &cancel);
    if (rc != -ECHILD) {
        hr_exit_guard_remove(&live);
    }
    return rc;
}

int hr_sources_open_url(hr_file *file, struct hr_call *call, const char *url, const char *mode,
                        const hr_remote *remote)
{
    bool is_read = strcmp(mode, "r") == 0 || strcmp(mode, "rb") == 0;
    if (!is_read && strcmp(mode, "w") != 0 && strcmp(mode, "wb") != 0) {
        return hr_fail_argument("the mode for a URL must be r or w, not '%.16s'", mode);
    }
    struct hr_sources *sources = file->sources = hr_sources_new(2);
    if (sources == NULL) {
        return hr_fail_no_memory();
    }
    file->local.readable = is_read;
    file->local.writable = !is_read;
    struct hr_source *source = &sources->items[sources->count++];
    source->kind = HR_SOURCE_REMOTE;
    if (!is_read) {
        return hr_object_new_for_upload(url, remote, &source->object);
    }
    int rc = hr_object_new(url, remote, &source->object);
    rc = rc != 0 ? rc : probe(source->object, call);
    if (rc == 0) {
        sources->size = source->object->size;
        consider_cache(sources, file->path);
    }
    return rc;
}
