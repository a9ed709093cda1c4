/*
 * Files on servers, and files that are in several places at once.
 *
 * Every call that takes a path takes a URL too: http, https, s3, hf, gs, gcs, az, abfs, abfss,
 * wasb, wasbs, webhdfs or swebhdfs. An open remote file is one version of its object: once that has
 * changed, reads give -ESTALE.
 *
 * Errors from a server, after any retries: -ENOENT, -EACCES, -ETIMEDOUT, -ECONNREFUSED,
 * -EHOSTUNREACH for a name that does not resolve, -EKEYREJECTED for an untrusted certificate,
 * -EPROTO for a reply that is not what was asked for, -ELIBACC without libcurl, the system's own
 * code if it has no connection to give (such as -EMFILE or -ENETUNREACH), -ENOSYS for what the
 * server does not implement, and otherwise -EIO.
 */
#ifndef HEADRACE_REMOTE_H
#define HEADRACE_REMOTE_H

#include "io.h"

/* Whether it starts with one of those schemes. Thread-safe; cannot fail. */
HR_API bool hr_is_url(const char *path);

/*
 * Writes the path as messages show it: a URL loses its user, password and query. So does one with
 * a foreign scheme, or that was handled as a path and lost a slash. That never makes it longer.
 * Like snprintf, it cuts what does not fit. Thread-safe; cannot fail.
 */
HR_API void hr_redact(const char *path, char *text, size_t capacity);

/*
 * Starts a description of how to reach servers, as a copy of `parent` unless that is NULL. The
 * caller frees it, and may do so once the calls that were given it have returned. Several threads
 * may use one, but not while it is being changed. Errors: -ENOMEM.
 */
HR_API int hr_remote_new(const hr_remote *parent, hr_remote **remote);

/* Ignores NULL. Files that were opened with it go on. */
HR_API void hr_remote_free(hr_remote *remote);

/*
 * Copies an option, or with a NULL `value` leaves it to the environment. The names are
 * access_key_id, secret_access_key, session_token, profile, anonymous, region, endpoint,
 * addressing_style (auto, path or virtual), requester_pays, token (the Hugging Face hub's), ca_file
 * and cache_dir. Of the ways to give keys, the last one counts.
 * For Google there are gcs_endpoint and user_project, and for Azure account_name, account_key,
 * sas_token and connection_string.
 * With keys from an AWS SDK, set configured_endpoint to that SDK's choice: a URL, or aws, aws-fips,
 * aws-dualstack or aws-fips-dualstack. It takes the place of AWS's variables and files, until a
 * profile is set. Errors: -EINVAL for an unknown name or a bad value, and -ENOMEM.
 */
HR_API int hr_remote_set(hr_remote *remote, const char *name, const char *value);

/*
 * Copies a header to send, in place of any of that name, or with a NULL `value` removes it. Headers
 * follow no redirect to another scheme, host or port.
 * Errors: -EINVAL for a control character or a header that Headrace must set itself, and -ENOMEM.
 */
HR_API int hr_remote_set_header(hr_remote *remote, const char *name, const char *value);

/* Each string ends in a zero. A bearer token goes in `session_token`, with no other key. */
typedef struct hr_credentials {
    size_t size;             /* sizeof(hr_credentials) in the library */
    char access_key_id[256]; /* empty to send unsigned requests */
    char secret_access_key[256];
    char session_token[8192]; /* may be empty */
    char failure[256];        /* why the callback has none */
    int64_t expires_at;       /* in seconds since 1970; 0 if never, or unknown */
    char region[64];          /* may be empty; S3's default region, or Google's quota project */
} hr_credentials;

/*
 * Takes S3 keys from a callback. `fetch` fills the empty strings and returns true. It is called on
 * a thread of its own, one call at a time: when keys are first needed, ahead of `expires_at` (or
 * without it when they are a minute old), and after a server has refused them. Requests go on
 * during a renewal, and after a failed one, while the old keys last. `release`, which may be NULL,
 * is called on any thread once nothing needs `user_data`, and must not block.
 * Errors: -EINVAL if `fetch` is NULL, and -ENOMEM. `release` is not called then.
 */
HR_API int hr_remote_set_credentials(hr_remote *remote,
                                     bool (*fetch)(void *user_data, hr_credentials *credentials),
                                     void (*release)(void *user_data), void *user_data);

/*
 * The same for the bearer tokens of one service, "gs" or "azure", which no other service gets. If
 * `fetch` gives an access key instead, that is not sent, and the call goes on as if it had no such
 * source. Errors: those above, and -EINVAL for another service.
 */
HR_API int hr_remote_set_token_source(hr_remote *remote, const char *service,
                                      bool (*fetch)(void *user_data, hr_credentials *credentials),
                                      void (*release)(void *user_data), void *user_data);

/* Which keys a provider is asked for. Its strings last only for the call. */
typedef struct hr_key_request {
    size_t size;         /* sizeof(hr_key_request) in the library */
    const char *service; /* "s3", "gs" or "azure" */
    const char *name;    /* AWS's profile or Azure's account, or NULL */
    const char *region;  /* the S3 region that is configured, or NULL */
} hr_key_request;

/*
 * Names the process's source of the keys that no option, variable or file holds itself: those of
 * roles, processes and sign-ins. NULL removes it. Files that are open keep the one that they have,
 * so `user_data` must last as long as the process.
 *
 * `fetch` is as for hr_remote_set_credentials, with two differences. Files with the same request
 * and configuration share its answer, and other requests may be in progress on other threads. Keys
 * without `expires_at` are kept until they are refused. It returns true with no keys if it finds
 * nothing configured; that is an error where Headrace has itself seen a role, and `failure` may
 * then say why. With AWS_EC2_METADATA_DISABLED=true it is asked for S3's keys only if a variable or
 * a file configures a source. Thread-safe; cannot fail.
 */
HR_API void hr_set_key_provider(bool (*fetch)(void *user_data, const hr_key_request *request,
                                              hr_credentials *credentials),
                                void *user_data);

/* One place that has a file's bytes. The caller owns it, and starts it with HR_REPLICA_INIT. */
typedef struct hr_replica {
    size_t size;             /* sizeof(hr_replica) */
    const char *path;        /* or a URL; NULL for a copy in memory */
    const hr_remote *remote; /* NULL for the options' */
    const void *memory;      /* host memory, which must not change or go until `release` */
    size_t memory_size;
    /* NULL, or called on any thread once the file is closed and idle. It must not block. */
    void (*release)(void *user_data);
    void *user_data;
} hr_replica;

/* clang-format off */
#define HR_REPLICA_INIT {sizeof(hr_replica), NULL, NULL, NULL, 0, NULL, NULL}
/* clang-format on */

/*
 * Opens one file for reading from up to HR_MAX_REPLICAS places. It compares their sizes and samples
 * of their bytes; beyond that the caller vouches that they are the same. One that fails, now or in
 * a read, is dropped while any other works. The caller ends it with hr_close. Thread-safe.
 * Errors: -EINVAL if they differ, and those of hr_open_with if none opens. Nothing is released
 * then.
 */
HR_API int hr_open_replicas(const hr_replica *replicas, size_t count, const hr_options *options,
                            hr_file **file);

#endif
