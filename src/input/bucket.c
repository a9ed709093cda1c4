#include "input/bucket.h"

#include <stdio.h>
#include <string.h>

#include "base/location.h"
#include "remote/stores/s3/listing.h"
#include "remote/stores/stores.h"
#include "source/file.h"

struct collector {
    const char *url;
    int bucket_length; /* of its start, up to the key */
    struct hr_array urls;
};

static int collect(void *argument, const struct hr_bucket_entry *entry)
{
    struct collector *collector = argument;
    /* Consoles and Hadoop make empty objects that stand for folders. */
    if (hr_ends_with(entry->key, "/") || hr_ends_with(entry->key, "_$folder$")) {
        return 0;
    }
    char *url;
    return asprintf(&url, "%.*s%s", collector->bucket_length, collector->url, entry->key) < 0
               ? hr_fail_no_memory()
               : hr_array_keep(&collector->urls, url);
}

/* Lists the keys that start as the collector's URL does. */
static int list(struct collector *collector, struct hr_call *call)
{
    char *any_key;
    if (asprintf(&any_key, "%s-", collector->url) < 0) {
        return hr_fail_no_memory();
    }
    struct hr_object *object;
    int rc = hr_object_new(any_key, call->options.remote, &object);
    free(any_key);
    if (rc != 0) {
        return rc;
    }
    struct hr_bucket_query query = {.prefix = collector->url + collector->bucket_length,
                                    .visit = collect,
                                    .argument = collector,
                                    .is_deep = true};
    struct hr_cancel_check cancel = hr_call_cancel_check(call);
    struct hr_exit_guard guard;
    hr_exit_guard_add(&guard, &call->outcome, false);
    rc = hr_bucket_list(object, &query, &call->settings, &cancel);
    if (rc != -ECHILD) {
        hr_exit_guard_remove(&guard);
    }
    hr_object_free(object);
    return rc;
}

static int add_listed(struct hr_paths *paths, const char *url, struct hr_call *call)
{
    size_t fixed = strcspn(url, "*?[");
    bool lacks_slash = url[fixed] == '\0' && !hr_ends_with(url, "/");
    char *start;
    if (asprintf(&start, "%.*s%s", (int)fixed, url, lacks_slash ? "/" : "") < 0) {
        return hr_fail_no_memory();
    }
    const char *slash = hr_locate(start).path;
    struct collector collector = {.url = start, .bucket_length = (int)(slash + 1 - start)};
    int rc = *slash == '/' ? list(&collector, call)
                           : hr_fail_argument("a bucket's name cannot be a pattern");
    if (rc == 0) {
        size_t root_length = (size_t)(strrchr(start, '/') + 1 - start);
        rc = hr_paths_choose(paths, url, root_length, &collector.urls);
    }
    hr_array_free_kept(&collector.urls);
    free(start);
    return rc;
}

int hr_bucket_expand(struct hr_paths *paths, const char *url, struct hr_call *call, hr_file **file)
{
    if (hr_ends_with(url, "/") || *hr_locate(url).path == '\0') {
        return add_listed(paths, url, call);
    }
    int rc = hr_file_open_in(call, url, "r", call->options.remote, file);
    bool is_pattern = hr_pattern_root_length(url) != SIZE_MAX;
    /* A policy that allows listing only some prefixes answers a missing key with a refusal. */
    if (rc != -ENOENT && rc != -EACCES) {
        return rc < 0 ? rc : hr_paths_expand(paths, url);
    }
    struct hr_saved_error absence;
    hr_error_save(&absence);
    rc = add_listed(paths, url, call);
    return !is_pattern && (rc == -ENOENT || rc == -EACCES) ? hr_error_restore(&absence) : rc;
}
