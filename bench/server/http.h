/* Requests and replies of HTTP/1.1. A call that returns false leaves the connection unusable. */
#ifndef BENCH_HTTP_H
#define BENCH_HTTP_H

#include <stdio.h>
#include <time.h>

#include "link.h"

#define MAX_FIELDS 96

struct field {
    const char *name, *value;
};

struct fields {
    int count;
    struct field items[MAX_FIELDS];
};

struct request {
    struct link *link;
    const char *method;
    const char *bucket, *key; /* the path's first part, and the rest, decoded */
    struct fields query;
    struct fields headers; /* with the trailers, once the body has been read */
    bool has_unread_body;
    bool is_chunked;
    int64_t chunk_left;
    size_t used;
    char text[16 << 10]; /* what the strings above point into */
};

/* Text that grows, for fprintf. */
struct text {
    FILE *stream;
    char *bytes;
    size_t size;
};

void text_open(struct text *text);
void text_close(struct text *text);
void print_date(FILE *stream, const char *format, time_t time);
#define HTTP_DATE "%a, %d %b %Y %H:%M:%S GMT"

/* The value, or `otherwise`. */
const char *field(const struct fields *fields, const char *name, const char *otherwise);

bool request_read_head(struct request *request, struct link *link);
/* The size without any framing, or -1 if the head does not tell. */
int64_t request_body_size(const struct request *request);
/* Reads request_body_size bytes, and undoes the chunked and aws-chunked framings. */
bool request_read_body(struct request *request, char *bytes);

/* Opens the text of a reply's head, to which the caller may add lines. */
void reply_begin(struct text *head, const char *status);
/* Waits for the link's delay, then sends and closes the head. The caller sends the body. */
bool reply_send_head(struct request *request, struct text *head, int64_t body_size);
/* Sends and closes both. */
bool reply_send_xml(struct request *request, struct text *head, struct text *body);
bool reply_empty(struct request *request, const char *status);
bool reply_error(struct request *request, const char *status, const char *code);

#endif
