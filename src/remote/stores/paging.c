#include "remote/stores/paging.h"

#include <string.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/log.h"
#include "remote/http/url.h"
#include "remote/stores/stores.h"

/* S3 gives an empty page for each stretch of deleted keys in a bucket with versions. */
#define MAX_IDLE_PAGES 10000

/* No store has longer names, so only a server that makes folders up gets this far. */
#define MAX_NAME_LENGTH 8192

#define UNLISTABLE "a plain web server cannot be listed, so give each file's own URL"

int hr_fail_unlistable(void)
{
    struct hr_saved_error error;
    hr_error_save(&error);
    hr_error_set(error.kind, -error.code, "%s; " UNLISTABLE, error.cause);
    return error.code;
}

void hr_paging_note(struct hr_paging *paging, const char *name)
{
    paging->last_name = hr_hash_text(HR_HASH_START, name);
}

/* Brent's method finds a cycle of any length: the mark moves at each power of two. */
static int check_progress(struct hr_paging *paging)
{
    uint64_t token = hr_hash_text(HR_HASH_START, paging->next.data);
    if (paging->pages > 0 && token == paging->marked_token) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server's listing repeats a page");
    }
    paging->pages++;
    if ((paging->pages & (paging->pages - 1)) == 0) {
        paging->marked_token = token;
    }
    paging->idle_pages = paging->last_name == paging->last_name_before ? paging->idle_pages + 1 : 0;
    paging->last_name_before = paging->last_name;
    return paging->idle_pages < MAX_IDLE_PAGES
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, EPROTO,
                         "the server's listing has %d pages in a row with nothing new",
                         MAX_IDLE_PAGES);
}

int hr_paging_turn(struct hr_paging *paging, int rc, const struct hr_cancel_check *cancel)
{
    rc = rc < 0 ? rc : hr_text_check(&paging->next);
    if (rc == 0 && paging->next.length > 0) {
        rc = check_progress(paging);
        rc = rc < 0 ? rc : hr_check_cancel(cancel);
        if (rc == 0) {
            return HR_MORE_PAGES;
        }
    }
    free(paging->next.data);
    paging->next = (struct hr_text){0};
    return rc;
}

struct walk {
    const struct hr_object *root;
    const struct hr_folder_query *query;
    struct hr_paging paging;
    const char *below;       /* the path from the root to the folder being listed, or "" */
    struct hr_array folders; /* such paths, each with a final slash, that are to be listed */
};

/* Consoles and Hadoop make empty objects that stand for folders. */
static bool is_marker(const struct hr_folder_entry *entry)
{
    return *entry->name == '\0' || hr_ends_with(entry->name, "/") ||
           (!entry->is_folder && hr_ends_with(entry->name, "_$folder$"));
}

/* A bucket takes an empty step literally, as part of the key. A proxy may resolve dots anywhere. */
static bool may_leave_folder(const struct walk *walk, const char *name)
{
    bool is_bucket = hr_locate(walk->root->url).is_bucket;
    for (const char *step = name;; step++) {
        size_t length = strcspn(step, "/");
        if (length == 0 ? !is_bucket : length <= 2 && strspn(step, ".") == length) {
            return true;
        }
        step += length;
        if (*step == '\0') {
            return false;
        }
    }
}

static int pass_on(struct walk *walk, struct hr_folder_entry entry)
{
    const struct hr_folder_query *query = walk->query;
    bool descends = query->is_deep && walk->root->store->lists_one_level;
    struct hr_text name = {0};
    hr_text_add(&name, walk->below);
    /* A server that ignores the delimiter gives a folder's files in its place. */
    size_t length = query->is_deep ? strlen(entry.name) : strcspn(entry.name, "/");
    hr_text_append(&name, entry.name, length);
    if (entry.name[length] != '\0') {
        entry = (struct hr_folder_entry){.is_folder = true};
    }
    hr_text_add(&name, entry.is_folder && descends ? "/" : "");
    entry.name = name.data;
    int rc = name.length <= MAX_NAME_LENGTH
                 ? hr_text_check(&name)
                 : hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server lists a name that is too long");
    if (rc == 0 && entry.is_folder && descends &&
        (query->skips == NULL || !query->skips(query->skips_argument, name.data))) {
        return hr_array_keep(&walk->folders, name.data);
    }
    if (rc == 0 && name.length > 0 && !(entry.is_folder && query->is_deep)) {
        rc = query->visit(query->argument, &entry);
    }
    free(name.data);
    return rc;
}

static int filter(void *argument, const struct hr_folder_entry *entry)
{
    struct walk *walk = argument;
    hr_paging_note(&walk->paging, entry->name);
    bool is_wanted = *walk->below != '\0' || hr_starts_with(entry->name, walk->query->prefix);
    if (!is_wanted || is_marker(entry)) {
        return 0;
    }
    if (may_leave_folder(walk, entry->name)) {
        hr_log(HR_LOG_WARNING, "the listing of '%s' leaves out a name that could lead out of it",
               walk->root->url);
        return 0;
    }
    return pass_on(walk, *entry);
}

static int list_pages(struct walk *walk, struct hr_object *folder)
{
    struct hr_folder_query query = *walk->query;
    query.prefix = *walk->below == '\0' ? query.prefix : "";
    query.visit = filter;
    query.argument = walk;
    walk->paging = (struct hr_paging){0};
    int rc = HR_MORE_PAGES;
    while (rc == HR_MORE_PAGES) {
        rc = folder->store->list_page(folder, &query, &walk->paging.next);
        rc = hr_paging_turn(&walk->paging, rc, query.cancel);
    }
    return rc;
}

static int list_below(struct walk *walk)
{
    const char *root = walk->root->url;
    struct hr_text url = {0};
    struct hr_object *folder = NULL;
    hr_url_add_child(&url, root, (size_t)(hr_locate(root).path_end - root), walk->below);
    int rc = hr_text_check(&url);
    rc = rc != 0 ? rc : hr_object_new_folder(url.data, walk->root->access, &folder);
    rc = rc != 0 ? rc : list_pages(walk, folder);
    hr_object_free(folder);
    free(url.data);
    /* It has been deleted since its parent was listed. */
    return rc == -ENOENT ? 0 : rc;
}

int hr_object_list(struct hr_object *folder, const struct hr_folder_query *query)
{
    if (folder->store->list_page == NULL) {
        return hr_fail(HR_ERROR_SYSTEM, ENOTSUP, UNLISTABLE);
    }
    struct walk walk = {.root = folder, .query = query, .below = ""};
    int rc = list_pages(&walk, folder);
    while (rc == 0 && walk.folders.count > 0) {
        char *below = ((char **)walk.folders.items)[--walk.folders.count];
        walk.below = below;
        rc = list_below(&walk);
        free(below);
    }
    hr_array_free_kept(&walk.folders);
    return rc;
}
