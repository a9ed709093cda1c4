#include "remote/stores/hub/snapshot.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "remote/stores/hub/failure.h"
#include "storage/folder.h"

/* A tree is parsed for each file that is opened, so a large one serves only for listing. */
#define MAX_TREE_FOR_A_FILE (256 * HR_KIB)
#define MAX_TREE (256 * HR_MIB)

#define WEIGHTS_SUFFIX ".safetensors"
#define INDEX_SUFFIX ".index.json"

/* PART/NAME[/PATH] in the repository's folder. Gives "", which no call finds, if it is too long. */
static void locate(const struct hr_hub *hub, const char *part, const char *name, const char *path,
                   char found[PATH_MAX])
{
    const char *repository = hub->name.repository;
    int first = (int)strcspn(repository, "/");
    bool has_second = repository[first] != '\0';
    int length =
        snprintf(found, PATH_MAX, "%s/%s--%.*s%s%s/%s/%s%s%s", hub->environment.cache,
                 hub->name.kind, first, repository, has_second ? "--" : "",
                 repository + first + has_second, part, name, *path != '\0' ? "/" : "", path);
    if (length >= PATH_MAX || hub->environment.cache[0] == '\0') {
        found[0] = '\0';
    }
}

static void locate_tree(const struct hr_hub *hub, const char *commit, char found[PATH_MAX])
{
    char name[HR_HUB_HASH_MAX + sizeof ".json"];
    snprintf(name, sizeof name, "%s.json", commit);
    locate(hub, "trees", name, "", found);
}

/* The tree's table of files, or NULL. The caller puts it. */
static json_object *read_tree(const struct hr_hub *hub, const char *commit, size_t most)
{
    char path[PATH_MAX];
    locate_tree(hub, commit, path);
    struct hr_text text = {0};
    bool is_read = hr_text_read_file(&text, path, most) == 0 && text.data != NULL;
    json_object *root = is_read ? json_tokener_parse(text.data) : NULL;
    json_object *files = json_object_object_get(root, "files");
    bool is_known = json_object_get_int(json_object_object_get(root, "format_version")) == 1 &&
                    json_object_is_type(files, json_type_object);
    files = is_known ? json_object_get(files) : NULL;
    json_object_put(root);
    free(text.data);
    return files;
}

uint64_t hr_hub_size_in(json_object *entry)
{
    json_object *size = json_object_object_get(entry, "size");
    bool is_size = json_object_is_type(size, json_type_int) && json_object_get_int64(size) >= 0;
    return is_size ? (uint64_t)json_object_get_int64(size) : HR_UNKNOWN;
}

int hr_snapshot_look_up(const struct hr_hub *hub, uint64_t *size)
{
    json_object *files = read_tree(hub, hub->commit, MAX_TREE_FOR_A_FILE);
    json_object *entry = NULL;
    bool is_absent = files != NULL && !json_object_object_get_ex(files, hub->name.path, &entry);
    *size = hr_hub_size_in(entry);
    json_object_put(files);
    char path[PATH_MAX];
    struct stat status;
    locate(hub, "snapshots", hub->commit, hub->name.path, path);
    if (stat(path, &status) == 0) {
        return S_ISDIR(status.st_mode) ? EISDIR : 0;
    }
    locate(hub, ".no_exist", hub->commit, hub->name.path, path);
    return is_absent || (stat(path, &status) == 0 && S_ISREG(status.st_mode)) ? ENOENT : 0;
}

bool hr_snapshot_commit(const struct hr_hub *hub, char commit[HR_HUB_HASH_MAX])
{
    struct hr_text text = {0};
    const char *found = hub->commit;
    if (*found == '\0') {
        char path[PATH_MAX];
        locate(hub, "refs", hub->name.revision, "", path);
        if (hr_text_read_file(&text, path, 2 * (size_t)HR_HUB_HASH_MAX) == 0 && text.data != NULL) {
            text.data[strcspn(text.data, "\r\n")] = '\0';
            found = hr_hub_is_hash(text.data) ? text.data : "";
        }
    }
    memmove(commit, found, strlen(found) + 1);
    free(text.data);
    return *commit != '\0';
}

static bool is_readable_file(const char *path, uint64_t size)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (size == HR_UNKNOWN || size == (uint64_t)status.st_size) && access(path, R_OK) == 0;
}

bool hr_snapshot_has_file(const struct hr_hub *hub, const char *commit)
{
    char path[PATH_MAX];
    locate(hub, "snapshots", commit, hub->name.path, path);
    return is_readable_file(path, HR_UNKNOWN);
}

int hr_snapshot_find_copy(struct hr_object *object, uint64_t size)
{
    const struct hr_hub *hub = hr_hub_of(object);
    char path[PATH_MAX];
    locate(hub, "snapshots", hub->commit, hub->name.path, path);
    bool is_found = hub->commit[0] != '\0' && is_readable_file(path, size);
    if (!is_found && hub->content[0] != '\0') {
        /* Another commit may have the same bytes. */
        locate(hub, "blobs", hub->content, "", path);
        is_found = is_readable_file(path, size);
    }
    object->local_path = is_found ? strdup(path) : NULL;
    return is_found && object->local_path == NULL ? hr_fail_no_memory() : 0;
}

static int note_weights(void *argument, const char *name)
{
    *(bool *)argument |= hr_ends_with(name, WEIGHTS_SUFFIX);
    return 0;
}

static bool has_weights(const char *folder)
{
    bool is_found = false;
    hr_visit_folder(AT_FDCWD, folder, note_weights, &is_found);
    return is_found;
}

bool hr_snapshot_has_other_weights(const struct hr_hub *hub)
{
    char path[PATH_MAX + sizeof INDEX_SUFFIX];
    locate(hub, "snapshots", hub->commit, hub->name.path, path);
    char *slash = strrchr(path, '/');
    if (hub->commit[0] == '\0' || slash == NULL) {
        return false;
    }
    if (hr_ends_with(path, WEIGHTS_SUFFIX INDEX_SUFFIX) ||
        strcmp(slash, "/model" WEIGHTS_SUFFIX) == 0) {
        *slash = '\0';
        return has_weights(path);
    }
    memcpy(strchr(path, '\0'), INDEX_SUFFIX, sizeof INDEX_SUFFIX);
    return is_readable_file(path, HR_UNKNOWN);
}

bool hr_snapshot_can_list(const struct hr_hub *hub, const char *commit)
{
    char path[PATH_MAX];
    locate_tree(hub, commit, path);
    if (is_readable_file(path, HR_UNKNOWN)) {
        return true;
    }
    locate(hub, "snapshots", commit, hub->name.path, path);
    return strcmp(hub->name.kind, "models") == 0 && has_weights(path);
}

/* Visits the file, or once the folder that it lies in. `folders` has those that were visited. */
static int visit_listed(const struct hr_folder_query *query, const char *name, uint64_t size,
                        json_object *folders)
{
    const char *slash = query->is_deep ? NULL : strchr(name, '/');
    if (slash == NULL) {
        return query->visit(query->argument, &(struct hr_folder_entry){.name = name, .size = size});
    }
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - name), name);
    if (json_object_object_get_ex(folders, folder, NULL)) {
        return 0;
    }
    return json_object_object_add(folders, folder, NULL) != 0
               ? hr_fail_no_memory()
               : query->visit(query->argument,
                              &(struct hr_folder_entry){.name = folder, .is_folder = true});
}

json_object *hr_snapshot_tree(const struct hr_hub *hub)
{
    return read_tree(hub, hub->commit, MAX_TREE);
}

int hr_snapshot_list_tree(const struct hr_hub *hub, json_object *files,
                          const struct hr_folder_query *query)
{
    json_object *folders = json_object_new_object();
    int rc = folders != NULL ? 0 : hr_fail_no_memory();
    struct json_object_iterator end = json_object_iter_end(files);
    for (struct json_object_iterator at = json_object_iter_begin(files);
         rc == 0 && !json_object_iter_equal(&at, &end); json_object_iter_next(&at)) {
        const char *path = json_object_iter_peek_name(&at);
        uint64_t size = hr_hub_size_in(json_object_iter_peek_value(&at));
        if (hr_starts_with(path, hub->name.path)) {
            rc = visit_listed(query, path + strlen(hub->name.path), size != HR_UNKNOWN ? size : 0,
                              folders);
        }
    }
    json_object_put(folders);
    return rc;
}

struct walk {
    const struct hr_folder_query *query;
    size_t root_length;
    char path[PATH_MAX]; /* of the folder that is being read, with a final slash */
};

static int visit_cached(void *argument, const char *name)
{
    struct walk *walk = argument;
    size_t length = strlen(walk->path);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) {
        return 0;
    }
    if (length + strlen(name) + sizeof "/" > PATH_MAX) {
        return hr_fail_errno(ENAMETOOLONG);
    }
    char *end = stpcpy(walk->path + length, name);
    struct hr_folder_entry entry = {.name = walk->path + walk->root_length};
    struct stat status;
    int rc = 0;
    entry.is_folder = lstat(walk->path, &status) == 0 && S_ISDIR(status.st_mode);
    if (entry.is_folder && walk->query->is_deep) {
        memcpy(end, "/", sizeof "/");
        rc = hr_visit_folder(AT_FDCWD, walk->path, visit_cached, walk);
    } else if (entry.is_folder || (stat(walk->path, &status) == 0 && S_ISREG(status.st_mode))) {
        entry.size = entry.is_folder ? 0 : (uint64_t)status.st_size;
        rc = walk->query->visit(walk->query->argument, &entry);
    }
    walk->path[length] = '\0';
    return rc;
}

int hr_snapshot_list_files(const struct hr_hub *hub, const struct hr_folder_query *query)
{
    struct walk walk = {.query = query};
    locate(hub, "snapshots", hub->commit, *hub->name.path != '\0' ? hub->name.path : "./",
           walk.path);
    walk.root_length = strlen(walk.path);
    return access(walk.path, F_OK) == 0 ? hr_visit_folder(AT_FDCWD, walk.path, visit_cached, &walk)
                                        : hr_hub_fail_offline();
}
