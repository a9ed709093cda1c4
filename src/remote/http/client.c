#include "remote/http/client.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/location.h"
#include "base/resources.h"
#include "base/thread.h"

/* At 100 MB/s each, which is what S3 gives, these fill a link of 200 Gbit/s. */
#define MAX_AUTO_CONNECTIONS 256

/* What libcurl takes from a socket at a time. */
#define MIN_BUFFER_SIZE (16 * HR_KIB)
#define MAX_BUFFER_SIZE (256 * HR_KIB)

/*
 * A TLS handshake takes milliseconds of CPU time, so a thread that began many at once would get its
 * first reply only after them all. It begins with a few, and earns each further one by sleeping.
 */
#define FIRST_ALLOWANCE 2
#define SLEEP_FOR_A_CONNECTION HR_MILLISECOND

/* A thread that sleeps for less than this part of its working time earns none. */
#define WORK_FOR_A_SLEEP 4

/* Nor does one that waits for a core earn more than this: further bytes would only queue up. */
#define CROWDED_ALLOWANCE 7

#define KEY_POLL_INTERVAL HR_MILLISECOND
#define CANCEL_POLL_INTERVAL (20 * HR_MILLISECOND)

static struct {
    pthread_mutex_t lock;
    struct hr_list idle; /* most recently used first */
    unsigned idle_connections;
    atomic_uint in_flight;
} clients = {.lock = PTHREAD_MUTEX_INITIALIZER, .idle = HR_LIST_INIT(clients.idle)};

/* The parent goes on using those connections, so the child must not even close them in TLS. */
static void forget_clients(void)
{
    pthread_mutex_init(&clients.lock, NULL);
    hr_list_init(&clients.idle);
    clients.idle_connections = 0;
    atomic_store(&clients.in_flight, 0);
}
HR_RESET_AFTER_FORK(forget_clients)

/* Older releases of libcurl let OpenSSL write to a closed socket, even on a caller's thread. */
static sigset_t block_sigpipe(void)
{
    sigset_t only;
    sigset_t before;
    sigemptyset(&only);
    sigaddset(&only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &only, &before);
    return before;
}

static void drop_sigpipe(const sigset_t *before)
{
    if (!sigismember(before, SIGPIPE)) {
        sigset_t only;
        sigemptyset(&only);
        sigaddset(&only, SIGPIPE);
        sigtimedwait(&only, NULL, &(struct timespec){0});
        pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    }
}

unsigned hr_connection_limit(const struct hr_settings *settings)
{
    if (settings->remote_connections != HR_AUTO) {
        return (unsigned)settings->remote_connections;
    }
    return (unsigned)hr_clamp(hr_descriptor_limit() / 8, 1, MAX_AUTO_CONNECTIONS);
}

static struct hr_client *client_of(struct hr_list *link)
{
    return HR_CONTAINER_OF(link, struct hr_client, link);
}

/* Its connections, and the socket pair with which libcurl wakes it. */
static unsigned descriptors_of(const struct hr_client *client)
{
    return client->peak + 2;
}

static struct hr_client *take_idle(const char *server)
{
    pthread_mutex_lock(&clients.lock);
    struct hr_client *found = NULL;
    HR_LIST_FOR_EACH (link, &clients.idle) {
        found = client_of(link);
        if (strcmp(found->server, server) == 0) {
            break;
        }
    }
    if (found != NULL) {
        hr_list_remove(&found->link);
        clients.idle_connections -= descriptors_of(found);
    }
    pthread_mutex_unlock(&clients.lock);
    return found;
}

static struct hr_client *new_client(void)
{
    struct hr_client *client = calloc(1, sizeof *client);
    if (client == NULL || !hr_sockets_open(&client->sockets)) {
        free(client);
        return NULL;
    }
    hr_list_init(&client->exchanges);
    return client;
}

int hr_client_take(const struct hr_object *object, const struct hr_settings *settings,
                   struct hr_client **taken)
{
    struct hr_location url = hr_locate(object->url);
    char server[sizeof(*taken)->server];
    snprintf(server, sizeof server, "%.*s", (int)(url.path - url.host), url.host);
    struct hr_client *client = take_idle(server);
    *taken = client = client != NULL ? client : new_client();
    if (client == NULL) {
        return hr_fail_no_memory();
    }
    if (strcmp(client->server, server) != 0) {
        client->allowance = FIRST_ALLOWANCE;
        client->is_plain = false;
    }
    memcpy(client->server, server, sizeof server);
    client->slept = 0;
    client->limit = hr_connection_limit(settings);
    client->buffer_size = (long)hr_clamp(settings->staging_size / 4 / client->limit,
                                         MIN_BUFFER_SIZE, MAX_BUFFER_SIZE);
    return 0;
}

static struct hr_exchange *exchange_of(struct hr_list *link)
{
    return HR_CONTAINER_OF(link, struct hr_exchange, link);
}

/* The least recently used, if the idle clients have too many connections and it is not the last. */
static struct hr_client *take_surplus(unsigned limit)
{
    struct hr_client *client = NULL;
    pthread_mutex_lock(&clients.lock);
    if (clients.idle_connections > 2 * limit && clients.idle.next != clients.idle.previous) {
        client = client_of(clients.idle.previous);
        hr_list_remove(&client->link);
        clients.idle_connections -= descriptors_of(client);
    }
    pthread_mutex_unlock(&clients.lock);
    return client;
}

void hr_client_return(struct hr_client *client)
{
    if (client == NULL) {
        return;
    }
    HR_LIST_FOR_EACH (link, &client->exchanges) {
        hr_client_abandon(client, exchange_of(link));
    }
    unsigned limit = client->limit;
    pthread_mutex_lock(&clients.lock);
    hr_list_prepend(&clients.idle, &client->link);
    clients.idle_connections += descriptors_of(client);
    pthread_mutex_unlock(&clients.lock);
    while ((client = take_surplus(limit)) != NULL) {
        sigset_t before = block_sigpipe();
        hr_sockets_close(&client->sockets);
        drop_sigpipe(&before);
        free(client);
    }
}

bool hr_client_has_room(struct hr_client *client)
{
    if (client->count > 0 && atomic_load(&clients.in_flight) >= client->limit) {
        return false;
    }
    client->wants_more = !client->is_plain && client->count >= client->allowance;
    return !client->wants_more;
}

bool hr_client_needs_handshake(const struct hr_client *client)
{
    return !client->is_plain && client->count >= client->peak;
}

static void earn_connections(struct hr_client *client, uint64_t slept, uint64_t worked)
{
    uint64_t spare = client->wants_more ? client->spare_time + slept : 0;
    if (spare > 0 && client->allowance >= CROWDED_ALLOWANCE && hr_thread_is_crowded()) {
        spare = 0;
    }
    spare -= hr_min(spare, worked / WORK_FOR_A_SLEEP);
    client->allowance += (unsigned)hr_min(spare / SLEEP_FOR_A_CONNECTION, client->allowance);
    client->spare_time = spare % SLEEP_FOR_A_CONNECTION;
    client->wants_more = false;
}

void hr_client_add(struct hr_client *client, struct hr_exchange *exchange)
{
    exchange->progressed_at = exchange->heard_at = hr_now();
    hr_list_append(&client->exchanges, &exchange->link);
    clients.in_flight++;
    if (++client->count > client->peak) {
        /* By default libcurl would close connections as the last requests of a read end. */
        client->peak = client->count;
        hr_curl.multi_setopt(client->sockets.multi, CURLMOPT_MAXCONNECTS, (long)client->peak + 2);
    }
}

static void leave_if_over(struct hr_client *client, struct hr_exchange *exchange)
{
    if (hr_exchange_is_over(exchange)) {
        hr_list_remove(&exchange->link);
        client->count--;
        clients.in_flight--;
    }
}

void hr_client_abandon(struct hr_client *client, struct hr_exchange *exchange)
{
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a list's loop ends at its head. */
    if (exchange->state == HR_EXCHANGE_SENT) {
        exchange->may_have_arrived |= exchange->attempt.given == exchange->body_size;
        sigset_t before = block_sigpipe();
        hr_curl.multi_remove_handle(client->sockets.multi, exchange->attempt.handle);
        hr_attempt_end(exchange);
        drop_sigpipe(&before);
    }
    free(exchange->redirect);
    exchange->redirect = NULL;
    exchange->error = (struct hr_saved_error){-ECANCELED, HR_ERROR_SYSTEM, "it was cancelled"};
    exchange->state = HR_EXCHANGE_FAILED;
    leave_if_over(client, exchange);
}

static bool has_timed_out(const struct hr_exchange *exchange, uint64_t now)
{
    return now > exchange->heard_at + (exchange->settings->remote_timeout * HR_SECOND);
}

static void send_attempt(struct hr_client *client, struct hr_exchange *exchange, uint64_t now)
{
    int rc = hr_attempt_begin(exchange, client->buffer_size);
    if (rc == HR_KEYS_PENDING && !has_timed_out(exchange, now)) {
        exchange->resume_at = hr_max(exchange->resume_at, now + KEY_POLL_INTERVAL);
        return;
    }
    if (rc == HR_KEYS_PENDING) {
        rc = hr_fail(HR_ERROR_SYSTEM, ETIMEDOUT,
                     "the callback for credentials took longer than the setting remote_timeout");
    } else if (rc == 0 && hr_curl.multi_add_handle(client->sockets.multi,
                                                   exchange->attempt.handle) != CURLM_OK) {
        hr_attempt_end(exchange);
        rc = hr_fail_no_memory();
    }
    if (rc < 0) {
        hr_exchange_fail(exchange);
        leave_if_over(client, exchange);
        return;
    }
    client->is_plain = hr_locate(exchange->attempt.url.data).scheme == HR_SCHEME_HTTP;
    exchange->attempt.arrivals = client->is_plain ? NULL : &client->sockets.arrivals;
    exchange->state = HR_EXCHANGE_SENT;
    exchange->heard_at = now;
    exchange->requests++;
}

/* Returns the time at which the next paused exchange is due. */
static uint64_t send_those_due(struct hr_client *client, uint64_t now)
{
    uint64_t next = HR_NEVER;
    HR_LIST_FOR_EACH (link, &client->exchanges) {
        struct hr_exchange *exchange = exchange_of(link);
        /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a list's loop ends at its head. */
        exchange->attempt.spins = 0;
        if (exchange->state == HR_EXCHANGE_PAUSED && exchange->resume_at <= now) {
            send_attempt(client, exchange, now);
        }
        next = exchange->state != HR_EXCHANGE_SENT ? hr_min(next, exchange->resume_at) : next;
    }
    return next;
}

static void settle(struct hr_client *client, struct hr_exchange *exchange, CURLcode result)
{
    hr_curl.multi_remove_handle(client->sockets.multi, exchange->attempt.handle);
    hr_exchange_settle(exchange, result);
    exchange->heard_at = hr_max(hr_now(), exchange->resume_at);
    leave_if_over(client, exchange);
}

void hr_client_run(struct hr_client *client, uint64_t deadline)
{
    uint64_t wake = hr_min(deadline, send_those_due(client, hr_now()));
    uint64_t start = hr_now();
    if (client->wants_more) {
        bool has_room = client->is_plain || client->count < client->allowance;
        wake = hr_min(wake, start + (has_room ? 0 : SLEEP_FOR_A_CONNECTION));
    }
    hr_sockets_wait(&client->sockets, wake - hr_min(wake, start));
    uint64_t now = hr_now();
    client->slept += now - start;
    sigset_t before = block_sigpipe();
    hr_sockets_serve(&client->sockets);
    int count = 0;
    for (const CURLMsg *message;
         (message = hr_curl.multi_info_read(client->sockets.multi, &count)) != NULL;) {
        void *exchange = NULL;
        hr_curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &exchange);
        settle(client, exchange, message->data.result);
    }
    /* `now` is from before the reads, so that a slow caller is not taken for a silent server. */
    HR_LIST_FOR_EACH (link, &client->exchanges) {
        if (exchange_of(link)->state == HR_EXCHANGE_SENT && has_timed_out(exchange_of(link), now)) {
            settle(client, exchange_of(link), CURLE_OPERATION_TIMEDOUT);
        }
    }
    drop_sigpipe(&before);
    earn_connections(client, now - start, hr_now() - now);
}

int hr_check_cancel(const struct hr_cancel_check *cancel)
{
    unsigned generation = hr_fork_generation();
    int rc = cancel->check(cancel->argument);
    return generation == hr_fork_generation() ? rc : hr_fail_stranded();
}

int hr_exchange_run(struct hr_exchange *exchange, const struct hr_cancel_check *cancel)
{
    struct hr_client *client;
    int rc = hr_client_take(exchange->object, exchange->settings, &client);
    if (rc != 0) {
        return rc;
    }
    hr_client_add(client, exchange);
    while (!hr_exchange_is_over(exchange) && (rc = hr_check_cancel(cancel)) == 0) {
        hr_client_run(client, hr_now() + CANCEL_POLL_INTERVAL);
    }
    if (rc != -ECHILD) {
        hr_client_return(client);
    }
    return rc == 0 && exchange->error.code < 0 ? hr_error_restore(&exchange->error) : rc;
}
