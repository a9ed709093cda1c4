#include "remote/http/sockets.h"

#include <poll.h>

#include "base/arith.h"
#include "base/clock.h"

/* Taken from one socket in a row, while its bytes are in the CPU's cache. */
#define MOST_RECORDS 16

static struct pollfd *watched_at(const struct hr_sockets *sockets, size_t index)
{
    return (struct pollfd *)sockets->watched.items + index;
}

/* The descriptor's entry, or else an unused one. Entries keep their index. NULL without memory. */
static struct pollfd *entry_for(struct hr_sockets *sockets, int fd)
{
    struct pollfd *unused = NULL;
    for (size_t i = 0; i < sockets->watched.count; i++) {
        struct pollfd *entry = watched_at(sockets, i);
        if (entry->fd == fd) {
            return entry;
        }
        unused = entry->fd < 0 ? entry : unused;
    }
    return unused != NULL ? unused : hr_array_add(&sockets->watched, sizeof *unused);
}

/* A socket that cannot be watched leaves its request to the timeout. */
static int watch(CURL *handle, curl_socket_t fd, int wanted, void *sockets, void *unused)
{
    (void)handle;
    (void)unused;
    struct pollfd *entry = entry_for(sockets, fd);
    if (entry != NULL) {
        int events = (wanted & CURL_POLL_IN ? POLLIN : 0) | (wanted & CURL_POLL_OUT ? POLLOUT : 0);
        *entry =
            (struct pollfd){wanted == CURL_POLL_REMOVE || events == 0 ? -1 : fd, (short)events, 0};
    }
    return 0;
}

bool hr_sockets_open(struct hr_sockets *sockets)
{
    sockets->multi = hr_curl.multi_init();
    if (sockets->multi != NULL) {
        hr_curl.multi_setopt(sockets->multi, CURLMOPT_SOCKETFUNCTION, watch);
        hr_curl.multi_setopt(sockets->multi, CURLMOPT_SOCKETDATA, sockets);
    }
    return sockets->multi != NULL;
}

void hr_sockets_close(struct hr_sockets *sockets)
{
    hr_curl.multi_cleanup(sockets->multi);
    free(sockets->watched.items);
}

/* In milliseconds, or negative if libcurl has no timer. */
static long time_to_timer(const struct hr_sockets *sockets)
{
    long milliseconds = -1;
    hr_curl.multi_timeout(sockets->multi, &milliseconds);
    return milliseconds;
}

/* poll() refuses more entries than RLIMIT_NOFILE, which a program may lower at any time. */
static void drop_unused(struct hr_sockets *sockets)
{
    for (size_t i = sockets->watched.count; i-- > 0;) {
        if (watched_at(sockets, i)->fd < 0) {
            *watched_at(sockets, i) = *watched_at(sockets, --sockets->watched.count);
        }
    }
}

void hr_sockets_wait(struct hr_sockets *sockets, uint64_t longest)
{
    drop_unused(sockets);
    long timer = time_to_timer(sockets);
    uint64_t milliseconds =
        hr_min(hr_divide_up(longest, HR_MILLISECOND), timer >= 0 ? (uint64_t)timer : INT32_MAX);
    poll(sockets->watched.items, sockets->watched.count, (int)milliseconds);
}

/* libcurl stops after a few TLS records, though the socket or OpenSSL mostly has more. */
static void serve_one(struct hr_sockets *sockets, size_t index)
{
    struct pollfd ready = *watched_at(sockets, index);
    /* A hang-up or an error shows in the next read or write. */
    int happened = ready.revents & (POLLERR | POLLHUP | POLLNVAL) ? ready.events : ready.revents;
    int events =
        (happened & POLLIN ? CURL_CSELECT_IN : 0) | (happened & POLLOUT ? CURL_CSELECT_OUT : 0);
    for (int count = 0, running; count < MOST_RECORDS && watched_at(sockets, index)->revents != 0;
         count++) {
        uint64_t before = sockets->arrivals;
        hr_curl.multi_socket_action(sockets->multi, ready.fd, events, &running);
        if (sockets->arrivals == before) {
            break;
        }
    }
    watched_at(sockets, index)->revents = 0;
}

void hr_sockets_serve(struct hr_sockets *sockets)
{
    for (size_t i = 0; i < sockets->watched.count; i++) {
        serve_one(sockets, i);
    }
    if (time_to_timer(sockets) == 0) {
        int running;
        hr_curl.multi_socket_action(sockets->multi, CURL_SOCKET_TIMEOUT, 0, &running);
    }
}
