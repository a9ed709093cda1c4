#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bucket.h"
#include "s3.h"

#define MAX_KEYS 1000

void print_element(FILE *stream, const char *name, const char *value)
{
    fprintf(stream, "<%s>", name);
    for (; *value; value++) {
        const char *entity = *value == '"' ? "&quot;" : NULL;
        entity = *value == '&' ? "&amp;" : entity;
        entity = *value == '<' ? "&lt;" : entity;
        fputs(entity ? entity : (char[]){*value, '\0'}, stream);
    }
    fprintf(stream, "</%s>", name);
}

/* Returns -1 where there is no number. */
static int64_t take_number(const char **text)
{
    char *end;
    if (!isdigit((unsigned char)**text)) {
        return -1;
    }
    int64_t number = strtoll(*text, &end, 10);
    *text = end;
    return number;
}

/* False for anything but one well-formed range. That gets the whole object, as HTTP allows. */
static bool parse_range(const char *text, int64_t size, int64_t *first, int64_t *end)
{
    static const char unit[] = "bytes=";
    if (strncmp(text, unit, strlen(unit)) != 0) {
        return false;
    }
    text += strlen(unit);
    int64_t from = take_number(&text);
    if (*text++ != '-') {
        return false;
    }
    int64_t last = take_number(&text);
    if (*text || (last < 0 ? from < 0 : last < from)) {
        return false;
    }
    *first = from < 0 ? size - smaller(last, size) : from;
    *end = from >= 0 && last >= 0 ? smaller(last, size - 1) + 1 : size;
    return true;
}

static bool send_range(struct link *link, const struct object *object, int64_t first, int64_t end)
{
    for (int i = 0; i < object->part_count && end > 0; i++) {
        const struct extent *extent = &object->parts[i]->extent;
        if (!link_send_body(link, extent, first < 0 ? 0 : first, smaller(end, extent->size))) {
            return false;
        }
        first -= extent->size;
        end -= extent->size;
    }
    return true;
}

static bool send_object(struct request *request, const struct object *object)
{
    if (strcmp(field(&request->headers, "If-Match", object->etag), object->etag) != 0) {
        return reply_error(request, "412 Precondition Failed", "PreconditionFailed");
    }
    int64_t first = 0, end = object->size;
    bool is_range = parse_range(field(&request->headers, "Range", ""), object->size, &first, &end);
    struct text head;
    if (is_range && first >= object->size) {
        reply_begin(&head, "416 Range Not Satisfiable");
        fprintf(head.stream, "Content-Range: bytes */%" PRId64 "\r\n", object->size);
        return reply_send_head(request, &head, 0);
    }
    reply_begin(&head, is_range ? "206 Partial Content" : "200 OK");
    if (is_range) {
        fprintf(head.stream, "Content-Range: bytes %" PRId64 "-%" PRId64 "/%" PRId64 "\r\n", first,
                end - 1, object->size);
    }
    fprintf(head.stream, "Accept-Ranges: bytes\r\nETag: %s\r\n", object->etag);
    print_date(head.stream, "Last-Modified: " HTTP_DATE "\r\n", object->modified);
    return reply_send_head(request, &head, end - first) &&
           (strcmp(request->method, "HEAD") == 0 || send_range(request->link, object, first, end));
}

bool get_object(struct request *request)
{
    struct object *object = bucket_find(request->key);
    if (!object) {
        return reply_error(request, "404 Not Found", "NoSuchKey");
    }
    bool is_sent = send_object(request, object);
    object_release(object);
    return is_sent;
}

struct listing {
    const char *prefix, *delimiter;
    long count, most;
    FILE *stream;
    char folder[1024]; /* the last common prefix */
};

/* Returns false, and prints nothing, if the object needs an entry and the page is full. */
static bool list_object(struct listing *listing, const struct object *object)
{
    const char *key = object->key;
    if (strncmp(key, listing->prefix, strlen(listing->prefix)) != 0 ||
        (*listing->folder && strncmp(key, listing->folder, strlen(listing->folder)) == 0)) {
        return true;
    }
    if (listing->count == listing->most) {
        return false;
    }
    listing->count++;
    const char *cut = strstr(key + strlen(listing->prefix), listing->delimiter);
    if (*listing->delimiter && cut) {
        snprintf(listing->folder, sizeof listing->folder, "%.*s%s", (int)(cut - key), key,
                 listing->delimiter);
        fputs("<CommonPrefixes>", listing->stream);
        print_element(listing->stream, "Prefix", listing->folder);
        fputs("</CommonPrefixes>", listing->stream);
        return true;
    }
    fputs("<Contents>", listing->stream);
    print_element(listing->stream, "Key", key);
    print_date(listing->stream, "<LastModified>" XML_DATE "</LastModified>", object->modified);
    print_element(listing->stream, "ETag", object->etag);
    fprintf(listing->stream, "<Size>%" PRId64 "</Size></Contents>", object->size);
    return true;
}

/* A page's token is the last key that it covers. */
static void list_page(struct listing *listing, const char *after)
{
    struct object *last = NULL, *next;
    while ((next = bucket_next(last ? last->key : after)) && list_object(listing, next)) {
        object_release(last);
        last = next;
    }
    if (next) {
        print_element(listing->stream, "NextContinuationToken", last ? last->key : after);
    }
    fprintf(listing->stream, "<KeyCount>%ld</KeyCount><IsTruncated>%s</IsTruncated>",
            listing->count, next ? "true" : "false");
    object_release(last);
    object_release(next);
}

bool list_objects(struct request *request)
{
    const struct fields *query = &request->query;
    struct text head, body;
    text_open(&body);
    const char *most = field(query, "max-keys", NULL);
    struct listing listing = {.prefix = field(query, "prefix", ""),
                              .delimiter = field(query, "delimiter", ""),
                              .most = most ? smaller(strtol(most, NULL, 10), MAX_KEYS) : MAX_KEYS,
                              .stream = body.stream};
    fputs(XML_START "<ListBucketResult" XML_NAMESPACE ">", body.stream);
    print_element(body.stream, "Name", request->bucket);
    print_element(body.stream, "Prefix", listing.prefix);
    list_page(&listing, field(query, "continuation-token", field(query, "start-after", "")));
    fputs("</ListBucketResult>", body.stream);
    reply_begin(&head, "200 OK");
    return reply_send_xml(request, &head, &body);
}
