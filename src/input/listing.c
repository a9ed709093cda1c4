/* The public calls that list and delete files. */
#include "headrace/listing.h"

#include <unistd.h>

#include "base/log.h"
#include "input/folder.h"
#include "remote/stores/stores.h"

static int visit_entries(const char *folder, const struct hr_array *entries,
                         hr_entry_visitor *visit, void *user_data)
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
        goes_on = visit(user_data, &(hr_entry){.size = sizeof(hr_entry),
                                               .name = listed->name,
                                               .path = path,
                                               .nbytes = listed->size,
                                               .modified = listed->modified,
                                               .is_folder = listed->is_folder});
        free(path);
    }
    return 0;
}

int hr_list(const char *folder, const char *prefix, uint64_t flags, const hr_options *options,
            hr_entry_visitor *visit, void *user_data)
{
    prefix = prefix != NULL ? prefix : "";
    if (folder == NULL || visit == NULL || (flags & ~(uint64_t)HR_LIST_DEEP) != 0 ||
        strchr(prefix, '/') != NULL) {
        return hr_fail_argument("cannot list: the folder or the visitor is NULL, a flag is "
                                "unknown, or the prefix has a slash");
    }
    struct hr_call call;
    struct hr_array entries = {0};
    char *pinned = NULL;
    int rc = hr_call_begin(&call, HR_READ, options);
    rc = rc < 0 ? rc : hr_folder_pin(&call, folder, &pinned);
    rc = rc < 0 ? rc : hr_folder_list(&call, pinned, prefix, flags == HR_LIST_DEEP, &entries);
    rc = hr_call_end(&call, rc, NULL);
    rc = rc < 0 ? rc : visit_entries(pinned, &entries, visit, user_data);
    free(pinned);
    hr_array_free_kept(&entries);
    return rc < 0 ? hr_fail_during("list", folder) : 0;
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
    if (rc != -ECHILD) {
        hr_exit_guard_remove(&guard);
    }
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
