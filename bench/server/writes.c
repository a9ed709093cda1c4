#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "bucket.h"
#include "s3.h"

#define MAX_PARTS 10000
#define MIN_PART_SIZE (5 << 20)
#define MAX_UPLOADS 1024
#define MAX_PART_LIST (4 << 20)

bool knows_checksums = true;

/* An upload's ID is its ETag field, which starts with its index here. Part N is at index N - 1. */
static struct object *uploads[MAX_UPLOADS];
static pthread_mutex_t uploads_lock = PTHREAD_MUTEX_INITIALIZER;

/* The first that a request has is recorded. */
static const char *const checksum_headers[] = {
    "x-amz-checksum-crc32", "x-amz-checksum-crc32c", "x-amz-checksum-crc64nvme",
    "x-amz-checksum-sha1",  "x-amz-checksum-sha256", "content-md5",
};

static bool is_md5(const char *header)
{
    return strcmp(header, "content-md5") == 0;
}

static struct checksum find_checksum(const struct request *request)
{
    static const char base64[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
    struct checksum checksum = {0};
    for (size_t i = 0; i < sizeof checksum_headers / sizeof *checksum_headers; i++) {
        const char *header = checksum_headers[i], *value = field(&request->headers, header, NULL);
        if (value && (knows_checksums || is_md5(header))) {
            snprintf(checksum.header, sizeof checksum.header, "%s", header);
            snprintf(checksum.value, sizeof checksum.value, "%.*s", (int)strspn(value, base64),
                     value);
            break;
        }
    }
    return checksum;
}

/* On failure it answers if it can, and the connection ends. */
static struct part *receive_part(struct request *request)
{
    int64_t size = request_body_size(request);
    if (size < 0) {
        reply_error(request, "411 Length Required", "MissingContentLength");
        return NULL;
    }
    struct part *part = part_new(size);
    if (!part) {
        reply_error(request, "400 Bad Request", "EntityTooLarge");
        return NULL;
    }
    if (!request_read_body(request, part->extent.bytes)) {
        part_free(part);
        return NULL;
    }
    part->checksum = find_checksum(request);
    return part;
}

static void begin_receipt(struct text *head, const struct part *part)
{
    reply_begin(head, "200 OK");
    fprintf(head->stream, "ETag: %s\r\n", part->etag);
    if (*part->checksum.header && !is_md5(part->checksum.header)) {
        fprintf(head->stream, "%s: %s\r\n", part->checksum.header, part->checksum.value);
    }
}

bool put_object(struct request *request)
{
    struct part *part = receive_part(request);
    if (!part) {
        return false;
    }
    struct text head;
    begin_receipt(&head, part);
    struct object *object = object_new(request->key, 1);
    object->parts[0] = part;
    object->size = part->extent.size;
    snprintf(object->etag, sizeof object->etag, "%s", part->etag);
    bucket_put(object);
    return reply_send_head(request, &head, 0);
}

static bool add_upload(const char *key, FILE *reply)
{
    static unsigned serial;
    pthread_mutex_lock(&uploads_lock);
    int index = 0;
    while (index < MAX_UPLOADS && uploads[index]) {
        index++;
    }
    if (index < MAX_UPLOADS) {
        struct object *upload = uploads[index] = object_new(key, MAX_PARTS);
        snprintf(upload->etag, sizeof upload->etag, "%d.%u", index, ++serial);
        print_element(reply, "UploadId", upload->etag);
    }
    pthread_mutex_unlock(&uploads_lock);
    return index < MAX_UPLOADS;
}

/* Needs the lock. */
static struct object **find_upload(const struct request *request)
{
    const char *id = field(&request->query, "uploadId", "");
    struct object **slot = &uploads[strtoul(id, NULL, 10) % MAX_UPLOADS];
    return *slot && strcmp((*slot)->etag, id) == 0 ? slot : NULL;
}

static struct object *take_upload(const struct request *request)
{
    pthread_mutex_lock(&uploads_lock);
    struct object **slot = find_upload(request);
    struct object *upload = slot ? *slot : NULL;
    if (slot) {
        *slot = NULL;
    }
    pthread_mutex_unlock(&uploads_lock);
    return upload;
}

static void begin_result(struct text *body, const char *name, const struct request *request)
{
    text_open(body);
    fprintf(body->stream, XML_START "<%s" XML_NAMESPACE ">", name);
    print_element(body->stream, "Bucket", request->bucket);
}

bool create_upload(struct request *request)
{
    struct text head, body;
    begin_result(&body, "InitiateMultipartUploadResult", request);
    print_element(body.stream, "Key", request->key);
    if (!add_upload(request->key, body.stream)) {
        text_close(&body);
        return reply_error(request, "503 Slow Down", "SlowDown");
    }
    fputs("</InitiateMultipartUploadResult>", body.stream);
    reply_begin(&head, "200 OK");
    const char *algorithm = field(&request->headers, "x-amz-checksum-algorithm", NULL);
    if (algorithm && knows_checksums) {
        const char *type = strcasecmp(algorithm, "CRC64NVME") == 0 ? "FULL_OBJECT" : "COMPOSITE";
        fprintf(head.stream, "x-amz-checksum-algorithm: %s\r\nx-amz-checksum-type: %s\r\n",
                algorithm, field(&request->headers, "x-amz-checksum-type", type));
    }
    return reply_send_xml(request, &head, &body);
}

bool upload_part(struct request *request)
{
    long number = strtol(field(&request->query, "partNumber", ""), NULL, 10);
    if (number < 1 || number > MAX_PARTS) {
        return reply_error(request, "400 Bad Request", "InvalidArgument");
    }
    struct part *part = receive_part(request), *unwanted = part;
    if (!part) {
        return false;
    }
    struct text head;
    begin_receipt(&head, part);
    pthread_mutex_lock(&uploads_lock);
    struct object **slot = find_upload(request);
    if (slot) {
        unwanted = (*slot)->parts[number - 1];
        (*slot)->parts[number - 1] = part;
    }
    pthread_mutex_unlock(&uploads_lock);
    part_free(unwanted);
    if (!slot) {
        text_close(&head);
        return reply_error(request, "404 Not Found", "NoSuchUpload");
    }
    return reply_send_head(request, &head, 0);
}

/* Moves the listed parts from the upload to the object. Returns an error's code, or NULL. */
static const char *assemble(struct object *object, struct object *upload, const char *list)
{
    static const char tag[] = "<PartNumber>";
    long last = 0;
    for (object->part_count = 0; (list = strstr(list, tag));) {
        list += strlen(tag);
        long number = strtol(list, NULL, 10);
        if (number <= last) {
            return "InvalidPartOrder";
        }
        if (number > MAX_PARTS || !upload->parts[number - 1]) {
            return "InvalidPart";
        }
        if (last && object->parts[object->part_count - 1]->extent.size < MIN_PART_SIZE) {
            return "EntityTooSmall";
        }
        object->size += upload->parts[number - 1]->extent.size;
        object->parts[object->part_count++] = upload->parts[number - 1];
        upload->parts[number - 1] = NULL;
        last = number;
    }
    return last ? NULL : "MalformedXML";
}

static void print_checksum(FILE *stream, const struct checksum *checksum)
{
    char name[48];
    snprintf(name, sizeof name, "Checksum%s", strrchr(checksum->header, '-') + 1);
    for (char *letter = name + strlen("Checksum"); *letter; letter++) {
        *letter = (char)toupper((unsigned char)*letter);
    }
    print_element(stream, name, checksum->value);
    print_element(stream, "ChecksumType", "FULL_OBJECT");
}

static bool publish(struct request *request, struct object *object)
{
    snprintf(object->etag, sizeof object->etag, "%.33s-%d\"", object->parts[0]->etag,
             object->part_count);
    struct text head, body;
    begin_result(&body, "CompleteMultipartUploadResult", request);
    print_element(body.stream, "Key", request->key);
    print_element(body.stream, "ETag", object->etag);
    struct checksum checksum = find_checksum(request);
    if (*checksum.header && !is_md5(checksum.header)) { /* an MD5 would be that of the list */
        object->checksum = checksum;
        print_checksum(body.stream, &checksum);
    }
    fputs("</CompleteMultipartUploadResult>", body.stream);
    bucket_put(object);
    reply_begin(&head, "200 OK");
    return reply_send_xml(request, &head, &body);
}

static bool complete_with(struct request *request, const char *list)
{
    struct object *upload = take_upload(request);
    if (!upload) {
        return reply_error(request, "404 Not Found", "NoSuchUpload");
    }
    struct object *object = object_new(upload->key, MAX_PARTS);
    const char *error = assemble(object, upload, list);
    object_release(upload);
    if (error) {
        object_release(object);
        return reply_error(request, "400 Bad Request", error);
    }
    return publish(request, object);
}

bool complete_upload(struct request *request)
{
    int64_t size = request_body_size(request);
    if (size < 0 || size > MAX_PART_LIST) {
        return reply_error(request, "400 Bad Request", "MalformedXML");
    }
    char *list = allocate((size_t)size + 1);
    bool can_go_on = request_read_body(request, list) && complete_with(request, list);
    free(list);
    return can_go_on;
}

bool abort_upload(struct request *request)
{
    object_release(take_upload(request));
    return reply_empty(request, "204 No Content");
}

bool list_uploads(struct request *request)
{
    const char *prefix = field(&request->query, "prefix", "");
    struct text head, body;
    begin_result(&body, "ListMultipartUploadsResult", request);
    pthread_mutex_lock(&uploads_lock);
    for (int i = 0; i < MAX_UPLOADS; i++) {
        if (uploads[i] && strncmp(uploads[i]->key, prefix, strlen(prefix)) == 0) {
            fputs("<Upload>", body.stream);
            print_element(body.stream, "Key", uploads[i]->key);
            print_element(body.stream, "UploadId", uploads[i]->etag);
            print_date(body.stream, "<Initiated>" XML_DATE "</Initiated></Upload>",
                       uploads[i]->modified);
        }
    }
    pthread_mutex_unlock(&uploads_lock);
    fputs("<IsTruncated>false</IsTruncated></ListMultipartUploadsResult>", body.stream);
    reply_begin(&head, "200 OK");
    return reply_send_xml(request, &head, &body);
}
