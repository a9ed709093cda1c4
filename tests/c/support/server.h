/* An HTTP server on loopback that holds one object under every path, and takes S3's uploads. */
#ifndef TESTS_SUPPORT_SERVER_H
#define TESTS_SUPPORT_SERVER_H

#include "headrace/remote.h"
#include "support/faults.h"
#include "support/gpu.h"

/* A group's setup: as gpu_start, and hides the machine's proxies, keys and remote settings. */
int remote_start(void **state);

/* As TEST, for the remote settings too. */
#define REMOTE_TEST(function) cmocka_unit_test_teardown(function, restore_remote_defaults)
int restore_remote_defaults(void **state);

enum mishap {
    MISHAP_NONE,
    MISHAP_CUT_BODY,
    MISHAP_CUT_HEADERS,
    MISHAP_SHORT_RANGE, /* a sound reply with half of what was asked for */
    MISHAP_BUSY,
    MISHAP_HANG_UP, /* having done what was asked */
    MISHAP_LAST_BRIEF = MISHAP_HANG_UP,
    MISHAP_STALL, /* in mid-body, until the client leaves or the server is healed */
    MISHAP_FORBIDDEN,
    MISHAP_MISSING,
    MISHAP_WRONG_RANGE
};

struct server_counts {
    uint64_t connections;
    uint64_t requests;
    uint64_t served; /* bytes of the object that replies promised */
    uint64_t mishaps;
    uint64_t stalled; /* now, like the next */
    uint64_t open_uploads;
};

struct server;

/* It copies the bytes. */
struct server *server_start(const char *bytes, size_t size);
void server_stop(struct server *server);

const char *server_url(const struct server *server);

/* Sends every s3 URL to this server, with dummy keys. The caller frees it. */
hr_remote *server_remote(const struct server *server);

/* The caller closes it. `remote` may be NULL. */
hr_file *server_open(const struct server *server, const hr_remote *remote);

/* After `skip` more requests, the next `count` meet the mishap. The count may be ALWAYS. */
void server_fail(struct server *server, enum mishap mishap, int skip, int count);

/* Gives one request in `odds` a mishap that a retry mends. */
void server_fail_at_random(struct server *server, uint64_t seed, unsigned odds);

void server_heal(struct server *server);
void server_await_stalled(struct server *server);

void server_ignore_ranges(struct server *server);

/* Answers 403 unless a request is signed with that key. It does not check the signature. */
void server_demand_key(struct server *server, const char *access_key_id);

/* Makes a new version, with another ETag. */
void server_replace(struct server *server, const char *bytes, size_t size);
bool server_holds(struct server *server, const char *bytes, size_t size);

struct server_counts server_counts(struct server *server);

#endif
