#include "source/mirrors.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "remote/cache/cache.h"
#include "remote/http/digest.h"
#include "remote/stores/stores.h"

struct hr_mirrors *hr_mirrors_new(size_t capacity)
{
    return calloc(1, sizeof(struct hr_mirrors) + (capacity * sizeof(struct hr_mirror)));
}

void hr_mirrors_free(struct hr_mirrors *mirrors)
{
    if (mirrors == NULL) {
        return;
    }
    for (size_t i = 0; i < mirrors->count; i++) {
        const struct hr_mirror *mirror = &mirrors->items[i];
        if (mirror->file == NULL) {
            hr_object_free(mirror->object);
        }
        hr_close(mirror->file);
        if (mirror->release != NULL) {
            mirror->release(mirror->user_data);
        }
    }
    hr_cache_close(mirrors->cache);
    free(mirrors);
}

static int open_cache(struct hr_mirrors *mirrors, const char *name)
{
    const struct hr_object *object = mirrors->items[0].object;
    struct hr_hex_digest identity;
    int rc = hr_object_identity(object, &identity);
    if (rc != 0) {
        return rc;
    }
    struct hr_hex_digest etag = hr_digest_of_text(object->etag);
    struct hr_cache_key key = {identity.text, etag.text, object->size};
    rc = hr_cache_open(object->access->options[HR_ACCESS_CACHE_DIR], &key, &mirrors->cache);
    if (rc != 0) {
        return rc;
    }
    int fd = hr_cache_descriptor(mirrors->cache);
    struct hr_mirror *mirror = &mirrors->items[1];
    mirror->kind = HR_MIRROR_CACHE;
    rc = hr_file_open(name, &fd, "r", &mirror->file);
    if (rc < 0) {
        hr_cache_close(mirrors->cache);
        mirrors->cache = NULL;
    }
    mirrors->count += rc == 0;
    return rc;
}

/* A cache only saves time, so a read goes on without it. */
static void consider_cache(struct hr_mirrors *mirrors, const char *name)
{
    const struct hr_object *object = mirrors->items[0].object;
    const char *folder = object->access->options[HR_ACCESS_CACHE_DIR];
    if (folder == NULL || *folder == '\0' || object->head_size == object->size) {
        return;
    }
    if (object->etag[0] == '\0' || strncmp(object->etag, "W/", 2) == 0) {
        snprintf(mirrors->trouble, sizeof mirrors->trouble, "the server gives no strong ETag");
    } else if (hr_access_customer_key(object->access) != NULL) {
        snprintf(mirrors->trouble, sizeof mirrors->trouble,
                 "a copy would be readable without the customer key");
    } else if (open_cache(mirrors, name) < 0) {
        snprintf(mirrors->trouble, sizeof mirrors->trouble, "%s", hr_last_error()->cause);
        hr_log(HR_LOG_WARNING, "the cache folder '%s' cannot be used: %s", folder,
               mirrors->trouble);
    }
}

/* The handle becomes a local file's, and keeps the URL as its name. */
static int open_local_copy(hr_file *file)
{
    struct hr_mirrors *mirrors = file->mirrors;
    struct hr_local unopened = file->local;
    int rc = hr_local_open(&file->local, mirrors->items[0].object->local_path, "r");
    if (rc < 0) {
        file->local = unopened;
        return rc;
    }
    file->mirrors = NULL;
    hr_mirrors_free(mirrors);
    return 0;
}

int hr_mirrors_adopt(hr_file *file, struct hr_object *object, bool is_read)
{
    struct hr_mirrors *mirrors = file->mirrors = hr_mirrors_new(2);
    if (mirrors == NULL) {
        hr_object_free(object);
        return hr_fail_no_memory();
    }
    file->local.readable = is_read;
    file->local.writable = !is_read;
    mirrors->items[mirrors->count++] =
        (struct hr_mirror){.kind = HR_MIRROR_REMOTE, .object = object};
    if (is_read && object->local_path != NULL) {
        return open_local_copy(file);
    }
    if (is_read) {
        mirrors->size = object->size;
        consider_cache(mirrors, file->path);
    }
    return 0;
}
