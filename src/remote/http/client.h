/*
 * Runs many exchanges at once, for one thread at a time. A client keeps its connections open
 * between uses, so the process keeps its idle clients.
 */
#ifndef HR_REMOTE_HTTP_CLIENT_H
#define HR_REMOTE_HTTP_CLIENT_H

#include "base/cancel_check.h"
#include "remote/http/exchange.h"
#include "remote/http/sockets.h"

struct hr_client {
    uint64_t slept; /* nanoseconds spent waiting for servers; the caller may reset it */
    unsigned count; /* of exchanges that are not over */

    /* Private to client.c. */
    struct hr_sockets sockets;
    struct hr_list exchanges;
    struct hr_list link;
    unsigned peak;
    unsigned limit;
    unsigned allowance; /* of exchanges at once, for now */
    bool is_plain;      /* its last request was without TLS */
    bool wants_more;    /* that has held one back */
    uint64_t spare_time;
    long buffer_size;
    char server[64];
};

/* How many requests the process may have in flight. */
unsigned hr_connection_limit(const struct hr_settings *settings);

/* Gives an idle client, preferably one that is connected to the object's server, or a new one. */
int hr_client_take(const struct hr_object *object, const struct hr_settings *settings,
                   struct hr_client **client);

/* Abandons the client's exchanges, and keeps it for reuse. Ignores NULL. */
void hr_client_return(struct hr_client *client);

/* Whether it may have another exchange now. It may always have one. Ask again after each run. */
bool hr_client_has_room(struct hr_client *client);

/* Whether another exchange would probably have to begin with a TLS handshake. */
bool hr_client_needs_handshake(const struct hr_client *client);

void hr_client_add(struct hr_client *client, struct hr_exchange *exchange);

/* Waits for traffic until the deadline, and handles it. Finished exchanges leave the client. */
void hr_client_run(struct hr_client *client, uint64_t deadline);

/* Ends an unfinished exchange as cancelled. */
void hr_client_abandon(struct hr_client *client, struct hr_exchange *exchange);

/* Calls the check. If that forks, the child gets -ECHILD and must leave the client alone. */
int hr_check_cancel(const struct hr_cancel_check *cancel);

/* Runs one exchange to its end on a client of its own. */
int hr_exchange_run(struct hr_exchange *exchange, const struct hr_cancel_check *cancel);

#endif
