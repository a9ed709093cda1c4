/* Opens an object in the store that its URL names. */
#ifndef HR_REMOTE_STORES_STORES_H
#define HR_REMOTE_STORES_STORES_H

#include "base/location.h"
#include "remote/http/client.h"

extern const struct hr_remote_store hr_http_store, hr_hub_store, hr_s3_store, hr_webhdfs_store;
extern const struct hr_remote_store hr_gcs_store, hr_azure_store;

/* Whether it has one of Azure's schemes, or is the http or https URL of a blob or a container. */
bool hr_azure_serves(const struct hr_location *url);

/* Checks the URL, and sends no request. `remote` may be NULL. */
int hr_object_new(const char *url, const hr_remote *remote, struct hr_object **object);

/* The same for an object that is to be written. */
int hr_object_new_for_upload(const char *url, const hr_remote *remote, struct hr_object **object);

/* The same for a folder, with or without its final slash; see paging.h. A bucket's root is one. */
int hr_object_new_folder(const char *url, const hr_remote *remote, struct hr_object **folder);

/* Whether the URL's store has folders. It sends no request. */
bool hr_url_can_be_listed(const char *url);

/* Whether hr_url_pin may change it. It may be a path. */
bool hr_url_can_move(const char *url);

/* Ignores NULL. */
void hr_object_free(struct hr_object *object);

/*
 * Gives a URL that names what `url` does now, even after a branch of the hub has moved. So do the
 * URLs below it. A path, a pinned URL or another store's is copied, with no request. A pattern or
 * a final slash is kept. The caller frees `pinned`.
 */
int hr_url_pin(const char *url, const hr_remote *remote, const struct hr_settings *settings,
               const struct hr_cancel_check *cancel, char **pinned);

/* Whether its probe begins with a plain ranged GET, which so can run among many beforehand. */
static inline bool hr_object_can_start_early(const struct hr_object *object)
{
    const struct hr_remote_store *store = object->store;
    return store->range_query == NULL && object->local_path == NULL &&
           (store->probes_alone == NULL || !store->probes_alone(object));
}

/* Makes `object->start`, for at least `head_size` bytes. It must be over before the probe. */
int hr_object_prepare_start(struct hr_object *object, uint64_t head_size,
                            const struct hr_settings *settings);

/* Finds the object's size and version, and may keep its first bytes. */
static inline int hr_object_probe(struct hr_object *object, const struct hr_settings *settings,
                                  const struct hr_cancel_check *cancel)
{
    return object->store->probe(object, settings, cancel);
}

/* Whether a read must end with hr_object_confirm, since its replies show no version. */
static inline bool hr_object_needs_confirming(const struct hr_object *object)
{
    return object->store->confirm != NULL;
}

/* Gives -ESTALE if the object has changed since the probe. */
static inline int hr_object_confirm(struct hr_object *object, const struct hr_settings *settings,
                                    const struct hr_cancel_check *cancel)
{
    return object->store->confirm(object, settings, cancel);
}

/* When the open version was written, in nanoseconds since 1970, or 0 if unknown. */
static inline uint64_t hr_object_modified(const struct hr_object *object)
{
    return object->modified_at;
}

#endif
