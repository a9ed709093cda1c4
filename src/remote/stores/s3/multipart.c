#include "remote/stores/s3/multipart.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "remote/http/url.h"
#include "remote/stores/s3/listing.h"

/* S3 takes up to 10,000 parts of 5 MiB to 5 GiB. */
#define MAX_PARTS 10000
#define MAX_PART_SIZE (5 * HR_GIB)
#define USUAL_PART_SIZE (8 * HR_MIB)

#define TIDYING_PATIENCE (15 * HR_SECOND)

/* Enough for a new connection and one request across an ocean. */
#define PATIENCE_AFTER_CANCEL (500 * HR_MILLISECOND)

struct text_exchange {
    struct hr_exchange exchange;
    const char *body;
};

static int give_text(struct hr_exchange *exchange, uint64_t position, char *bytes, size_t count)
{
    memcpy(bytes, HR_CONTAINER_OF(exchange, struct text_exchange, exchange)->body + position,
           count);
    return 0;
}

static struct text_exchange post_of(const struct hr_multipart *upload, const char *parameters,
                                    const char *body)
{
    return (struct text_exchange){.exchange = {.object = upload->object,
                                               .settings = upload->settings,
                                               .method = "POST",
                                               .parameters = parameters,
                                               .body_size = strlen(body),
                                               .give = give_text},
                                  .body = body};
}

static void count_and_clear(struct hr_multipart *upload, struct hr_exchange *exchange)
{
    upload->requests += exchange->requests;
    upload->retries += exchange->retries;
    hr_reply_clear(&exchange->reply);
}

static int name_upload(struct hr_text *parameters, const char *id)
{
    hr_text_add(parameters, "uploadId=");
    hr_url_add(parameters, id, HR_ESCAPE_VALUE);
    return hr_text_check(parameters);
}

static int create(struct hr_multipart *upload, const struct hr_cancel_check *cancel)
{
    struct text_exchange post = post_of(upload, "uploads=", "");
    struct hr_text id = {0};
    int rc = hr_exchange_run(&post.exchange, cancel);
    const char *xml = post.exchange.reply.text.data;
    if (rc == 0 &&
        (xml == NULL || hr_s3_read_element(xml, "UploadId", &id) < 0 || id.length == 0)) {
        rc = hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server gave the upload no UploadId");
    }
    rc = rc != 0 ? rc : name_upload(&upload->id, id.data);
    free(id.data);
    count_and_clear(upload, &post.exchange);
    return rc;
}

int hr_multipart_begin(struct hr_multipart *upload, struct hr_object *object, uint64_t size,
                       const struct hr_settings *settings, const struct hr_cancel_check *cancel)
{
    uint64_t part_size =
        hr_max(hr_align_up(hr_divide_up(size, MAX_PARTS), HR_MIB), USUAL_PART_SIZE);
    *upload = (struct hr_multipart){.object = object,
                                    .settings = settings,
                                    .size = size,
                                    .part_size = part_size,
                                    .part_count = hr_max(hr_divide_up(size, part_size), 1)};
    if (part_size > MAX_PART_SIZE) {
        return hr_fail(HR_ERROR_SYSTEM, EFBIG, "it is larger than S3 allows");
    }
    if (upload->part_count == 1) {
        return 0;
    }
    upload->etags = calloc(upload->part_count, sizeof *upload->etags);
    return upload->etags != NULL ? create(upload, cancel) : hr_fail_no_memory();
}

int hr_multipart_address(const struct hr_multipart *upload, size_t part,
                         struct hr_exchange *exchange, struct hr_text *parameters)
{
    if (upload->part_count > 1) {
        hr_text_format(parameters, "partNumber=%zu&%s", part + 1, upload->id.data);
    }
    *exchange = (struct hr_exchange){
        .object = upload->object,
        .settings = upload->settings,
        .method = "PUT",
        .parameters = parameters->data,
        .body_size = hr_min(upload->part_size, upload->size - (part * upload->part_size))};
    return hr_text_check(parameters);
}

int hr_multipart_note(struct hr_multipart *upload, size_t part, struct hr_exchange *exchange)
{
    int rc = exchange->error.code < 0 ? hr_error_restore(&exchange->error) : 0;
    /* A success without an ETag is a page from something other than S3. */
    if (rc == 0 && exchange->reply.etag[0] == '\0') {
        rc = hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server answered a PUT with no ETag");
    }
    if (rc == 0 && upload->part_count > 1) {
        memcpy(upload->etags[part], exchange->reply.etag, HR_VALIDATOR_MAX);
    }
    count_and_clear(upload, exchange);
    return rc;
}

static void add_xml_text(struct hr_text *xml, const char *text)
{
    for (; *text != '\0'; text++) {
        if (strchr("<>&", *text) != NULL) {
            hr_text_format(xml, "&#%d;", *text);
        } else {
            hr_text_append(xml, text, 1);
        }
    }
}

static int list_parts(const struct hr_multipart *upload, struct hr_text *xml)
{
    hr_text_add(xml, "<CompleteMultipartUpload>");
    for (size_t part = 0; part < upload->part_count; part++) {
        hr_text_format(xml, "<Part><PartNumber>%zu</PartNumber><ETag>", part + 1);
        add_xml_text(xml, upload->etags[part]);
        hr_text_add(xml, "</ETag></Part>");
    }
    hr_text_add(xml, "</CompleteMultipartUpload>");
    return hr_text_check(xml);
}

int hr_multipart_complete(struct hr_multipart *upload, const struct hr_cancel_check *cancel)
{
    struct hr_text xml = {0};
    int rc = list_parts(upload, &xml);
    if (rc == 0) {
        struct text_exchange post = post_of(upload, upload->id.data, xml.data);
        const char *etag;
        size_t length;
        rc = hr_exchange_run(&post.exchange, cancel);
        upload->may_be_done = rc < 0 && post.exchange.may_have_arrived;
        if (rc == 0 && !hr_reply_element(&post.exchange.reply, "ETag", &etag, &length)) {
            upload->may_be_done = true;
            rc = hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server did not confirm the upload");
        }
        count_and_clear(upload, &post.exchange);
    }
    free(xml.data);
    upload->id.length = rc == 0 ? 0 : upload->id.length;
    return rc;
}

uint64_t hr_tidying_deadline(bool is_cancelled)
{
    return hr_now() + (is_cancelled ? PATIENCE_AFTER_CANCEL : TIDYING_PATIENCE);
}

struct patience {
    uint64_t deadline;
    const struct hr_cancel_check *cancel; /* optional; a cancel brings the deadline forward */
};

static int check_patience(void *argument)
{
    struct patience *patience = argument;
    if (patience->cancel != NULL && patience->cancel->check(patience->cancel->argument) < 0) {
        patience->cancel = NULL;
        patience->deadline = hr_min(patience->deadline, hr_tidying_deadline(true));
    }
    return hr_now() < patience->deadline
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, ETIMEDOUT, "the server did not do it in time");
}

static int send_delete(struct hr_object *object, const struct hr_settings *settings,
                       const char *parameters, struct patience patience)
{
    struct hr_exchange exchange = {
        .object = object, .settings = settings, .method = "DELETE", .parameters = parameters};
    int rc = hr_exchange_run(&exchange, &(struct hr_cancel_check){check_patience, &patience});
    hr_reply_clear(&exchange.reply);
    return rc == -ENOENT ? 0 : rc;
}

int hr_multipart_end(struct hr_multipart *upload, const struct hr_cancel_check *cancel)
{
    struct hr_saved_error error;
    hr_error_save(&error);
    int rc = upload->id.length == 0
                 ? 0
                 : send_delete(upload->object, upload->settings, upload->id.data,
                               (struct patience){hr_tidying_deadline(false), cancel});
    free(upload->id.data);
    free(upload->etags);
    if (rc == -ECHILD) {
        return rc;
    }
    if (rc < 0) {
        hr_log(HR_LOG_WARNING, "the upload to '%s' could not be aborted, so its parts remain: %s",
               upload->object->url, hr_last_error()->cause);
    }
    hr_error_restore(&error);
    return 0;
}

int hr_object_delete(struct hr_object *object, const char *upload,
                     const struct hr_settings *settings, uint64_t deadline,
                     const struct hr_cancel_check *cancel)
{
    struct hr_text parameters = {0};
    int rc = upload != NULL ? name_upload(&parameters, upload) : 0;
    rc = rc < 0
             ? rc
             : send_delete(object, settings, parameters.data, (struct patience){deadline, cancel});
    free(parameters.data);
    return rc;
}
