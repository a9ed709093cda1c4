/* An object on a server: which store it is in, and which version of it is open. */
#ifndef HR_REMOTE_HTTP_OBJECT_H
#define HR_REMOTE_HTTP_OBJECT_H

#include <stdatomic.h>

#include "base/cancel_check.h"
#include "base/settings.h"
#include "remote/http/access.h"
#include "remote/http/digest.h"
#include "remote/http/folder_query.h"
#include "remote/http/keyring.h"
#include "remote/http/reply.h"

struct hr_exchange;

struct hr_object {
    const struct hr_remote_store *store;
    void *state;                /* the store's own: one block, which is freed with the object */
    hr_remote *access;          /* a copy of the caller's, completed from the environment */
    char *url;                  /* as it was given */
    bool is_folder;             /* it is for listing, and its URL's path ends in a slash */
    struct hr_keyring *keyring; /* NULL if requests are not signed */
    struct hr_text cache_name;  /* what the cache knows it by; if empty, its address */

    /* A file with the same bytes, to read in its place, or NULL. `open` or the probe sets it. */
    char *local_path;

    /* The probe's first exchange, if it was run ahead of the probe; else NULL. */
    struct hr_exchange *start;

    /* Set by the probe, before any other thread has the object. */
    uint64_t size;
    char etag[HR_VALIDATOR_MAX];     /* empty if the server gives none */
    char modified[HR_VALIDATOR_MAX]; /* the date in the store's own form, or empty */
    uint64_t modified_at;            /* in nanoseconds since 1970, or 0 if unknown */
    bool ignores_ranges;
    char *target; /* where the probe's redirects led, or NULL */
    char *head;   /* the first bytes, which came with the probe */
    size_t head_size;

    /* Set once a reply has come from what may be another resource, and so must not be cached. */
    atomic_bool has_moved;

    /* Set once a server has refused a role's keys as expired, even after a renewal. */
    atomic_bool has_expired_role;

    char *shortcut; /* behind a lock; see hr_object_shortcut */
};

/* What differs between kinds of server. Only `address` and `probe` are required. */
struct hr_remote_store {
    /* Checks the URL, and sets `state`, `keyring` and `cache_name`. It sends no request. */
    int (*open)(struct hr_object *object);
    /* Adds the http or https URL of a request. `parameters` are an escaped query, or NULL. */
    void (*address)(const struct hr_object *object, const char *parameters, struct hr_text *url);
    /* Adds the parameters that ask for a range, for a server that takes no Range header. */
    void (*range_query)(uint64_t offset, uint64_t end, struct hr_text *parameters);
    /* Adds the unsigned headers for the object's own server, in place of all the caller's. */
    void (*add_headers)(const struct hr_object *object, const char *method, const char *parameters,
                        struct hr_text *headers);
    /* May replace the keyring's keys with a session's. Its results are those of hr_keyring_get. */
    int (*trade_keys)(const struct hr_object *object, const struct hr_settings *settings,
                      struct hr_key_claim *claim, hr_credentials *keys);
    /* Adds the headers that sign a request. An object with a keyring needs it. */
    int (*sign)(const struct hr_object *object, const char *method, const char *url,
                const hr_credentials *keys, struct hr_text *headers);
    /* Adds a signature that covers the range too, once the request has all its other headers. */
    int (*sign_last)(const struct hr_object *object, const char *url, struct hr_text *headers);
    /*
     * True if a refusal has shown a better way to address or sign, which holds from now on. `tried`
     * is 0 for each new exchange, and has the hook's own marks, so that it tries each way once.
     */
    bool (*relocate)(struct hr_object *object, const struct hr_reply *refusal, unsigned *tried);
    /*
     * Shapes an attempt whose URL is chosen. To put it off, it returns HR_KEYS_PENDING, and sets
     * the exchange's `resume_at` and `heard_at`.
     */
    int (*prepare)(struct hr_exchange *exchange);
    /*
     * Sees a reply's headers before they are judged, and may amend them. Returns 0, HR_ASK_AGAIN to
     * start again from the object's address or shortcut, or an error, which is final.
     */
    int (*review)(struct hr_exchange *exchange);
    /* Restates the thread's error, which is for a refusal that ends the exchange. */
    void (*explain)(const struct hr_exchange *exchange);
    /* Finds the object's size and version. */
    int (*probe)(struct hr_object *object, const struct hr_settings *settings,
                 const struct hr_cancel_check *cancel);
    /* True if the probe's first request is not the usual one, and so cannot be sent ahead of it. */
    bool (*probes_alone)(const struct hr_object *object);
    /* Fails if the object has changed, for a server whose data does not show its version. */
    int (*confirm)(struct hr_object *object, const struct hr_settings *settings,
                   const struct hr_cancel_check *cancel);
    /*
     * Visits one page of a folder's entries. `next` is empty for the first. The hook leaves in it
     * what it needs to ask for the next page, or nothing after the last.
     */
    int (*list_page)(struct hr_object *folder, const struct hr_folder_query *query,
                     struct hr_text *next);
    /* Adds the URL that hr_url_pin gives, for a store whose names stand for moving versions. */
    int (*pin)(struct hr_object *object, const struct hr_settings *settings,
               const struct hr_cancel_check *cancel, struct hr_text *url);
    /* `list_page` ignores `is_deep`, so each folder below is listed in turn. */
    bool lists_one_level;
    /* A redirect leads to the whole object, so later requests can go straight there. */
    bool keeps_redirects;
};

/* All of these are thread-safe. */

/* A digest that names the probed resource, whatever signature its URL has. */
int hr_object_identity(const struct hr_object *object, struct hr_hex_digest *identity);

/*
 * Gives -ESTALE if a reply is surely not from the resource that was probed. `target` is where the
 * request's redirects led, or NULL if it had none.
 */
int hr_object_check_target(struct hr_object *object, const char *target);

/* Where the object's redirects last led, or NULL. The caller frees it. */
char *hr_object_shortcut(const struct hr_object *object);
void hr_object_set_shortcut(struct hr_object *object, const char *url);

#endif
