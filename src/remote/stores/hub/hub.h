/* A file or folder on the Hugging Face hub, as this store's files share it. */
#ifndef HR_REMOTE_STORES_HUB_HUB_H
#define HR_REMOTE_STORES_HUB_HUB_H

#include "remote/http/exchange.h"
#include "remote/http/url.h"
#include "remote/stores/hub/environment.h"
#include "remote/stores/hub/name.h"

/* How the place of a file's bytes, its target, is had from the hub. A file only moves down. */
enum hr_hub_way {
    HR_HUB_BY_HEAD,  /* which names no range, so that its target serves them all */
    HR_HUB_BY_GET,   /* the hub serves the file itself, or HEAD gives no target that works */
    HR_HUB_EACH_TIME /* a target serves only the range that it was made for */
};

/* An object's state. */
struct hr_hub {
    struct hr_hub_name name;
    struct hr_hub_environment environment;
    uint64_t account; /* a hash of the endpoint and the token, which share a rate limit */
    int known_error;  /* ENOENT or EISDIR, if no request is needed to tell; or else 0 */
    bool is_listed;   /* the cache's tree has the file */

    /* What the hub has said of it. These change no more once `is_open` is set. */
    char commit[HR_HUB_HASH_MAX];  /* empty until it is known */
    char content[HR_HUB_HASH_MAX]; /* the hash of the bytes, or empty */
    uint64_t size;                 /* or HR_UNKNOWN */
    bool has_answered;
    atomic_bool is_open;

    /* Private to target.c, and behind its lock. */
    struct hr_hub_targets {
        enum hr_hub_way way;
        unsigned strikes;  /* targets in a row that were refused before any was reused */
        uint64_t kept_at;  /* when the last target became the shortcut, or 0 */
        bool is_reused;    /* that target has served a second request */
        const void *asker; /* the exchange that asks for the next target, while the others wait */
        uint64_t asked_at;
        uint64_t last_url, last_etag; /* hashes, from the last reply with the file's bytes */
    } targets;

    /* Private to request.c. */
    atomic_bool omits_range;
};

static inline struct hr_hub *hr_hub_of(const struct hr_object *object)
{
    return object->state;
}

static inline bool hr_goes_to_hub(const struct hr_exchange *exchange)
{
    const char *endpoint = hr_hub_of(exchange->object)->environment.endpoint;
    return exchange->redirect == NULL || hr_url_same_origin(exchange->redirect, endpoint);
}

/* The hooks of hr_remote_store. */
int hr_hub_prepare(struct hr_exchange *exchange);
int hr_hub_review(struct hr_exchange *exchange);
void hr_hub_explain(const struct hr_exchange *exchange);
int hr_hub_list_page(struct hr_object *folder, const struct hr_folder_query *query,
                     struct hr_text *next);

/* Finds the commit, with one request at most if the server has the hub's API. */
int hr_hub_find_commit(struct hr_object *object, const struct hr_settings *settings,
                       const struct hr_cancel_check *cancel);

/* For a request that the cache could answer too: it gets one short try. */
struct hr_settings hr_hub_impatient(const struct hr_hub *hub, const struct hr_settings *settings);

/* Whether the cache may answer after that error, which is the thread's. If so, logs a warning. */
bool hr_hub_gives_way(const struct hr_hub *hub, int rc);

#endif
