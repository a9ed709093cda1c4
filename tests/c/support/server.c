#include "support/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>

#define MAX_HEADERS 4096
#define MAX_PARTS 8
#define UPLOAD_ID "uploadId=a%2Bb%26c"

/* The server keeps each until it stops, so that a reply needs no lock. */
struct blob {
    struct blob *older;
    unsigned number; /* its ETag */
    size_t size;
    char bytes[];
};

struct connection {
    struct connection *older;
    struct server *server;
    pthread_t thread;
    int fd; /* -1 once it is closed */
};

struct server {
    int listener;
    pthread_t thread;
    char endpoint[32];
    char url[48];

    pthread_mutex_t lock;
    struct connection *connections;
    struct blob *blobs;
    const struct blob *object;
    const struct blob *parts[MAX_PARTS];
    struct server_counts counts;
    enum mishap mishap;
    int skip;
    int count;
    uint64_t random;
    unsigned odds;
    unsigned healings;
    bool ignores_ranges;
    char credential[64];
};

struct request {
    char headers[MAX_HEADERS];
    const struct blob *body;
    enum mishap mishap;
    unsigned healings;
};

struct reply {
    int status;
    char headers[128];
    const char *body;
    size_t size;
};

static bool is_machines_own(const char *variable)
{
    return strncmp(variable, "AWS_", strlen("AWS_")) == 0 ||
           strncmp(variable, "HEADRACE_REMOTE_", strlen("HEADRACE_REMOTE_")) == 0 ||
           strcasestr(variable, "_proxy") != NULL;
}

int remote_start(void **state)
{
    for (size_t i = 0; environ[i] != NULL;) {
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(environ[i], "="), environ[i]);
        i = is_machines_own(name) && getenv(name) != NULL && unsetenv(name) == 0 ? 0 : i + 1;
    }
    setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
    setenv("AWS_CONFIG_FILE", "/nonexistent", 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/nonexistent", 1);
    return gpu_start(state);
}

int restore_remote_defaults(void **state)
{
    assert_ok(hr_configure("remote_connections", "auto"));
    assert_ok(hr_configure("remote_timeout", "30"));
    assert_ok(hr_configure("remote_retries", "6"));
    assert_ok(hr_configure("remote_cache_size", "auto"));
    return restore_defaults(state);
}

/* The functions from here to `answer` are called with the lock. */

static struct blob *add_blob(struct server *server, size_t size)
{
    struct blob *blob = malloc(sizeof *blob + size + 1);
    if (blob == NULL) {
        abort();
    }
    *blob =
        (struct blob){server->blobs, server->blobs != NULL ? server->blobs->number + 1 : 1, size};
    blob->bytes[size] = '\0';
    server->blobs = blob;
    return blob;
}

static enum mishap next_mishap(struct server *server)
{
    if (server->odds > 0 && random_below(&server->random, server->odds) == 0) {
        return 1 + random_below(&server->random, MISHAP_LAST_BRIEF);
    }
    if (server->count == 0 || server->skip > 0) {
        server->skip -= server->skip > 0;
        return MISHAP_NONE;
    }
    server->count -= server->count != ALWAYS;
    return server->mishap;
}

/* The number after those words, or 0. */
static size_t number_after(const char *text, const char *words)
{
    const char *found = text != NULL ? strcasestr(text, words) : NULL;
    return found != NULL ? strtoull(found + strlen(words), NULL, 10) : 0;
}

static struct reply reply_of(int status, const char *text)
{
    return (struct reply){.status = status, .body = text, .size = strlen(text)};
}

static struct reply get(struct server *server, const struct request *request)
{
    const struct blob *object = server->object;
    const char *range = strcasestr(request->headers, "\nRange:");
    struct reply reply = {.status = 200, .body = object->bytes, .size = object->size};
    int used = snprintf(reply.headers, sizeof reply.headers, "ETag: \"%u\"\r\n", object->number);
    if (range != NULL && !server->ignores_ranges) {
        size_t first = number_after(range, "=") + (request->mishap == MISHAP_WRONG_RANGE);
        size_t end = hr_min(number_after(range, "-") + 1, object->size);
        if (first >= end) {
            return reply_of(416, "");
        }
        reply.status = 206;
        reply.body += first;
        reply.size = request->mishap == MISHAP_SHORT_RANGE ? (end - first + 1) / 2 : end - first;
        snprintf(reply.headers + used, sizeof reply.headers - (size_t)used,
                 "Content-Range: bytes %zu-%zu/%zu\r\n", first, first + reply.size - 1,
                 object->size);
    }
    server->counts.served += reply.size;
    return reply;
}

static struct reply put(struct server *server, const struct request *request)
{
    size_t part = number_after(request->headers, "partNumber=");
    if (part > MAX_PARTS) {
        return reply_of(400, "<Error><Code>InvalidArgument</Code></Error>");
    }
    *(part > 0 ? &server->parts[part - 1] : &server->object) = request->body;
    struct reply reply = reply_of(200, "");
    snprintf(reply.headers, sizeof reply.headers, "ETag: \"%u\"\r\n", request->body->number);
    return reply;
}

static void end_upload(struct server *server)
{
    memset((void *)server->parts, 0, sizeof server->parts);
    server->counts.open_uploads--;
}

/* The object is the parts that the request lists, so that a list with a gap shows. */
static struct reply complete(struct server *server, const struct request *request)
{
    size_t count = 0;
    size_t size = 0;
    for (const char *at = request->body->bytes; (at = strstr(at, "<Part>")) != NULL; at++) {
        const struct blob *part = count < MAX_PARTS ? server->parts[count++] : NULL;
        if (part == NULL || number_after(at, "<PartNumber>") != count ||
            number_after(at, "<ETag>\"") != part->number) {
            return reply_of(400, "<Error><Code>InvalidPart</Code></Error>");
        }
        size += part->size;
    }
    struct blob *object = add_blob(server, size);
    for (size_t i = 0, at = 0; i < count; at += server->parts[i++]->size) {
        memcpy(object->bytes + at, server->parts[i]->bytes, server->parts[i]->size);
    }
    server->object = object;
    end_upload(server);
    return reply_of(200, "<Result><ETag>\"whole\"</ETag></Result>");
}

static struct reply answer(struct server *server, const struct request *request)
{
    const char *text = request->headers;
    if (request->mishap == MISHAP_FORBIDDEN || strstr(text, server->credential) == NULL) {
        return reply_of(403, "<Error><Code>AccessDenied</Code></Error>");
    }
    if (request->mishap == MISHAP_BUSY) {
        return reply_of(503, "<Error><Code>SlowDown</Code></Error>");
    }
    if (request->mishap == MISHAP_MISSING) {
        return reply_of(404, "<Error><Code>NoSuchKey</Code></Error>");
    }
    if (strncmp(text, "GET ", strlen("GET ")) == 0) {
        return get(server, request);
    }
    if (strstr(text, "?uploads") != NULL) {
        server->counts.open_uploads++;
        return reply_of(200, "<Result><UploadId>a+b&amp;c</UploadId></Result>");
    }
    bool is_put = strncmp(text, "PUT ", strlen("PUT ")) == 0;
    if (is_put && strstr(text, "partNumber=") == NULL) {
        return put(server, request);
    }
    if (strstr(text, UPLOAD_ID) == NULL || server->counts.open_uploads == 0) {
        return reply_of(404, "<Error><Code>NoSuchUpload</Code></Error>");
    }
    if (strncmp(text, "DELETE ", strlen("DELETE ")) != 0) {
        return (is_put ? put : complete)(server, request);
    }
    end_upload(server);
    return reply_of(204, "");
}

static bool receive_all(int fd, char *bytes, size_t size)
{
    for (ssize_t got = 0; size > 0; bytes += got, size -= (size_t)got) {
        got = recv(fd, bytes, size, 0);
        if (got <= 0) {
            return false;
        }
    }
    return true;
}

static bool send_all(int fd, const char *bytes, size_t size)
{
    for (ssize_t sent = 0; size > 0; bytes += sent, size -= (size_t)sent) {
        sent = send(fd, bytes, size, MSG_NOSIGNAL);
        if (sent <= 0) {
            return false;
        }
    }
    return true;
}

/* It looks before it takes, so that the body stays in the socket. */
static bool receive_headers(int fd, char headers[MAX_HEADERS])
{
    const char *end = NULL;
    for (size_t used = 0; end == NULL;) {
        ssize_t seen = recv(fd, headers + used, MAX_HEADERS - 1 - used, MSG_PEEK);
        if (seen <= 0) {
            return false;
        }
        end = memmem(headers, used + (size_t)seen, "\r\n\r\n", 4);
        size_t wanted = end != NULL ? (size_t)(end + 4 - headers) - used : (size_t)seen;
        if (!receive_all(fd, headers + used, wanted)) {
            return false;
        }
        used += wanted;
        headers[used] = '\0';
    }
    return true;
}

static bool receive_request(struct server *server, int fd, struct request *request)
{
    if (!receive_headers(fd, request->headers)) {
        return false;
    }
    pthread_mutex_lock(&server->lock);
    struct blob *body = add_blob(server, number_after(request->headers, "\nContent-Length:"));
    request->body = body;
    request->mishap = next_mishap(server);
    request->healings = server->healings;
    server->counts.requests++;
    server->counts.mishaps += request->mishap != MISHAP_NONE;
    pthread_mutex_unlock(&server->lock);
    return receive_all(fd, body->bytes, body->size);
}

static void stall(struct server *server, int fd, const struct request *request)
{
    pthread_mutex_lock(&server->lock);
    server->counts.stalled++;
    for (bool has_left = false; !has_left && server->healings == request->healings;) {
        pthread_mutex_unlock(&server->lock);
        has_left = poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 2) > 0;
        pthread_mutex_lock(&server->lock);
    }
    server->counts.stalled--;
    pthread_mutex_unlock(&server->lock);
}

/* Returns whether the connection goes on. */
static bool send_reply(struct server *server, int fd, const struct request *request,
                       const struct reply *reply)
{
    char headers[256];
    size_t length = (size_t)snprintf(headers, sizeof headers,
                                     "HTTP/1.1 %d Status\r\n%sContent-Length: %zu\r\n\r\n",
                                     reply->status, reply->headers, reply->size);
    enum mishap mishap = request->mishap;
    if (mishap == MISHAP_CUT_HEADERS) {
        send_all(fd, headers, strcspn(headers, "\n") + 1);
    }
    if (mishap == MISHAP_STALL && reply->size == 0) {
        stall(server, fd, request);
    }
    size_t half = reply->size / 2;
    if (mishap == MISHAP_HANG_UP || mishap == MISHAP_CUT_HEADERS ||
        !send_all(fd, headers, length) || !send_all(fd, reply->body, half) ||
        mishap == MISHAP_CUT_BODY) {
        return false;
    }
    if (mishap == MISHAP_STALL && reply->size > 0) {
        stall(server, fd, request);
    }
    return send_all(fd, reply->body + half, reply->size - half);
}

static void *serve(void *argument)
{
    struct connection *connection = argument;
    struct server *server = connection->server;
    struct request request;
    for (bool goes_on = true; goes_on && receive_request(server, connection->fd, &request);) {
        pthread_mutex_lock(&server->lock);
        struct reply reply = answer(server, &request);
        pthread_mutex_unlock(&server->lock);
        goes_on = send_reply(server, connection->fd, &request, &reply);
    }
    pthread_mutex_lock(&server->lock);
    close(connection->fd);
    connection->fd = -1;
    pthread_mutex_unlock(&server->lock);
    return NULL;
}

static void *accept_connections(void *argument)
{
    struct server *server = argument;
    for (int fd; (fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        struct connection *connection = malloc(sizeof *connection);
        if (connection == NULL) {
            abort();
        }
        pthread_mutex_lock(&server->lock);
        *connection = (struct connection){.older = server->connections, .server = server, .fd = fd};
        server->connections = connection;
        server->counts.connections++;
        pthread_mutex_unlock(&server->lock);
        if (pthread_create(&connection->thread, NULL, serve, connection) != 0) {
            abort();
        }
    }
    return NULL;
}

struct server *server_start(const char *bytes, size_t size)
{
    struct server *server = malloc(sizeof *server);
    assert_non_null(server);
    *server = (struct server){.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    assert_true(server->listener >= 0 &&
                bind(server->listener, (struct sockaddr *)&address, length) == 0 &&
                listen(server->listener, SOMAXCONN) == 0 &&
                getsockname(server->listener, (struct sockaddr *)&address, &length) == 0);
    snprintf(server->endpoint, sizeof server->endpoint, "http://127.0.0.1:%d",
             ntohs(address.sin_port));
    snprintf(server->url, sizeof server->url, "http://127.0.0.1:%d/object",
             ntohs(address.sin_port));
    server_replace(server, bytes, size);
    assert_int_equal(pthread_create(&server->thread, NULL, accept_connections, server), 0);
    return server;
}

void server_stop(struct server *server)
{
    shutdown(server->listener, SHUT_RDWR);
    pthread_join(server->thread, NULL);
    close(server->listener);
    for (struct connection *connection; (connection = server->connections) != NULL;) {
        pthread_mutex_lock(&server->lock);
        if (connection->fd >= 0) {
            shutdown(connection->fd, SHUT_RDWR);
        }
        pthread_mutex_unlock(&server->lock);
        pthread_join(connection->thread, NULL);
        server->connections = connection->older;
        free(connection);
    }
    for (struct blob *blob; (blob = server->blobs) != NULL; free(blob)) {
        server->blobs = blob->older;
    }
    free(server);
}

const char *server_url(const struct server *server)
{
    return server->url;
}

hr_remote *server_remote(const struct server *server)
{
    hr_remote *remote;
    assert_ok(hr_remote_new(NULL, &remote));
    assert_ok(hr_remote_set(remote, "endpoint", server->endpoint));
    assert_ok(hr_remote_set(remote, "access_key_id", "DUMMYKEY"));
    assert_ok(hr_remote_set(remote, "secret_access_key", "dummy-secret"));
    return remote;
}

hr_file *server_open(const struct server *server, const hr_remote *remote)
{
    hr_options options = HR_OPTIONS_INIT;
    options.remote = remote;
    hr_file *file;
    assert_ok(hr_open_with(server->url, "r", &options, &file));
    return file;
}

void server_fail(struct server *server, enum mishap mishap, int skip, int count)
{
    pthread_mutex_lock(&server->lock);
    server->mishap = mishap;
    server->skip = skip;
    server->count = count;
    pthread_mutex_unlock(&server->lock);
}

void server_fail_at_random(struct server *server, uint64_t seed, unsigned odds)
{
    pthread_mutex_lock(&server->lock);
    server->random = seed;
    server->odds = odds;
    pthread_mutex_unlock(&server->lock);
}

void server_heal(struct server *server)
{
    pthread_mutex_lock(&server->lock);
    server->count = 0;
    server->odds = 0;
    server->healings++;
    pthread_mutex_unlock(&server->lock);
}

void server_await_stalled(struct server *server)
{
    uint64_t deadline = hr_now() + (30 * HR_SECOND);
    while (server_counts(server).stalled == 0) {
        assert_true(hr_now() < deadline);
        usleep(500);
    }
}

void server_ignore_ranges(struct server *server)
{
    pthread_mutex_lock(&server->lock);
    server->ignores_ranges = true;
    pthread_mutex_unlock(&server->lock);
}

void server_demand_key(struct server *server, const char *access_key_id)
{
    pthread_mutex_lock(&server->lock);
    snprintf(server->credential, sizeof server->credential, "Credential=%s/", access_key_id);
    pthread_mutex_unlock(&server->lock);
}

void server_replace(struct server *server, const char *bytes, size_t size)
{
    pthread_mutex_lock(&server->lock);
    struct blob *object = add_blob(server, size);
    memcpy(object->bytes, bytes, size);
    server->object = object;
    pthread_mutex_unlock(&server->lock);
}

bool server_holds(struct server *server, const char *bytes, size_t size)
{
    pthread_mutex_lock(&server->lock);
    const struct blob *object = server->object;
    pthread_mutex_unlock(&server->lock);
    return object->size == size && memcmp(object->bytes, bytes, size) == 0;
}

struct server_counts server_counts(struct server *server)
{
    pthread_mutex_lock(&server->lock);
    struct server_counts counts = server->counts;
    pthread_mutex_unlock(&server->lock);
    return counts;
}
