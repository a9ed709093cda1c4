/*
 * Reads the cache of the hub's own client, and never writes it. For each repository it has:
 *   refs/REVISION          the commit that the revision last stood for
 *   blobs/HASH             a file's bytes, which get that name only once they are whole
 *   snapshots/COMMIT/PATH  a link to a blob
 *   .no_exist/COMMIT/PATH  a mark that the commit has no such file
 *   trees/COMMIT.json      all of the commit's files with their sizes, from newer clients
 */
#ifndef HR_REMOTE_STORES_HUB_SNAPSHOT_H
#define HR_REMOTE_STORES_HUB_SNAPSHOT_H

#include <json-c/json.h>

#include "remote/stores/hub/hub.h"

/* The commit that is known, or else the one in refs/. False if there is neither. */
bool hr_snapshot_commit(const struct hr_hub *hub, char commit[HR_HUB_HASH_MAX]);

/*
 * Gives ENOENT or EISDIR if the cache shows that the path is no file of the commit, or else 0.
 * `size` is the file's true one, or HR_UNKNOWN.
 */
int hr_snapshot_look_up(const struct hr_hub *hub, uint64_t *size);

/* Whether a file of any size stands for the path. */
bool hr_snapshot_has_file(const struct hr_hub *hub, const char *commit);

/* Whether the path is one that a search for a checkpoint would try, beside cached weights. */
bool hr_snapshot_has_other_weights(const struct hr_hub *hub);

/* Sets `local_path` if the cache has the file, with that size unless it is HR_UNKNOWN. */
int hr_snapshot_find_copy(struct hr_object *object, uint64_t size);

/*
 * Whether the cache can stand in for the hub's listing of the path. A snapshot may lack any of its
 * files, which would silently shorten a table. So it needs a tree, or safetensors files, whose
 * index would show the loss.
 */
bool hr_snapshot_can_list(const struct hr_hub *hub, const char *commit);

/* The commit's table of files, or NULL if the cache has none. The caller puts it. */
json_object *hr_snapshot_tree(const struct hr_hub *hub);

/* The size in a tree's entry, as the cache and the API both have it, or HR_UNKNOWN. */
uint64_t hr_hub_size_in(json_object *entry);

/* Lists the folder from that table. */
int hr_snapshot_list_tree(const struct hr_hub *hub, json_object *files,
                          const struct hr_folder_query *query);

/* Lists those of the folder's files that the cache has. */
int hr_snapshot_list_files(const struct hr_hub *hub, const struct hr_folder_query *query);

#endif
