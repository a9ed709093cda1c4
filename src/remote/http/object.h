/* An object on a server: where its requests go, with what, and which version of it is open. */
#ifndef HR_REMOTE_HTTP_OBJECT_H
#define HR_REMOTE_HTTP_OBJECT_H

#include <stdatomic.h>

#include "remote/http/digest.h"
#include "remote/stores/s3/aws.h"

enum hr_protocol {
    HR_PROTOCOL_HTTP,
    HR_PROTOCOL_S3,
    HR_PROTOCOL_WEBHDFS
};

#define HR_REGION_MAX 64
#define HR_VALIDATOR_MAX 256

struct hr_object {
    enum hr_protocol protocol;
    hr_remote *access;             /* its own copy, with the environment's values filled in */
    char *url;                     /* as it was given */
    struct hr_keyring *keyring;    /* NULL if its requests are not signed */
    struct hr_aws_variant variant; /* for S3 without an endpoint */

    /* Set by the probe, before any other thread has it. */
    uint64_t size;
    char etag[HR_VALIDATOR_MAX]; /* each is empty if the server gives none */
    char modified[HR_VALIDATOR_MAX];
    bool ignores_ranges;
    char *target; /* where its redirects led, or NULL */
    char *head;   /* its first bytes, which came with the probe */
    size_t head_size;

    /* Set once a reply has come from what may be another resource, and so must not be cached. */
    atomic_bool has_moved;

    /* The object's own. */
    char region[HR_REGION_MAX];
    char *shortcut;
};

/* Checks the URL, and contacts nobody. `remote` may be NULL. */
int hr_object_new(const char *url, const hr_remote *remote, struct hr_object **object);

/* Ignores NULL. */
void hr_object_free(struct hr_object *object);

/* The rest are thread-safe. */

/* Adds the URL of a request. `parameters` are an escaped query, or NULL. */
void hr_object_address(const struct hr_object *object, const char *parameters, struct hr_text *url,
                       char region[HR_REGION_MAX]);

/* Names the resource that was probed. A known kind of signature is no part of it. In identity.c. */
int hr_object_identity(const struct hr_object *object, struct hr_hex_digest *identity);

/*
 * For a reply to a read, from where redirects led, or with a NULL `target` from the object's own
 * address. Gives -ESTALE if that is surely not the resource that was probed. In identity.c.
 */
int hr_object_check_target(struct hr_object *object, const char *target);

/* For a bucket that turns out to be elsewhere. False if that is no region's name. */
bool hr_object_move_to_region(struct hr_object *object, const char *region);

/* Where its redirects last led, which the caller frees. NULL if there is no such place. */
char *hr_object_shortcut(const struct hr_object *object);
void hr_object_set_shortcut(struct hr_object *object, const char *url);

#endif
