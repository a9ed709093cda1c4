#include "http.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CHUNK_LINE 256

typedef bool read_fn(struct request *request, char *bytes, int64_t size);

void text_open(struct text *text)
{
    text->stream = open_memstream(&text->bytes, &text->size);
    if (!text->stream) {
        fail("open_memstream");
    }
}

void text_close(struct text *text)
{
    fclose(text->stream);
    free(text->bytes);
}

void print_date(FILE *stream, const char *format, time_t time)
{
    char date[64];
    struct tm parts;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    strftime(date, sizeof date, format, gmtime_r(&time, &parts));
#pragma GCC diagnostic pop
    fputs(date, stream);
}

const char *field(const struct fields *fields, const char *name, const char *otherwise)
{
    for (int i = 0; i < fields->count; i++) {
        if (strcasecmp(fields->items[i].name, name) == 0) {
            return fields->items[i].value;
        }
    }
    return otherwise;
}

static bool add_field(struct fields *fields, const char *name, const char *value)
{
    if (fields->count == MAX_FIELDS) {
        return false;
    }
    fields->items[fields->count++] = (struct field){name, value};
    return true;
}

static char *decode(char *text)
{
    char *to = text;
    for (const char *from = text; *from; to++) {
        if (*from == '%' && isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2])) {
            *to = (char)strtol((char[]){from[1], from[2], '\0'}, NULL, 16);
            from += 3;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return text;
}

/* Ends the text at the first separator, and returns what follows, which may be nothing. */
static char *split(char *text, char separator)
{
    char *rest = strchrnul(text, separator);
    if (*rest) {
        *rest++ = '\0';
    }
    return rest;
}

static bool read_raw(struct request *request, char *bytes, int64_t size)
{
    return link_receive(request->link, bytes, size);
}

static bool read_line(struct request *request, read_fn *read, char *line, size_t room)
{
    for (size_t length = 0; length < room && read(request, line + length, 1); length++) {
        if (line[length] == '\n') {
            line[length - (length > 0 && line[length - 1] == '\r')] = '\0';
            return true;
        }
    }
    return false;
}

static char *keep_line(struct request *request, read_fn *read)
{
    char *line = request->text + request->used;
    if (!read_line(request, read, line, sizeof request->text - request->used)) {
        return NULL;
    }
    request->used += strlen(line) + 1;
    return line;
}

static bool read_headers(struct request *request, read_fn *read)
{
    for (char *line; (line = keep_line(request, read));) {
        if (!*line) {
            return true;
        }
        char *value = split(line, ':');
        if (!add_field(&request->headers, line, value + strspn(value, " \t"))) {
            break;
        }
    }
    return false;
}

static bool parse_target(struct request *request, char *target)
{
    char *query = split(target, '?');
    request->key = decode(split(target, '/'));
    request->bucket = target;
    while (*query) {
        char *name = query;
        query = split(name, '&');
        if (!add_field(&request->query, name, decode(split(name, '=')))) {
            return false;
        }
    }
    return true;
}

bool request_read_head(struct request *request, struct link *link)
{
    *request = (struct request){.link = link};
    char *line = keep_line(request, read_raw);
    if (!line) {
        return false;
    }
    char *target = split(line, ' ');
    split(target, ' ');
    request->method = line;
    if (strncmp(target, "http", 4) == 0) { /* AWS's C++ client sends the whole URL */
        target = strchrnul(split(split(target, '/'), '/'), '/');
    }
    if (*target != '/' || !parse_target(request, target + 1) || !read_headers(request, read_raw)) {
        return false;
    }
    request->is_chunked = strcasestr(field(&request->headers, "Transfer-Encoding", ""), "chunked");
    request->has_unread_body = request->is_chunked || request_body_size(request) != 0;
    counts.requests++;
    return true;
}

static bool is_aws_chunked(const struct request *request)
{
    return field(&request->headers, "x-amz-decoded-content-length", NULL);
}

int64_t request_body_size(const struct request *request)
{
    const char *size = field(&request->headers, "Content-Length", request->is_chunked ? "" : "0");
    size = field(&request->headers, "x-amz-decoded-content-length", size);
    return isdigit((unsigned char)*size) ? strtoll(size, NULL, 10) : -1;
}

/* Passes over the line end that follows the chunk before. Returns -1 for a failure. */
static int64_t read_chunk_size(struct request *request, read_fn *read)
{
    char line[MAX_CHUNK_LINE] = "";
    while (!*line) {
        if (!read_line(request, read, line, sizeof line)) {
            return -1;
        }
    }
    return isxdigit((unsigned char)*line) ? strtoll(line, NULL, 16) : -1;
}

/* Undoes HTTP's own chunks. botocore puts them around those of aws-chunked. */
static bool read_content(struct request *request, char *bytes, int64_t size)
{
    if (!request->is_chunked) {
        return link_receive_body(request->link, bytes, size);
    }
    while (size > 0) {
        if (request->chunk_left == 0) {
            request->chunk_left = read_chunk_size(request, read_raw);
        }
        int64_t count = smaller(size, request->chunk_left);
        if (count <= 0 || !link_receive_body(request->link, bytes, count)) {
            return false;
        }
        request->chunk_left -= count;
        bytes += count;
        size -= count;
    }
    return true;
}

static bool read_aws_chunks(struct request *request, char *bytes, int64_t size)
{
    for (int64_t count; (count = read_chunk_size(request, read_content)) != 0;) {
        if (count < 0 || count > size || !read_content(request, bytes, count)) {
            return false;
        }
        bytes += count;
        size -= count;
    }
    return size == 0 && read_headers(request, read_content);
}

bool request_read_body(struct request *request, char *bytes)
{
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    link_expect_body(request->link, request_body_size(request));
    if (field(&request->headers, "Expect", NULL)) {
        link_delay_handshake(request->link);
        if (!link_send_text(request->link, go_on, strlen(go_on), false)) {
            return false;
        }
    }
    request->has_unread_body = false;
    read_fn *read = is_aws_chunked(request) ? read_aws_chunks : read_content;
    if (!read(request, bytes, request_body_size(request))) {
        return false;
    }
    return !request->is_chunked ||
           (read_chunk_size(request, read_raw) == 0 && read_headers(request, read_raw));
}

void reply_begin(struct text *head, const char *status)
{
    text_open(head);
    fprintf(head->stream, "HTTP/1.1 %s\r\nx-amz-request-id: %016" PRIX64 "\r\nDate: ", status,
            (uint64_t)counts.requests);
    print_date(head->stream, HTTP_DATE "\r\n", time(NULL));
}

static bool sends_body(const struct request *request, int64_t size)
{
    return size > 0 && strcmp(request->method, "HEAD") != 0;
}

bool reply_send_head(struct request *request, struct text *head, int64_t body_size)
{
    fprintf(head->stream, "%sContent-Length: %" PRId64 "\r\n\r\n",
            request->has_unread_body ? "Connection: close\r\n" : "", body_size);
    fflush(head->stream);
    link_delay(request->link);
    bool is_sent =
        link_send_text(request->link, head->bytes, head->size, sends_body(request, body_size));
    text_close(head);
    return is_sent;
}

bool reply_send_xml(struct request *request, struct text *head, struct text *body)
{
    fputs("Content-Type: application/xml\r\n", head->stream);
    fflush(body->stream);
    bool is_sent = reply_send_head(request, head, (int64_t)body->size);
    if (is_sent && sends_body(request, (int64_t)body->size)) {
        counts.sent += (int64_t)body->size;
        is_sent = link_send_text(request->link, body->bytes, body->size, false);
    }
    text_close(body);
    return is_sent;
}

bool reply_empty(struct request *request, const char *status)
{
    struct text head;
    reply_begin(&head, status);
    return reply_send_head(request, &head, 0);
}

bool reply_error(struct request *request, const char *status, const char *code)
{
    struct text head, body;
    reply_begin(&head, status);
    text_open(&body);
    fprintf(body.stream, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, status);
    return reply_send_xml(request, &head, &body);
}
