/* A client's connection, plain or with TLS, over a link of a chosen delay and rate. */
#ifndef BENCH_LINK_H
#define BENCH_LINK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct link_options {
    int64_t delay_ns;
    bool delays_handshakes;             /* and "100 Continue" */
    double connection_rate, total_rate; /* bytes a second in each direction; 0 for no limit */
    const char *identity;               /* a PEM file with a key and its chain, or NULL */
};

struct limit {
    double bytes_per_second;
    _Atomic int64_t booked_until_ns;
};

struct link {
    int socket;
    struct ssl_st *tls;
    struct limit own;
    int64_t unbooked;  /* bytes of a request's body that have not yet waited for their turn */
    int64_t body_left; /* at least; negative once the body is over */
    bool waits_for_batch;
    size_t taken, filled;
    char buffer[16 << 10];
};

/* Bytes of a file that is also mapped. */
struct extent {
    int file;
    int64_t offset, size;
    char *bytes;
};

extern struct counts {
    _Atomic int64_t connections, resumed, requests;
    _Atomic int64_t sent, received; /* bytes of bodies */
} counts;

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

_Noreturn void fail(const char *what);
/* Zeroed. Ends the program if there is no memory. */
void *allocate(size_t size);

void links_configure(const struct link_options *options);

/* The calls that return false leave the link fit only for link_close. */
bool link_open(struct link *link, int socket);
void link_close(struct link *link);

/* Waits for the delay that each request has. */
void link_delay(struct link *link);
/* The same for a round trip that is no request of its own, if those are delayed. */
void link_delay_handshake(struct link *link);

/* A head or a small body, at no limited rate. With `has_more` it may wait for what follows. */
bool link_send_text(struct link *link, const char *text, size_t size, bool has_more);
bool link_send_body(struct link *link, const struct extent *extent, int64_t at, int64_t end);

/* Call between a request's head and its body. */
void link_expect_body(struct link *link, int64_t size);
bool link_receive(struct link *link, char *bytes, int64_t size);
bool link_receive_body(struct link *link, char *bytes, int64_t size);

#endif
