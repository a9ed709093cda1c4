#include "save/references.h"

#include <string.h>

#include "formats/head.h"

/* A larger JSON file is parsed only if it starts like an index. A tokenizer's has many megabytes.
 */
#define ALWAYS_PARSED HR_MIB

struct search {
    struct hr_listing *files;
    char real_folder[PATH_MAX]; /* theirs, with no links in it; "" in a bucket */
};

static void drop(struct hr_listing *files, const char *name)
{
    for (size_t i = files->count; i-- > 0;) {
        if (strcmp(files->items[i].name, name) == 0) {
            free(files->items[i].name);
            free(files->items[i].upload);
            files->items[i] = files->items[--files->count];
        }
    }
}

/* The shard may be a link to one of the files, or lie in a folder below the index's. */
static void drop_by_path(struct search *search, const struct hr_folder *folder, const char *shard)
{
    char path[PATH_MAX];
    char real[PATH_MAX];
    hr_folder_path_of(folder, shard, path);
    char *slash = realpath(path, real) != NULL ? strrchr(real, '/') : NULL;
    if (slash != NULL) {
        *slash = '\0';
        if (strcmp(real, search->real_folder) == 0) {
            drop(search->files, slash + 1);
        }
    }
}

/* Such as a backup that is called model.safetensors.index.json.old. */
static bool is_surely_index(const char *name)
{
    return strstr(name, HR_INDEX_SUFFIX) != NULL;
}

/* Leaves the index empty if the file is some other JSON, or is gone. */
static int read_if_index(struct hr_store *store, const char *name, struct hr_index *index)
{
    hr_file *file = NULL;
    struct hr_head head = {0};
    int rc = store->calls->open(store, name, &file);
    rc = rc < 0 ? rc : hr_head_read(file, store->reading, &head);
    if (rc == 0 && (is_surely_index(name) || head.file_size <= ALWAYS_PARSED ||
                    strstr(head.bytes, "\"weight_map\"") != NULL ||
                    strstr(head.bytes, "\"metadata\"") != NULL)) {
        rc = hr_index_read(file, store->reading, index);
    }
    hr_close(file);
    /* Other loaders may accept what we refuse, such as Infinity. */
    bool is_meant_as_index =
        hr_ends_with(name, HR_INDEX_SUFFIX) ||
        (index->text != NULL &&
         memmem(index->text, head.file_size, "weight_map", strlen("weight_map")) != NULL);
    if (rc < 0) {
        hr_index_free(index);
    }
    bool is_no_index =
        rc == -ENOENT || rc == -EISDIR || rc == -EINVAL || (rc == -EBADMSG && !is_meant_as_index);
    return rc < 0 && !is_no_index ? hr_fail_within("file", name) : 0;
}

static int search_index(struct search *search, struct hr_store *store, const char *name,
                        bool is_beside)
{
    struct hr_index index = {0};
    int rc = read_if_index(store, name, &index);
    HR_INDEX_FOR_EACH_SHARD (shard, &index) {
        if (is_beside) {
            drop(search->files, shard);
        }
        if (store->folder != NULL) {
            drop_by_path(search, store->folder, shard);
        }
    }
    hr_index_free(&index);
    return rc;
}

/* That folder may be anybody's, so what cannot be read there is no reason to keep files here. */
static void search_above(struct search *search, const struct hr_folder *folder)
{
    char path[PATH_MAX];
    hr_folder_path_of(folder, "..", path);
    struct hr_store *above = NULL;
    struct hr_listing names = {0};
    if (hr_disk_open(path, HR_NO_SYNC, &above) == 0) {
        above->calls->list(above, "", HR_LIST_NAMES, &names);
    }
    for (size_t i = 0; i < names.count; i++) {
        if (is_surely_index(names.items[i].name)) {
            search_index(search, above, names.items[i].name, false);
        }
    }
    hr_listing_free(&names);
    hr_store_close(above);
}

int hr_drop_referenced(struct hr_store *store, const char *ignored, struct hr_listing *files)
{
    if (files->count == 0) {
        return 0;
    }
    struct search search = {.files = files};
    if (store->folder != NULL && realpath(store->folder->path, search.real_folder) != NULL) {
        search_above(&search, store->folder);
    }
    struct hr_listing names = {0};
    int rc = store->calls->list(store, "", HR_LIST_NAMES, &names);
    for (size_t i = 0; rc == 0 && i < names.count && files->count > 0; i++) {
        const char *name = names.items[i].name;
        if ((hr_is_index_name(name) || is_surely_index(name)) &&
            (ignored == NULL || strcmp(name, ignored) != 0)) {
            rc = search_index(&search, store, name, true);
        }
    }
    hr_listing_free(&names);
    return rc;
}
