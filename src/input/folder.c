#include "input/folder.h"

#include <fts.h>
#include <sys/stat.h>

#include "remote/http/url.h"
#include "remote/stores/paging.h"
#include "remote/stores/stores.h"

static int collect(void *entries, const struct hr_folder_entry *entry)
{
    size_t name_size = strlen(entry->name) + 1;
    struct hr_listed *listed = malloc(sizeof *listed + name_size);
    if (listed != NULL) {
        listed->size = entry->is_folder ? 0 : entry->size;
        listed->modified = entry->modified;
        listed->is_folder = entry->is_folder;
        memcpy(listed->name, entry->name, name_size);
    }
    return hr_array_keep(entries, listed);
}

static int list_remote(struct hr_call *call, const char *url, const struct hr_folder_query *query)
{
    struct hr_object *folder;
    int rc = hr_object_new_folder(url, call->options.remote, &folder);
    if (rc != 0) {
        return rc;
    }
    struct hr_exit_guard guard;
    hr_exit_guard_add(&guard, &call->outcome, false);
    rc = hr_object_list(folder, query);
    if (rc != -ECHILD) {
        hr_exit_guard_remove(&guard);
    }
    hr_object_free(folder);
    return rc;
}

int hr_folder_pin(struct hr_call *call, const char *path, char **pinned)
{
    struct hr_cancel_check cancel = hr_call_cancel_check(call);
    struct hr_exit_guard guard;
    hr_exit_guard_add(&guard, &call->outcome, false);
    int rc = hr_url_pin(path, call->options.remote, &call->settings, &cancel, pinned);
    if (rc != -ECHILD) {
        hr_exit_guard_remove(&guard);
    }
    return rc;
}

static int take_local(FTS *tree, FTSENT *found, size_t root_length,
                      const struct hr_folder_query *query)
{
    int info = found->fts_info;
    bool is_root = found->fts_level == FTS_ROOTLEVEL;
    bool is_wanted = found->fts_level != 1 || hr_starts_with(found->fts_name, query->prefix);
    if (!is_root && (!is_wanted || !query->is_deep)) {
        fts_set(tree, found, FTS_SKIP);
    }
    if (is_wanted && (info == FTS_DNR || info == FTS_ERR || info == FTS_NS)) {
        bool is_gone = !is_root && found->fts_errno == ENOENT;
        (void)hr_fail_errno(found->fts_errno);
        return is_gone   ? 0
               : is_root ? -found->fts_errno
                         : hr_fail_within("listing", found->fts_path);
    }
    if (is_root) {
        return info == FTS_D || info == FTS_DP
                   ? 0
                   : hr_fail_errno(info == FTS_SLNONE ? ENOENT : ENOTDIR);
    }
    bool is_folder = info == FTS_D || info == FTS_DC;
    if (!is_wanted || (is_folder ? query->is_deep : info != FTS_F)) {
        return 0;
    }
    const char *name = found->fts_path + root_length;
    return query->visit(query->argument,
                        &(struct hr_folder_entry){name + strspn(name, "/"), is_folder,
                                                  (uint64_t)found->fts_statp->st_size,
                                                  hr_nanoseconds(found->fts_statp->st_mtim)});
}

static int list_local(struct hr_call *call, const char *path, const struct hr_folder_query *query)
{
    size_t root_length = strlen(path);
    while (root_length > 0 && path[root_length - 1] == '/') {
        root_length--;
    }
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (tree == NULL) {
        return hr_fail_errno(errno);
    }
    int rc = 0;
    while (rc == 0) {
        errno = 0;
        FTSENT *found = fts_read(tree);
        if (found == NULL) {
            rc = errno != 0 ? hr_fail_errno(errno) : 0;
            break;
        }
        rc = take_local(tree, found, root_length, query);
        rc = rc < 0 ? rc : hr_call_check(call);
    }
    fts_close(tree);
    return rc;
}

/* A bucket may have an object and a folder of one name. */
static int compare_entries(const void *one, const void *other)
{
    const struct hr_listed *a = *(struct hr_listed *const *)one;
    const struct hr_listed *b = *(struct hr_listed *const *)other;
    int order = strcmp(a->name, b->name);
    return order != 0 ? order : a->is_folder - b->is_folder;
}

/* Pages may overlap, and a file that was listed twice would have its rows read twice. */
static void sort_uniquely(struct hr_array *entries)
{
    hr_array_sort(entries, 0, sizeof(void *), compare_entries);
    void **items = (void **)entries->items;
    size_t kept = 0;
    for (size_t i = 0; i < entries->count; i++) {
        if (kept > 0 && compare_entries((void *)&items[kept - 1], (void *)&items[i]) == 0) {
            free(items[i]);
        } else {
            items[kept++] = items[i];
        }
    }
    entries->count = kept;
}

int hr_folder_list(struct hr_call *call, const char *folder, const char *prefix, bool is_deep,
                   struct hr_array *entries)
{
    struct hr_cancel_check cancel = hr_call_cancel_check(call);
    struct hr_folder_query query = {prefix, is_deep, collect, entries, &call->settings, &cancel};
    int rc =
        hr_is_url(folder) ? list_remote(call, folder, &query) : list_local(call, folder, &query);
    if (rc == 0) {
        sort_uniquely(entries);
    }
    return rc;
}

char *hr_folder_child(const char *folder, const char *name)
{
    struct hr_text child = {0};
    if (hr_is_url(folder)) {
        hr_url_add_child(&child, folder, (size_t)(hr_locate(folder).path_end - folder), name);
    } else {
        hr_text_format(&child, "%s%s%s", folder, hr_ends_with(folder, "/") ? "" : "/", name);
    }
    if (child.has_failed) {
        free(child.data);
        return NULL;
    }
    return child.data;
}
