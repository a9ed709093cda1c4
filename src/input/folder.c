#include "input/folder.h"

#include <fts.h>
#include <sys/stat.h>

#include "remote/http/url.h"
#include "remote/stores/paging.h"
#include "remote/stores/stores.h"

struct hr_listed *hr_listed_new(const char *name, uint64_t size, uint64_t modified)
{
    size_t name_size = strlen(name) + 1;
    struct hr_listed *listed = malloc(sizeof *listed + name_size);
    if (listed != NULL) {
        *listed = (struct hr_listed){.size = size, .modified = modified};
        memcpy(listed->name, name, name_size);
    }
    return listed;
}

static int collect(void *entries, const struct hr_folder_entry *entry)
{
    struct hr_listed *listed =
        hr_listed_new(entry->name, entry->is_folder ? 0 : entry->size, entry->modified);
    if (listed != NULL) {
        listed->is_folder = entry->is_folder;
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
    hr_exit_guard_remove(&guard);
    hr_object_free(folder);
    return rc;
}

static int take_local(FTS *tree, FTSENT *found, size_t root_length,
                      const struct hr_folder_query *query)
{
    int info = found->fts_info;
    bool has_failed = info == FTS_DNR || info == FTS_ERR || info == FTS_NS;
    if (found->fts_level == FTS_ROOTLEVEL) {
        int errnum = info == FTS_SLNONE ? ENOENT : ENOTDIR;
        return info == FTS_D || info == FTS_DP
                   ? 0
                   : hr_fail_errno(has_failed ? found->fts_errno : errnum);
    }
    bool is_wanted = found->fts_level > 1 || hr_starts_with(found->fts_name, query->prefix);
    if (!is_wanted || !query->is_deep) {
        fts_set(tree, found, FTS_SKIP);
    }
    if (is_wanted && has_failed && found->fts_errno != ENOENT) {
        (void)hr_fail_errno(found->fts_errno);
        return hr_fail_within("listing", found->fts_path);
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
int hr_listed_compare(const void *one, const void *other)
{
    const struct hr_listed *a = *(struct hr_listed *const *)one;
    const struct hr_listed *b = *(struct hr_listed *const *)other;
    int order = strcmp(a->name, b->name);
    return order != 0 ? order : a->is_folder - b->is_folder;
}

/* For bsearch: whether a file's name is that of an entry's folder, or of one above it. */
static int compare_to_folder(const void *name, const void *entry)
{
    const char *path = (*(struct hr_listed *const *)entry)->name;
    size_t length = strlen(name);
    int order = strncmp(name, path, length);
    return order != 0 ? order : '/' - (unsigned char)path[length];
}

/*
 * Pages may overlap, and a file that was listed twice would have its rows read twice. Some tools
 * mark a folder with an empty object of its name. Only the `count` entries from here on are valid.
 */
static bool is_needless(struct hr_listed *const *entries, size_t count)
{
    const struct hr_listed *entry = entries[0];
    if (count > 1 && strcmp(entry->name, entries[1]->name) == 0 &&
        (entry->is_folder == entries[1]->is_folder || entry->size == 0)) {
        return true;
    }
    return entry->size == 0 && !entry->is_folder &&
           bsearch(entry->name, (const void *)entries, count, sizeof(void *), compare_to_folder) !=
               NULL;
}

static void sort_and_sift(struct hr_array *entries)
{
    hr_array_sort(entries, 0, sizeof(void *), hr_listed_compare);
    struct hr_listed **items = (struct hr_listed **)entries->items;
    size_t kept = 0;
    for (size_t i = 0; i < entries->count; i++) {
        if (is_needless(items + i, entries->count - i)) {
            free(items[i]);
        } else {
            items[kept++] = items[i];
        }
    }
    entries->count = kept;
}

int hr_folder_list(struct hr_call *call, const char *folder,
                   const struct hr_listing_request *request, struct hr_array *entries)
{
    struct hr_cancel_check cancel = hr_call_cancel_check(call);
    struct hr_folder_query query = {.prefix = request->prefix,
                                    .is_deep = request->is_deep,
                                    .visit = collect,
                                    .argument = entries,
                                    .settings = &call->settings,
                                    .cancel = &cancel,
                                    .skips = request->skips,
                                    .skips_argument = request->skips_argument};
    int rc =
        hr_is_url(folder) ? list_remote(call, folder, &query) : list_local(call, folder, &query);
    if (rc == 0) {
        sort_and_sift(entries);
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
