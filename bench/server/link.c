#include "link.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_SECOND 1000000000
/* A limited body goes in pieces. Shorter ones would cost more wake-ups. */
#define PIECE_SECONDS 0.002
#define MIN_PIECE (32 << 10)
#define MAX_PIECE (1 << 20)
/* Many TLS records then share a system call. */
#define TLS_BUFFER (256 << 10)
/* A client that writes each record alone should not cost a wake-up for each. */
#define RECEIVED_BATCH (96 << 10)

struct counts counts;

static struct {
    struct link_options options;
    struct limit sending, receiving;
    int64_t piece;
    SSL_CTX *tls;
} links;

_Noreturn void fail(const char *what)
{
    perror(what);
    ERR_print_errors_fp(stderr);
    _exit(1);
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory) {
        fail("calloc");
    }
    return memory;
}

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * NS_PER_SECOND) + now.tv_nsec;
}

static void sleep_until(int64_t ns)
{
    struct timespec until = {.tv_sec = ns / NS_PER_SECOND, .tv_nsec = ns % NS_PER_SECOND};
    while (now_ns() < ns) {
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
}

static int64_t ns_to_carry(const struct limit *limit, int64_t bytes)
{
    return (int64_t)((double)bytes * NS_PER_SECOND / limit->bytes_per_second);
}

/* Books the link's next free time and sleeps to its end, so senders take turns in order of arrival.
 * A booking may begin up to one piece in the past, or each late wake-up would lower the rate. */
static void wait_for_turn(struct limit *limit, int64_t bytes)
{
    if (limit->bytes_per_second == 0) {
        return;
    }
    int64_t earliest = now_ns() - ns_to_carry(limit, links.piece);
    int64_t booked = limit->booked_until_ns;
    int64_t end;
    do {
        end = (booked > earliest ? booked : earliest) + ns_to_carry(limit, bytes);
    } while (!atomic_compare_exchange_weak(&limit->booked_until_ns, &booked, end));
    sleep_until(end);
}

static int64_t piece_for(double bytes_per_second)
{
    if (bytes_per_second == 0) {
        return INT32_MAX;
    }
    int64_t piece = (int64_t)(bytes_per_second * PIECE_SECONDS);
    return piece < MIN_PIECE ? MIN_PIECE : smaller(piece, MAX_PIECE);
}

/* Prefers AES-128-GCM, as S3 does. Sessions resume by OpenSSL's default tickets. */
static SSL_CTX *make_tls_context(const char *identity)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context || SSL_CTX_use_certificate_chain_file(context, identity) != 1 ||
        SSL_CTX_use_PrivateKey_file(context, identity, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384") != 1 ||
        SSL_CTX_set_cipher_list(context, "ECDHE-RSA-AES128-GCM-SHA256:ECDHE+AESGCM") != 1) {
        fail(identity);
    }
    SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, TLS_BUFFER);
    return context;
}

void links_configure(const struct link_options *options)
{
    links.options = *options;
    links.sending.bytes_per_second = links.receiving.bytes_per_second = options->total_rate;
    links.piece = smaller(piece_for(options->connection_rate), piece_for(options->total_rate));
    links.tls = options->identity ? make_tls_context(options->identity) : NULL;
}

void link_delay(struct link *link)
{
    wait_for_turn(&link->own, link->unbooked);
    wait_for_turn(&links.receiving, link->unbooked);
    link->unbooked = 0;
    if (links.options.delay_ns > 0) {
        /* Booked, so that the delay earns the body no credit. */
        link->own.booked_until_ns = now_ns() + links.options.delay_ns;
        sleep_until(link->own.booked_until_ns);
    }
}

void link_delay_handshake(struct link *link)
{
    if (links.options.delays_handshakes) {
        link_delay(link);
    }
}

static bool accept_tls(struct link *link)
{
    link->tls = SSL_new(links.tls);
    BIO *socket = BIO_new_socket(link->socket, BIO_NOCLOSE);
    BIO *buffer = BIO_new(BIO_f_buffer());
    if (!link->tls || !socket || !buffer || BIO_set_write_buffer_size(buffer, TLS_BUFFER) != 1) {
        fail("SSL_new");
    }
    BIO_up_ref(socket);
    SSL_set_bio(link->tls, socket, BIO_push(buffer, socket));
    link_delay_handshake(link);
    if (SSL_accept(link->tls) != 1) {
        return false;
    }
    if (SSL_session_reused(link->tls)) {
        counts.resumed++;
    } else if (SSL_version(link->tls) < TLS1_3_VERSION) {
        link_delay_handshake(link);
    }
    return true;
}

bool link_open(struct link *link, int socket)
{
    *link = (struct link){.socket = socket, .own.bytes_per_second = links.options.connection_rate};
    counts.connections++;
    link_delay_handshake(link);
    return !links.tls || accept_tls(link);
}

void link_close(struct link *link)
{
    SSL_free(link->tls);
    close(link->socket);
}

bool link_send_text(struct link *link, const char *text, size_t size, bool has_more)
{
    if (!link->tls) {
        return send(link->socket, text, size, has_more ? MSG_MORE : 0) == (ssize_t)size;
    }
    return SSL_write(link->tls, text, (int)size) > 0 &&
           (has_more || BIO_flush(SSL_get_wbio(link->tls)) == 1);
}

static bool send_piece(struct link *link, const struct extent *extent, int64_t at, int64_t size)
{
    if (link->tls) {
        return link_send_text(link, extent->bytes + at, (size_t)size, false);
    }
    for (off_t offset = extent->offset + at, end = offset + size; offset < end;) {
        if (sendfile(link->socket, extent->file, &offset, (size_t)(end - offset)) <= 0) {
            return false;
        }
    }
    return true;
}

bool link_send_body(struct link *link, const struct extent *extent, int64_t at, int64_t end)
{
    while (at < end) {
        int64_t size = smaller(links.piece, end - at);
        wait_for_turn(&link->own, size);
        wait_for_turn(&links.sending, size);
        counts.sent += size;
        if (!send_piece(link, extent, at, size)) {
            return false;
        }
        at += size;
    }
    return true;
}

/* Only while a whole batch is sure to come, however much of the body the buffers hold. */
static void choose_batching(struct link *link)
{
    bool waits = link->body_left > 2 * (int64_t)TLS_BUFFER;
    if (waits != link->waits_for_batch) {
        link->waits_for_batch = waits;
        int least = waits ? RECEIVED_BATCH : 1;
        setsockopt(link->socket, SOL_SOCKET, SO_RCVLOWAT, &least, sizeof least);
    }
}

static ssize_t receive_some(struct link *link, char *bytes, int64_t most)
{
    choose_batching(link);
    int size = (int)smaller(most, INT32_MAX);
    return link->tls ? SSL_read(link->tls, bytes, size) : read(link->socket, bytes, (size_t)size);
}

bool link_receive(struct link *link, char *bytes, int64_t size)
{
    while (size > 0) {
        int64_t count = smaller(size, (int64_t)(link->filled - link->taken));
        if (count > 0) {
            memcpy(bytes, link->buffer + link->taken, (size_t)count);
            link->taken += (size_t)count;
        } else if (size > 1) {
            count = receive_some(link, bytes, size);
        } else { /* lines are read by the byte, and only they are worth a copy */
            count = receive_some(link, link->buffer, sizeof link->buffer);
            if (count > 0) {
                link->taken = 0;
                link->filled = (size_t)count;
                continue;
            }
        }
        if (count <= 0) {
            return false;
        }
        link->body_left -= count;
        bytes += count;
        size -= count;
    }
    return true;
}

void link_expect_body(struct link *link, int64_t size)
{
    link->body_left = size;
    link->own.booked_until_ns = now_ns();
}

bool link_receive_body(struct link *link, char *bytes, int64_t size)
{
    while (size > 0) {
        int64_t count = smaller(size, links.piece - link->unbooked);
        if (!link_receive(link, bytes, count)) {
            return false;
        }
        counts.received += count;
        link->unbooked += count;
        if (link->unbooked == links.piece) {
            wait_for_turn(&link->own, link->unbooked);
            wait_for_turn(&links.receiving, link->unbooked);
            link->unbooked = 0;
        }
        bytes += count;
        size -= count;
    }
    return true;
}
