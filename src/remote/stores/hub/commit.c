/* Finds the commit that a revision stands for. */
#include <string.h>

#include "remote/http/json.h"
#include "remote/stores/hub/account.h"
#include "remote/stores/hub/failure.h"
#include "remote/stores/hub/snapshot.h"
#include "remote/stores/stores.h"

/* `lacks_api` is set if the reply may be from a mirror or a proxy that has only the files. */
static int ask_api(struct hr_object *object, const struct hr_settings *settings,
                   const struct hr_cancel_check *cancel, bool *lacks_api)
{
    struct hr_hub *hub = hr_hub_of(object);
    struct hr_text request = {0};
    hr_text_add(&request, "revision/");
    hr_url_add(&request, hub->name.revision, HR_ESCAPE_VALUE);
    hr_url_add_query(&request, "expand=sha");
    struct hr_exchange exchange = {
        .object = object, .settings = settings, .parameters = request.data};
    const struct hr_reply *reply = &exchange.reply;
    int rc = hr_text_check(&request);
    rc = rc != 0 ? rc : hr_exchange_run(&exchange, cancel);
    json_object *root =
        rc == 0 && reply->text.data != NULL ? json_tokener_parse(reply->text.data) : NULL;
    const char *commit = hr_json_string_in(root, "sha");
    if (commit != NULL && hr_hub_is_hash(commit)) {
        memcpy(hub->commit, commit, strlen(commit) + 1);
    } else if (rc == 0) {
        rc = hr_hub_fail_no_commit();
    }
    *lacks_api = rc < 0 && rc != -ECANCELED && rc != -EINTR && rc != -ECHILD &&
                 reply->status != 0 && !hr_reply_is_transient(reply) &&
                 !hr_reply_has_code(reply, "GatedRepo RevisionNotFound");
    json_object_put(root);
    hr_reply_clear(&exchange.reply);
    free(request.data);
    return rc;
}

/* Opens the file `name` in the object's folder, or for "" the object itself. */
static int ask_file(struct hr_object *object, const char *name, const struct hr_settings *settings,
                    const struct hr_cancel_check *cancel)
{
    struct hr_hub *hub = hr_hub_of(object);
    const char *path = hub->name.path;
    bool needs_slash = *name != '\0' && *path != '\0' && !hr_ends_with(path, "/");
    struct hr_text url = {0};
    struct hr_object *file = NULL;
    hr_text_format(&url, "%.*s@", (int)(hub->name.repository_end - object->url), object->url);
    hr_url_add(&url, hub->name.revision, HR_ESCAPE_VALUE);
    hr_text_format(&url, "/%s%s%s", path, needs_slash ? "/" : "", name);
    int rc = hr_text_check(&url);
    rc = rc != 0 ? rc : hr_object_new(url.data, object->access, &file);
    rc = rc != 0 ? rc : hr_http_store.probe(file, settings, cancel);
    if (file != NULL && rc != -ECHILD && hr_hub_of(file)->commit[0] != '\0') {
        memcpy(hub->commit, hr_hub_of(file)->commit, sizeof hub->commit);
        rc = rc == -ECANCELED || rc == -EINTR ? rc : 0;
    }
    hr_object_free(file);
    free(url.data);
    return rc;
}

/* The reply for any file names the commit too. The API's error stands if none is found. */
static int ask_files(struct hr_object *object, const struct hr_settings *settings,
                     const struct hr_cancel_check *cancel)
{
    static const char *const names[] = {"", "model.safetensors.index.json", "model.safetensors",
                                        "config.json"};
    struct hr_saved_error refusal;
    hr_error_save(&refusal);
    int rc = -ENOENT;
    bool is_folder = hr_hub_of(object)->known_error == EISDIR;
    for (size_t i = is_folder; rc == -ENOENT && i < HR_COUNT_OF(names); i++) {
        rc = ask_file(object, names[i], settings, cancel);
    }
    return rc == -ENOENT ? hr_error_restore(&refusal) : rc;
}

int hr_hub_find_commit(struct hr_object *object, const struct hr_settings *settings,
                       const struct hr_cancel_check *cancel)
{
    struct hr_hub *hub = hr_hub_of(object);
    if (hub->commit[0] != '\0') {
        return 0;
    }
    char cached[HR_HUB_HASH_MAX];
    bool is_cached = hr_snapshot_commit(hub, cached) &&
                     (hr_snapshot_has_file(hub, cached) || hr_snapshot_can_list(hub, cached));
    struct hr_settings impatient = hr_hub_impatient(hub, settings);
    bool lacks_api;
    settings = is_cached ? &impatient : settings;
    int rc = ask_api(object, settings, cancel, &lacks_api);
    rc = lacks_api ? ask_files(object, settings, cancel) : rc;
    if (rc == 0) {
        hr_hub_note_commit(hub, true);
    } else if (is_cached && hr_hub_gives_way(hub, rc)) {
        memcpy(hub->commit, cached, strlen(cached) + 1);
        hr_hub_note_commit(hub, false);
        rc = 0;
    }
    return rc;
}
