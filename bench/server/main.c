/* Serves a folder on 127.0.0.1 as a link of a chosen speed would: as plain files at /BUCKET/KEY,
 * and as a path-style S3 bucket of any name. It ignores signatures.
 *
 * Prints its port, and ends when its standard input closes. To each line there it answers with a
 * line of JSON: to an empty one with its counts, and to a key with that upload's parts. */
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bucket.h"
#include "s3.h"

#define BACKLOG 4096

static const char usage[] =
    "usage: server [OPTION]... FOLDER\n"
    "  -d MS    the delay of each request\n"
    "  -r       the same delay for each round trip of TCP's and TLS's handshakes, and of Expect\n"
    "  -c MB/S  the rate of each connection\n"
    "  -t MB/S  the rate of all together\n"
    "  -s FILE  speak TLS, with the key and the certificates of this PEM file\n"
    "  -m MB    memory for uploads to touch at the start\n"
    "  -o       pass over x-amz-checksum headers, as older servers do\n"
    "  -v       print each request to standard error\n";

static bool is_verbose;

static bool answer_for_bucket(struct request *request)
{
    if (strcmp(request->method, "HEAD") == 0) {
        return reply_empty(request, "200 OK");
    }
    if (strcmp(request->method, "GET") != 0) {
        return reply_error(request, "501 Not Implemented", "NotImplemented");
    }
    return field(&request->query, "uploads", NULL) ? list_uploads(request) : list_objects(request);
}

static bool answer(struct request *request)
{
    const char *method = request->method;
    bool names_upload = field(&request->query, "uploadId", NULL);
    if (!*request->key) {
        return answer_for_bucket(request);
    }
    if (!names_upload && (strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0)) {
        return get_object(request);
    }
    if (strcmp(method, "PUT") == 0) {
        return names_upload ? upload_part(request) : put_object(request);
    }
    if (strcmp(method, "POST") == 0) {
        return names_upload ? complete_upload(request) : create_upload(request);
    }
    if (strcmp(method, "DELETE") != 0) {
        return reply_error(request, "501 Not Implemented", "NotImplemented");
    }
    if (names_upload) {
        return abort_upload(request);
    }
    bucket_remove(request->key);
    return reply_empty(request, "204 No Content");
}

static double seconds_of(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + ((double)time.tv_nsec / 1e9);
}

static void *serve_connection(void *argument)
{
    struct link link;
    struct request request;
    bool is_open = link_open(&link, (int)(intptr_t)argument);
    while (is_open && request_read_head(&request, &link)) {
        if (is_verbose) {
            fprintf(stderr, "%.4f #%d %s %s %s\n", seconds_of(CLOCK_MONOTONIC), link.socket,
                    request.method, request.key, field(&request.headers, "Range", ""));
        }
        is_open = answer(&request) && !request.has_unread_body;
    }
    link_close(&link);
    return NULL;
}

static void print_counts(void)
{
    printf("{\"connections\": %" PRId64 ", \"resumed\": %" PRId64 ", \"requests\": %" PRId64
           ", \"sent\": %" PRId64 ", \"received\": %" PRId64 ", \"cpu_seconds\": %.4f}",
           counts.connections, counts.resumed, counts.requests, counts.sent, counts.received,
           seconds_of(CLOCK_PROCESS_CPUTIME_ID));
}

static void *answer_questions(void *unused)
{
    (void)unused;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, stdin)) {
        *strchrnul(line, '\n') = '\0';
        if (*line) {
            bucket_describe(stdout, line);
        } else {
            print_counts();
        }
        putchar('\n');
        fflush(stdout);
    }
    _exit(0);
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

static _Noreturn void exit_with_usage(void)
{
    fputs(usage, stderr);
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

static void configure(int argc, char **argv)
{
    struct link_options link = {0};
    int64_t warm_size = 0;
    for (int option; (option = getopt(argc, argv, "d:rc:t:s:m:ov")) != -1;) {
        switch (option) {
        case 'd':
            link.delay_ns = (int64_t)parse_millions(optarg);
            break;
        case 'r':
            link.delays_handshakes = true;
            break;
        case 'c':
            link.connection_rate = parse_millions(optarg);
            break;
        case 't':
            link.total_rate = parse_millions(optarg);
            break;
        case 's':
            link.identity = optarg;
            break;
        case 'm':
            warm_size = (int64_t)parse_millions(optarg);
            break;
        case 'o':
            knows_checksums = false;
            break;
        case 'v':
            is_verbose = true;
            break;
        default:
            exit_with_usage();
        }
    }
    if (optind != argc - 1) {
        exit_with_usage();
    }
    links_configure(&link);
    bucket_open(argv[optind], link.identity, warm_size);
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
    start_thread(answer_questions, STDIN_FILENO);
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
