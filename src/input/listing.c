/* The public calls that list and delete files. */
#include "headrace/listing.h"

#include <unistd.h>

#include "base/log.h"
#include "input/urls.h"
#include "remote/http/url.h"
#include "remote/stores/stores.h"
#include "source/url_pins.h"

static hr_list_entry entry_of(const struct hr_listed *listed, const char *name, const char *path)
{
    return (hr_list_entry){.size = sizeof(hr_list_entry),
                           .name = name,
                           .path = path,
                           .nbytes = listed->size,
                           .modified = listed->modified,
                           .is_folder = listed->is_folder};
}

static int visit_entries(const char *folder, const struct hr_array *entries, hr_list_visitor *visit,
                         void *user_data)
{
    bool goes_on = true;
    for (size_t i = 0; goes_on && i < entries->count; i++) {
        const struct hr_listed *listed = hr_listed_at(entries, i);
        /* A key may have one, but a caller that joins it to a path would land at the root. */
        if (listed->name[0] == '/') {
            hr_log(HR_LOG_WARNING, "the listing of '%s' leaves out a name that starts with a slash",
                   folder);
            continue;
        }
        char *path = hr_folder_child(folder, listed->name);
        if (path == NULL) {
            return hr_fail_no_memory();
        }
        hr_list_entry entry = entry_of(listed, listed->name, path);
        goes_on = visit(user_data, &entry);
        free(path);
    }
    return 0;
}

int hr_list(const char *folder, const char *prefix, uint64_t flags, const hr_options *options,
            hr_list_visitor *visit, void *user_data)
{
    prefix = prefix != NULL ? prefix : "";
    if (folder == NULL || visit == NULL || (flags & ~(uint64_t)HR_LIST_DEEP) != 0 ||
        strchr(prefix, '/') != NULL) {
        return hr_fail_argument("cannot list: the folder or the visitor is NULL, a flag is "
                                "unknown, or the prefix has a slash");
    }
    struct hr_call call;
    struct hr_array entries = {0};
    struct hr_listing_request request = {.prefix = prefix, .is_deep = flags == HR_LIST_DEEP};
    char *pinned = NULL;
    int rc = hr_call_begin(&call, HR_READ, options);
    rc = rc < 0 ? rc : hr_url_pin_in(&call, NULL, folder, &pinned);
    rc = rc < 0 ? rc : hr_folder_list(&call, pinned, &request, &entries);
    rc = hr_call_end(&call, rc, NULL);
    rc = rc < 0 ? rc : visit_entries(pinned, &entries, visit, user_data);
    free(pinned);
    hr_array_free_kept(&entries);
    return rc < 0 ? hr_fail_during("list", folder) : 0;
}

/* A file that was given by itself is named by its last name. */
static int write_name(const char *path, size_t root_length, bool is_one_file, struct hr_text *name)
{
    struct hr_location location = hr_locate(path);
    const char *start = path + (is_one_file ? hr_url_folder_length(path) : root_length);
    start += hr_starts_with(start, "./") ? strlen("./") : 0;
    start += strspn(start, "/");
    name->length = 0;
    hr_text_append(name, start, (size_t)(location.path_end - start));
    if (location.scheme != HR_SCHEME_NONE && !location.is_bucket) {
        hr_url_decode(name, false);
    }
    return hr_text_check(name);
}

static int visit_files(const struct hr_paths *paths, bool is_one_file, hr_list_visitor *visit,
                       void *user_data)
{
    struct hr_text name = {0};
    int rc = 0;
    bool goes_on = true;
    for (size_t i = 0; goes_on && i < paths->found.count; i++) {
        const struct hr_listed *file = hr_listed_at(&paths->found, i);
        rc = write_name(file->name, strnlen(file->name, paths->root_length), is_one_file, &name);
        hr_list_entry entry = entry_of(file, name.data, file->name);
        goes_on = rc == 0 && visit(user_data, &entry);
    }
    free(name.data);
    return rc;
}

int hr_find_files(const char *path, const hr_options *options, hr_list_visitor *visit,
                  void *user_data)
{
    if (path == NULL || visit == NULL) {
        return hr_fail_argument("cannot list: the path or the visitor is NULL");
    }
    struct hr_call call;
    struct hr_paths paths = {0};
    struct hr_expansion expansion = {0};
    int rc = hr_call_begin(&call, HR_READ, options);
    rc = rc < 0 ? rc : hr_paths_expand_any(&paths, path, &call, false, &expansion);
    if (rc == 0 && expansion.is_one_file && !hr_is_url(path) && access(path, F_OK) < 0) {
        rc = hr_fail_errno(errno);
    }
    hr_close(expansion.file);
    rc = hr_call_end(&call, rc, NULL);
    rc = rc < 0 ? rc : visit_files(&paths, expansion.is_one_file, visit, user_data);
    hr_paths_free(&paths);
    return rc < 0 ? hr_fail_during("list", path) : 0;
}

static int remove_object(struct hr_call *call, const char *url)
{
    struct hr_exchange exchange = {.settings = &call->settings, .method = "DELETE"};
    int rc = hr_object_new_for_upload(url, call->options.remote, &exchange.object);
    if (rc != 0) {
        return rc;
    }
    struct hr_cancel_check cancel = hr_call_cancel_check(call);
    struct hr_exit_guard guard;
    hr_exit_guard_add(&guard, &call->outcome, false);
    rc = hr_exchange_run(&exchange, &cancel);
    hr_exit_guard_remove(&guard);
    rc = rc == -ENOENT && exchange.reply.status != 0 ? 0 : rc;
    hr_reply_clear(&exchange.reply);
    hr_object_free(exchange.object);
    return rc;
}

int hr_remove(const char *path, const hr_options *options)
{
    if (path == NULL) {
        return hr_fail_argument("cannot remove: the path is NULL");
    }
    struct hr_call call;
    int rc = hr_call_begin(&call, HR_WRITE, options);
    if (rc == 0 && hr_is_url(path)) {
        rc = remove_object(&call, path);
    } else if (rc == 0 && unlink(path) < 0 && errno != ENOENT) {
        rc = hr_fail_errno(errno);
    }
    return hr_call_end(&call, rc, NULL) < 0 ? hr_fail_during("remove", path) : 0;
}
