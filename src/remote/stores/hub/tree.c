/* Lists a folder of a commit, through the hub's tree API or from its client's cache. */
#include <string.h>

#include "remote/http/client.h"
#include "remote/http/json.h"
#include "remote/http/url.h"
#include "remote/stores/hub/snapshot.h"

#define MAX_LINK (8 * HR_KIB)

static int fail_malformed(void)
{
    return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply is not a listing of the hub");
}

static int visit_entry(json_object *item, const char *folder, const struct hr_folder_query *query)
{
    const char *type = hr_json_string_in(item, "type");
    const char *path = hr_json_string_in(item, "path");
    if (type == NULL || path == NULL) {
        return fail_malformed();
    }
    bool is_folder = strcmp(type, "directory") == 0;
    if (!hr_starts_with(path, folder) || (is_folder && query->is_deep)) {
        return 0;
    }
    struct hr_folder_entry entry = {.name = path + strlen(folder),
                                    .is_folder = is_folder,
                                    .size = is_folder ? 0 : hr_hub_size_in(item)};
    return entry.size != HR_UNKNOWN ? query->visit(query->argument, &entry) : fail_malformed();
}

static int visit_page(const struct hr_reply *reply, const char *folder,
                      const struct hr_folder_query *query)
{
    json_object *root = reply->text.data != NULL ? json_tokener_parse(reply->text.data) : NULL;
    int rc = json_object_is_type(root, json_type_array) ? 0 : fail_malformed();
    for (size_t i = 0; rc == 0 && i < json_object_array_length(root); i++) {
        rc = visit_entry(json_object_array_get_idx(root, i), folder, query);
    }
    json_object_put(root);
    return rc;
}

/* Takes only the query of <URL>; rel="next", since a mirror's link may name another host. */
static int take_next(const struct hr_reply *reply, struct hr_text *next)
{
    char links[MAX_LINK];
    hr_reply_header(reply, "link", links, sizeof links);
    if (strlen(links) == sizeof links - 1) {
        return fail_malformed();
    }
    for (const char *start = links, *end;
         (start = strchr(start, '<')) != NULL && (end = strchr(start, '>')) != NULL; start = end) {
        const char *query = memchr(start, '?', (size_t)(end - start));
        size_t length = strcspn(end, "<");
        if (memmem(end, length, "\"next\"", strlen("\"next\"")) != NULL ||
            memmem(end, length, "=next", strlen("=next")) != NULL) {
            hr_url_append(next, query != NULL ? query + 1 : end, end, HR_ESCAPE_STRAYS);
            return next->length > 0 || next->has_failed ? hr_text_check(next) : fail_malformed();
        }
    }
    return 0;
}

static int fetch_page(struct hr_exchange *exchange, const struct hr_folder_query *query,
                      const struct hr_text *next)
{
    const struct hr_hub *hub = hr_hub_of(exchange->object);
    const char *path = hub->name.path;
    struct hr_text request = {0};
    hr_text_format(&request, "tree/%s", hub->commit);
    if (*path != '\0') {
        hr_text_add(&request, "/");
        hr_url_append(&request, path, strchr(path, '\0') - 1, HR_ESCAPE_PATH);
    }
    const char *first = query->is_deep ? "recursive=true" : NULL;
    hr_url_add_query(&request, next->length > 0 ? next->data : first);
    exchange->parameters = request.data;
    int rc = hr_text_check(&request);
    rc = rc != 0 ? rc : hr_exchange_run(exchange, query->cancel);
    exchange->parameters = NULL;
    free(request.data);
    return rc != 0 ? rc : hr_text_check(&exchange->reply.text);
}

static int ask_hub(struct hr_object *folder, const struct hr_folder_query *query,
                   struct hr_text *next)
{
    const struct hr_hub *hub = hr_hub_of(folder);
    bool has_fallback = next->length == 0 && hr_snapshot_can_list(hub, hub->commit);
    struct hr_settings impatient = hr_hub_impatient(hub, query->settings);
    struct hr_exchange exchange = {.object = folder,
                                   .settings = has_fallback ? &impatient : query->settings};
    int rc = fetch_page(&exchange, query, next);
    free(next->data);
    *next = (struct hr_text){0};
    if (rc == 0) {
        rc = visit_page(&exchange.reply, hub->name.path, query);
        rc = rc != 0 ? rc : take_next(&exchange.reply, next);
    } else if (has_fallback && hr_hub_gives_way(hub, rc)) {
        rc = hr_snapshot_list_files(hub, query);
    }
    hr_reply_clear(&exchange.reply);
    return rc;
}

int hr_hub_list_page(struct hr_object *folder, const struct hr_folder_query *query,
                     struct hr_text *next)
{
    const struct hr_hub *hub = hr_hub_of(folder);
    if (next->length > 0) {
        return ask_hub(folder, query, next);
    }
    int rc = hr_hub_find_commit(folder, query->settings, query->cancel);
    json_object *tree = rc == 0 ? hr_snapshot_tree(hub) : NULL;
    if (tree != NULL) {
        rc = hr_snapshot_list_tree(hub, tree, query);
    } else if (rc == 0) {
        rc = hub->environment.is_offline ? hr_snapshot_list_files(hub, query)
                                         : ask_hub(folder, query, next);
    }
    json_object_put(tree);
    return rc;
}
