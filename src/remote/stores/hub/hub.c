/* The Hugging Face hub. An object stays with one commit, so its bytes never change. */
#include "remote/stores/hub/hub.h"

#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/log.h"
#include "remote/http/url.h"
#include "remote/stores/hub/account.h"
#include "remote/stores/hub/failure.h"
#include "remote/stores/hub/snapshot.h"
#include "remote/stores/stores.h"

/* A cached file's size is checked against the cache's tree, or else by the hub if it is at hand. */
static int consult_cache(struct hr_object *object)
{
    struct hr_hub *hub = hr_hub_of(object);
    uint64_t size;
    hub->known_error = hr_snapshot_look_up(hub, &size);
    hub->is_listed = size != HR_UNKNOWN;
    bool can_ask = !hub->environment.is_offline && hr_hub_has_named_commit(hub);
    return !hub->is_listed && can_ask ? 0 : hr_snapshot_find_copy(object, size);
}

/* Beside the option `token`, an Authorization header is for another server. */
static void drop_others_headers(hr_remote *access)
{
    const char *token = access->options[HR_ACCESS_TOKEN];
    hr_access_drop_foreign_headers(access, "");
    if (token != NULL && *token != '\0') {
        hr_remote_set_header(access, "authorization", NULL);
    }
}

static int open_object(struct hr_object *object)
{
    struct hr_hub *hub = object->state = calloc(1, sizeof *hub);
    if (hub == NULL) {
        return hr_fail_no_memory();
    }
    hub->size = HR_UNKNOWN;
    drop_others_headers(object->access);
    int rc = hr_hub_parse(object->url, &hub->name);
    rc = rc != 0 ? rc : hr_hub_read_environment(object->access, &hub->environment);
    if (rc != 0) {
        return rc;
    }
    const char *token = object->access->options[HR_ACCESS_TOKEN];
    hub->account = hr_hash_text(hr_hash_text(HR_HASH_START, hub->environment.endpoint),
                                token != NULL ? token : "");
    if (hr_hub_is_hash(hub->name.revision)) {
        memcpy(hub->commit, hub->name.revision, sizeof hub->commit);
    } else if (hub->environment.is_offline) {
        hr_snapshot_commit(hub, hub->commit);
    }
    if (*hub->name.path == '\0' || hr_ends_with(hub->name.path, "/")) {
        hub->known_error = EISDIR;
        return 0;
    }
    return hub->commit[0] != '\0' ? consult_cache(object) : 0;
}

/* `parameters` are a request to the repository's API, with its path. NULL asks for the file. */
static void address(const struct hr_object *object, const char *parameters, struct hr_text *url)
{
    const struct hr_hub *hub = hr_hub_of(object);
    const struct hr_hub_name *name = &hub->name;
    hr_url_add(url, hub->environment.endpoint, HR_ESCAPE_STRAYS);
    if (parameters != NULL) {
        hr_text_format(url, "/api/%s/%s/%s", name->kind, name->repository, parameters);
        return;
    }
    if (strcmp(name->kind, "models") != 0) {
        hr_text_format(url, "/%s", name->kind);
    }
    hr_text_format(url, "/%s/resolve/", name->repository);
    hr_url_add(url, hub->commit[0] != '\0' ? hub->commit : name->revision, HR_ESCAPE_VALUE);
    hr_text_add(url, "/");
    hr_url_add(url, name->path, HR_ESCAPE_PATH);
}

static void add_headers(const struct hr_object *object, const char *method, const char *parameters,
                        struct hr_text *headers)
{
    (void)method;
    (void)parameters;
    const char *token = object->access->options[HR_ACCESS_TOKEN];
    hr_access_add_headers(object->access, headers);
    if (token != NULL && *token != '\0') {
        hr_text_format(headers, "authorization:Bearer %s\n", token);
    }
}

struct hr_settings hr_hub_impatient(const struct hr_hub *hub, const struct hr_settings *settings)
{
    struct hr_settings impatient = *settings;
    impatient.remote_retries = 0;
    impatient.remote_timeout = hr_min(settings->remote_timeout, hub->environment.patience);
    return impatient;
}

/* Whether the error leaves open what the hub has, and is not the caller's own doing. */
static bool is_inconclusive(int rc)
{
    return rc < 0 && rc != -ENOENT && rc != -EISDIR && rc != -ECANCELED && rc != -EINTR &&
           rc != -ECHILD && rc != -ENOMEM;
}

bool hr_hub_gives_way(const struct hr_hub *hub, int rc)
{
    if (is_inconclusive(rc)) {
        hr_log(HR_LOG_WARNING, "the hub's cache answers for %s, and may be out of date: %s",
               hub->name.repository, hr_last_error()->cause);
    }
    return is_inconclusive(rc);
}

static int pin(struct hr_object *object, const struct hr_settings *settings,
               const struct hr_cancel_check *cancel, struct hr_text *url)
{
    const struct hr_hub *hub = hr_hub_of(object);
    int rc = hr_hub_find_commit(object, settings, cancel);
    bool has_slash = *hub->name.path != '\0' || hr_ends_with(object->url, "/");
    hr_text_append(url, object->url, (size_t)(hub->name.repository_end - object->url));
    hr_text_format(url, "@%s%s%s", hub->commit, has_slash ? "/" : "", hub->name.path);
    return rc;
}

/* Headrace's own cache knows a file by its content, whatever its commit and its target. */
static int finish_probe(struct hr_object *object)
{
    const struct hr_hub *hub = hr_hub_of(object);
    if (hub->size != HR_UNKNOWN && hub->size != object->size) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "its size is not the one that the hub states");
    }
    free(object->target);
    object->target = NULL;
    hr_text_format(&object->cache_name, "hub %s\n", hub->environment.endpoint);
    if (hub->content[0] == '\0') {
        hr_text_format(&object->cache_name, "%s/%s/%s", hub->name.kind, hub->name.repository,
                       hub->name.path);
    }
    int rc = hr_text_check(&object->cache_name);
    return rc != 0 || hub->size != HR_UNKNOWN ? rc : hr_snapshot_find_copy(object, object->size);
}

/* With a copy in the cache, a hub that does not answer at once is done without. */
static int probe_or_fall_back(struct hr_object *object, const char *cached,
                              const struct hr_settings *settings,
                              const struct hr_cancel_check *cancel)
{
    struct hr_hub *hub = hr_hub_of(object);
    struct hr_settings impatient = hr_hub_impatient(hub, settings);
    int rc = hr_http_store.probe(object, &impatient, cancel);
    if (object->local_path != NULL || !is_inconclusive(rc)) {
        return rc;
    }
    if (!hub->has_answered && hr_hub_gives_way(hub, rc)) {
        memcpy(hub->commit, cached, strlen(cached) + 1);
        hr_hub_note_commit(hub, false);
        consult_cache(object);
    }
    return object->local_path != NULL ? 0 : hr_http_store.probe(object, settings, cancel);
}

/* A search for a checkpoint tries names that it may not have, and must get past them to the cache.
 */
static int probe_a_guess(struct hr_object *object, const struct hr_settings *settings,
                         const struct hr_cancel_check *cancel)
{
    const struct hr_hub *hub = hr_hub_of(object);
    struct hr_settings impatient = hr_hub_impatient(hub, settings);
    int rc = hr_http_store.probe(object, &impatient, cancel);
    if (object->local_path != NULL || !is_inconclusive(rc) || rc == -EACCES) {
        return rc;
    }
    return !hub->has_answered && hr_hub_gives_way(hub, rc)
               ? hr_hub_fail_uncached()
               : hr_http_store.probe(object, settings, cancel);
}

/* The hub is at hand if it has just named the commit, and a tree leaves nothing to guess. */
static bool is_a_guess(const struct hr_hub *hub)
{
    return !hub->is_listed && !hr_hub_has_named_commit(hub) && hr_snapshot_has_other_weights(hub);
}

static bool has_fallback(const struct hr_hub *hub, char commit[HR_HUB_HASH_MAX])
{
    return hr_snapshot_commit(hub, commit) && hr_snapshot_has_file(hub, commit);
}

static bool probes_alone(const struct hr_object *object)
{
    char commit[HR_HUB_HASH_MAX];
    return has_fallback(hr_hub_of(object), commit) || is_a_guess(hr_hub_of(object));
}

/* The hub's first reply names the commit, so a file by itself needs no request to pin it. */
static int probe(struct hr_object *object, const struct hr_settings *settings,
                 const struct hr_cancel_check *cancel)
{
    const struct hr_hub *hub = hr_hub_of(object);
    char cached[HR_HUB_HASH_MAX];
    int rc = 0;
    if (object->local_path == NULL && has_fallback(hub, cached)) {
        rc = probe_or_fall_back(object, cached, settings, cancel);
    } else if (object->local_path == NULL) {
        rc = (is_a_guess(hub) ? probe_a_guess : hr_http_store.probe)(object, settings, cancel);
    }
    if (object->local_path != NULL) {
        return rc == -EALREADY ? 0 : rc;
    }
    return rc != 0 ? rc : finish_probe(object);
}

const struct hr_remote_store hr_hub_store = {.open = open_object,
                                             .address = address,
                                             .add_headers = add_headers,
                                             .prepare = hr_hub_prepare,
                                             .review = hr_hub_review,
                                             .explain = hr_hub_explain,
                                             .probe = probe,
                                             .probes_alone = probes_alone,
                                             .list_page = hr_hub_list_page,
                                             .pin = pin};
