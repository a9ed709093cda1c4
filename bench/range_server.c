/* Serves one file over HTTP/1.1 on 127.0.0.1, under any path, as a link of a chosen speed would.
 * Prints its port, and ends when its standard input closes.
 *
 * Usage: range_server [-d DELAY_MS] [-c CONNECTION_MB_PER_S] [-t TOTAL_MB_PER_S] FILE */
#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define BACKLOG 4096
#define MAX_REQUEST 8192
#define NS_PER_SECOND 1000000000
/* A limited body goes in pieces. Shorter ones would cost more wake-ups. */
#define PIECE_SECONDS 0.002
#define MIN_PIECE (32 << 10)
#define MAX_PIECE (1 << 20)

struct limit {
    double bytes_per_second; /* 0 for no limit */
    _Atomic int64_t booked_until_ns;
};

struct reply {
    const char *status;
    int64_t first, end;
    char content_range[96]; /* a whole line, or empty */
};

static struct {
    int file;
    int64_t size;
    char etag[64];
    int64_t delay_ns;
    double connection_rate;
    struct limit total;
    int64_t piece;
} server;

static _Noreturn void fail(const char *what)
{
    perror(what);
    _exit(1);
}

static int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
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
    int64_t earliest = now_ns() - ns_to_carry(limit, server.piece);
    int64_t booked = limit->booked_until_ns;
    int64_t end;
    do {
        end = (booked > earliest ? booked : earliest) + ns_to_carry(limit, bytes);
    } while (!atomic_compare_exchange_weak(&limit->booked_until_ns, &booked, end));
    sleep_until(end);
}

/* Returns -1 where there is no number. */
static int64_t take_number(char **text)
{
    return isdigit((unsigned char)**text) ? strtoll(*text, text, 10) : -1;
}

/* Anything but one well-formed range gets the whole file, as HTTP allows. */
static struct reply plan_reply(char *request)
{
    static const char header[] = "\r\nRange: bytes=";
    struct reply reply = {.status = "200 OK", .end = server.size};
    char *text = strcasestr(request, header);
    if (!text) {
        return reply;
    }
    text += strlen(header);
    int64_t first = take_number(&text);
    if (*text++ != '-') {
        return reply;
    }
    int64_t last = take_number(&text);
    if (*text != '\r' || (last < 0 ? first < 0 : last < first)) {
        return reply;
    }
    reply.first = first < 0 ? server.size - smaller(last, server.size) : first;
    if (first >= 0 && last >= 0) {
        reply.end = smaller(last, server.size - 1) + 1;
    }
    if (reply.first >= server.size) {
        reply = (struct reply){.status = "416 Range Not Satisfiable"};
        snprintf(reply.content_range, sizeof reply.content_range,
                 "Content-Range: bytes */%" PRId64 "\r\n", server.size);
        return reply;
    }
    reply.status = "206 Partial Content";
    snprintf(reply.content_range, sizeof reply.content_range,
             "Content-Range: bytes %" PRId64 "-%" PRId64 "/%" PRId64 "\r\n", reply.first,
             reply.end - 1, server.size);
    return reply;
}

static bool send_body(int client, struct limit *own, off_t at, off_t end)
{
    while (at < end) {
        off_t piece_end = at + smaller(server.piece, end - at);
        wait_for_turn(own, piece_end - at);
        wait_for_turn(&server.total, piece_end - at);
        while (at < piece_end) {
            if (sendfile(client, server.file, &at, (size_t)(piece_end - at)) <= 0) {
                return false;
            }
        }
    }
    return true;
}

/* Returns whether the connection can go on. */
static bool answer(int client, struct limit *own, char *request)
{
    bool is_get = strncmp(request, "GET ", 4) == 0;
    bool is_known = is_get || strncmp(request, "HEAD ", 5) == 0;
    struct reply reply =
        is_known ? plan_reply(request) : (struct reply){.status = "501 Not Implemented"};
    if (server.delay_ns > 0) {
        /* Booked, so that the delay earns the body no credit. */
        own->booked_until_ns = now_ns() + server.delay_ns;
        sleep_until(own->booked_until_ns);
    }
    char head[512];
    int length = snprintf(head, sizeof head,
                          "HTTP/1.1 %s\r\nAccept-Ranges: bytes\r\nETag: %s\r\n"
                          "%sContent-Length: %" PRId64 "\r\n\r\n",
                          reply.status, server.etag, reply.content_range, reply.end - reply.first);
    bool has_body = is_get && reply.first < reply.end;
    if (send(client, head, (size_t)length, has_body ? MSG_MORE : 0) != length) {
        return false;
    }
    return has_body ? send_body(client, own, reply.first, reply.end) : is_known;
}

static void *serve_connection(void *argument)
{
    int client = (int)(intptr_t)argument;
    struct limit own = {.bytes_per_second = server.connection_rate};
    char received[MAX_REQUEST];
    size_t filled = 0;
    for (bool is_open = true; is_open;) {
        char *blank_line = memmem(received, filled, "\r\n\r\n", 4);
        if (blank_line) {
            blank_line[2] = '\0';
            is_open = answer(client, &own, received);
            filled -= (size_t)(blank_line + 4 - received);
            memmove(received, blank_line + 4, filled);
        } else {
            ssize_t count = read(client, received + filled, sizeof received - filled);
            is_open = count > 0;
            filled += is_open ? (size_t)count : 0;
        }
    }
    close(client);
    return NULL;
}

static void start_thread(void *(*work)(void *), int fd)
{
    pthread_t thread;
    errno = pthread_create(&thread, NULL, work, (void *)(intptr_t)fd);
    if (errno != 0) {
        fail("pthread_create");
    }
    pthread_detach(thread);
}

static void *exit_when_closed(void *fd)
{
    char ignored;
    while (read((int)(intptr_t)fd, &ignored, 1) > 0) {
    }
    _exit(0);
}

static _Noreturn void exit_with_usage(void)
{
    fputs("usage: range_server [-d DELAY_MS] [-c CONNECTION_MB_PER_S] [-t TOTAL_MB_PER_S] FILE\n",
          stderr);
    _exit(2);
}

/* Milliseconds become nanoseconds, and megabytes bytes. */
static double parse_millions(const char *text)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value == 0 || (value >= 1e-3 && value <= 1e9))) {
        exit_with_usage();
    }
    return value * 1e6;
}

static int64_t piece_for(double bytes_per_second)
{
    if (bytes_per_second == 0) {
        return INT64_MAX;
    }
    int64_t piece = (int64_t)(bytes_per_second * PIECE_SECONDS);
    return piece < MIN_PIECE ? MIN_PIECE : smaller(piece, MAX_PIECE);
}

static void configure(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "d:c:t:")) != -1;) {
        if (option == 'd') {
            server.delay_ns = (int64_t)parse_millions(optarg);
        } else if (option == 'c') {
            server.connection_rate = parse_millions(optarg);
        } else if (option == 't') {
            server.total.bytes_per_second = parse_millions(optarg);
        } else {
            exit_with_usage();
        }
    }
    if (optind != argc - 1) {
        exit_with_usage();
    }
    server.piece =
        smaller(piece_for(server.connection_rate), piece_for(server.total.bytes_per_second));

    struct stat status;
    server.file = open(argv[optind], O_RDONLY);
    if (server.file < 0 || fstat(server.file, &status) != 0) {
        fail(argv[optind]);
    }
    server.size = status.st_size;
    snprintf(server.etag, sizeof server.etag, "\"%jx-%jx\"", (uintmax_t)status.st_mtime,
             (uintmax_t)status.st_size);
}

static int listen_and_print_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, length) != 0 ||
        listen(listener, BACKLOG) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &length) != 0) {
        fail("listen");
    }
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return listener;
}

int main(int argc, char **argv)
{
    configure(argc, argv);
    signal(SIGPIPE, SIG_IGN);
    int listener = listen_and_print_port();
    start_thread(exit_when_closed, STDIN_FILENO);
    for (;;) {
        int client = accept(listener, NULL, NULL);
        if (client >= 0) {
            setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
            start_thread(serve_connection, client);
        } else if (errno != ECONNABORTED && errno != EINTR) {
            fail("accept");
        }
    }
}
