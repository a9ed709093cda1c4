#include "save/references.h"

#include <stdio.h>
#include <string.h>

#include "base/location.h"
#include "base/text.h"
#include "input/head.h"

/* A larger JSON file, such as a tokenizer's, is parsed only if it starts like an index. */
#define ALWAYS_PARSED HR_MIB

struct search {
    struct hr_listing *files;
    char real_folder[PATH_MAX]; /* the files' folder, without links; "" in a bucket */
    const char *way_down;       /* from the index to the files: "" if beside it, NULL if unknown */
};

static void drop_at(struct hr_listing *files, size_t place)
{
    free(files->items[place].name);
    free(files->items[place].upload);
    files->items[place] = files->items[--files->count];
}

static void drop(struct hr_listing *files, const char *name)
{
    for (size_t i = files->count; i-- > 0;) {
        if (strcmp(files->items[i].name, name) == 0) {
            drop_at(files, i);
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

/* Also a variant such as model.safetensors.index.fp16.json, or a backup with a further suffix. */
static bool is_surely_index(const char *name)
{
    return strstr(name, HR_SAFETENSORS_SUFFIX ".index.") != NULL;
}

static bool is_never_escaped(const char *name)
{
    while (*name >= ' ' && *name <= '~' && *name != '"' && *name != '\\') {
        name++;
    }
    return *name == '\0';
}

/* The files that an absolute path, or one with escapes, may mean. */
static void drop_lookalikes(struct hr_listing *files, const char *path)
{
    for (size_t i = files->count; i-- > 0;) {
        if (!is_never_escaped(files->items[i].name) || hr_ends_with(path, files->items[i].name)) {
            drop_at(files, i);
        }
    }
}

static void drop_shard(struct search *search, const struct hr_store *store, const char *shard)
{
    const char *way_down = search->way_down;
    if (way_down != NULL && hr_starts_with(shard, way_down)) {
        drop(search->files, shard + strlen(way_down));
    }
    if (store->folder != NULL) {
        drop_by_path(search, store->folder, shard);
    }
}

/*
 * Other loaders may accept an index that we refuse, such as one with Infinity. So each of its
 * strings counts as a shard. Those that the parser has passed end in a zero, and the rest may have
 * escapes.
 */
static void drop_mentioned(struct search *search, const struct hr_store *store, char *text,
                           size_t length)
{
    if (memmem(text, length, "weight_map", strlen("weight_map")) == NULL) {
        return;
    }
    for (char *at = text, *end; at < text + length; at = end + 1) {
        end = strchrnul(at, '"');
        *end = '\0';
        if (hr_ends_with(at, HR_SAFETENSORS_SUFFIX)) {
            at += strncmp(at, "./", 2) == 0 ? 2 : 0;
            drop_shard(search, store, at);
            if (*at == '/' || strchr(at, '\\') != NULL) {
                drop_lookalikes(search->files, at);
            }
        }
    }
}

/* Whether a file that could not be read as an index may still name more files than its text did. */
static bool may_hide_names(const struct hr_store *store, const char *name, uint64_t size, int rc)
{
    switch (-rc) {
    case ENOENT:
    case EISDIR:
    case EINVAL:
        return false;
    case EACCES:
        return strstr(name, "index") != NULL;
    case EBADMSG:
        /* Where a mount cannot rename, it may be half written. */
        return hr_ends_with(name, HR_INDEX_SUFFIX) && (size > HR_MAX_HEADER || store->lacks_rename);
    default:
        return true;
    }
}

/* Leaves the index empty if the file is some other JSON, or is gone. */
static int read_if_index(struct search *search, struct hr_store *store, const char *name,
                         struct hr_index *index)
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
    if (rc == -EBADMSG && index->text != NULL) {
        drop_mentioned(search, store, index->text, head.file_size);
    }
    if (rc < 0) {
        hr_index_free(index);
    }
    return rc < 0 && may_hide_names(store, name, head.file_size, rc) ? hr_fail_within("file", name)
                                                                     : 0;
}

static int search_index(struct search *search, struct hr_store *store, const char *name)
{
    struct hr_index index = {0};
    int rc = read_if_index(search, store, name, &index);
    HR_INDEX_FOR_EACH_SHARD (shard, &index) {
        drop_shard(search, store, shard);
    }
    hr_index_free(&index);
    return rc;
}

/* The parent folder may be anybody's, so an unreadable index there keeps no files here. */
static void search_above(struct search *search, struct hr_store *above, const char *prefix,
                         const char *way_down)
{
    struct hr_listing names = {0};
    search->way_down = way_down;
    above->calls->list(above, prefix, HR_LIST_NAMES, &names);
    for (size_t i = 0; i < names.count; i++) {
        if (is_surely_index(names.items[i].name)) {
            search_index(search, above, names.items[i].name);
        }
    }
    search->way_down = "";
    hr_listing_free(&names);
}

static void search_above_disk(struct search *search, const struct hr_folder *folder)
{
    char path[PATH_MAX];
    hr_folder_path_of(folder, "..", path);
    struct hr_store *above = NULL;
    if (hr_disk_open(path, HR_NO_SYNC, &above) == 0) {
        search_above(search, above, "", NULL);
    }
    hr_store_close(above);
}

/* Only for the usual name, since listing all of that folder could take thousands of requests. */
static void search_above_bucket(struct search *search, const struct hr_save_job *job)
{
    struct hr_target target = job->target;
    char *end = strchr(target.folder_path, '\0');
    if (end[-1] == '/') {
        end[-1] = '\0';
    }
    char *slash = strrchr(target.folder_path, '/');
    if (slash < hr_locate(target.folder_path).path) {
        return;
    }
    char way_down[PATH_MAX + 1];
    snprintf(way_down, sizeof way_down, "%s/", slash + 1);
    slash[1] = '\0';
    struct hr_store *above = NULL;
    if (hr_bucket_open(&target, job->store->call, &above) == 0) {
        search_above(search, above, HR_USUAL_FILE ".index.", way_down);
    }
    hr_store_close(above);
}

int hr_drop_referenced(const struct hr_save_job *job, const char *ignored, struct hr_listing *files)
{
    struct hr_store *store = job->store;
    if (files->count == 0) {
        return 0;
    }
    struct search search = {.files = files, .way_down = ""};
    if (store->folder == NULL) {
        search_above_bucket(&search, job);
        /* A search that was interrupted may have missed an index. */
        if (!hr_call_may_tidy(store->call)) {
            return hr_fail_cancelled();
        }
    } else if (realpath(store->folder->path, search.real_folder) != NULL) {
        search_above_disk(&search, store->folder);
    }
    struct hr_listing names = {0};
    int rc = store->calls->list(store, "", HR_LIST_NAMES, &names);
    for (size_t i = 0; rc == 0 && i < names.count && files->count > 0; i++) {
        const char *name = names.items[i].name;
        if ((hr_is_index_name(name) || is_surely_index(name)) &&
            (ignored == NULL || strcmp(name, ignored) != 0)) {
            rc = search_index(&search, store, name);
        }
    }
    hr_listing_free(&names);
    return rc;
}

int hr_drop_named_by(struct hr_store *store, const char *name, struct hr_listing *files)
{
    struct search search = {.files = files, .way_down = ""};
    return files->count > 0 ? search_index(&search, store, name) : 0;
}
