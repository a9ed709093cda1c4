#include "remote/stores/s3/multipart.h"

#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "remote/http/url.h"
#include "remote/http/xml.h"

#define TIDYING_PATIENCE (15 * HR_SECOND)

/* Enough for a new connection and one request across an ocean. */
#define PATIENCE_AFTER_CANCEL (500 * HR_MILLISECOND)

#define CANCEL_POLL_INTERVAL (20 * HR_MILLISECOND)

int hr_multipart_init(struct hr_multipart *upload)
{
    if (upload->part_size > HR_MAX_PART_SIZE) {
        return hr_fail(HR_ERROR_SYSTEM, EFBIG, "it is larger than S3 allows");
    }
    upload->part_count = hr_max(hr_divide_up(upload->size, upload->part_size), 1);
    upload->parts = calloc(upload->part_count, sizeof *upload->parts);
    return upload->parts != NULL ? 0 : hr_fail_no_memory();
}

void hr_multipart_clear(struct hr_multipart *upload)
{
    free(upload->id.data);
    free(upload->parts);
}

uint64_t hr_multipart_size_of(const struct hr_multipart *upload, size_t part)
{
    return hr_min(upload->part_size, upload->size - (part * upload->part_size));
}

static int name_upload(struct hr_text *parameters, const char *id)
{
    hr_text_add(parameters, "uploadId=");
    hr_url_add(parameters, id, HR_ESCAPE_VALUE);
    return hr_text_check(parameters);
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

static void list_parts(const struct hr_multipart *upload, struct hr_text *xml)
{
    hr_text_add(xml, "<CompleteMultipartUpload>");
    for (size_t i = 0; i < upload->part_count; i++) {
        const struct hr_multipart_part *part = &upload->parts[i];
        hr_text_format(xml, "<Part><PartNumber>%zu</PartNumber><ETag>", i + 1);
        add_xml_text(xml, part->etag);
        hr_text_add(xml, "</ETag>");
        if (upload->checksum_kind == HR_CHECKSUM_CRC32) {
            hr_text_format(xml, "<ChecksumCRC32>%s</ChecksumCRC32>", part->checksum.text);
        }
        hr_text_add(xml, "</Part>");
    }
    hr_text_add(xml, "</CompleteMultipartUpload>");
}

static int give_body(struct hr_exchange *exchange, uint64_t position, char *bytes, size_t count)
{
    const struct hr_text *body =
        &HR_CONTAINER_OF(exchange, struct hr_multipart_request, exchange)->body;
    memcpy(bytes, body->data + position, count);
    return 0;
}

int hr_multipart_prepare(struct hr_multipart_request *request)
{
    const struct hr_multipart *upload = request->upload;
    bool has_payload = hr_step_has_payload(request->step);
    if (request->step == HR_STEP_CREATE) {
        hr_text_add(&request->parameters, "uploads=");
        hr_checksum_announce(upload->object, upload->checksum_kind, &request->headers);
    } else if (request->step == HR_STEP_PART) {
        hr_text_format(&request->parameters, "partNumber=%zu&%s", request->part + 1,
                       upload->id.data);
    } else if (request->step == HR_STEP_COMPLETE) {
        hr_text_add(&request->parameters, upload->id.data);
        list_parts(upload, &request->body);
    }
    if (has_payload) {
        hr_checksum_add_headers(upload->object, upload->checksum_kind,
                                &upload->parts[request->part].checksum,
                                request->step == HR_STEP_PART, &request->headers);
    }
    request->exchange =
        (struct hr_exchange){.object = upload->object,
                             .settings = upload->settings,
                             .method = has_payload ? "PUT" : "POST",
                             .parameters = request->parameters.data,
                             .headers = request->headers.data,
                             .body_size = has_payload ? hr_multipart_size_of(upload, request->part)
                                                      : request->body.length,
                             .give = give_body};
    int rc = hr_text_check(&request->parameters);
    rc = rc < 0 ? rc : hr_text_check(&request->headers);
    return rc < 0 ? rc : hr_text_check(&request->body);
}

static int note_id(struct hr_multipart *upload, const struct hr_reply *reply)
{
    struct hr_text id = {0};
    int rc = hr_xml_read(hr_xml_of(reply->text.data), "UploadId", &id) < 0 || id.length == 0
                 ? hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server gave the upload no UploadId")
                 : name_upload(&upload->id, id.data);
    free(id.data);
    return rc;
}

static int note_completion(struct hr_multipart *upload, const struct hr_reply *reply)
{
    struct hr_xml etag;
    if (!hr_xml_find(hr_xml_of(reply->text.data), "ETag", &etag)) {
        upload->may_be_done = true;
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server did not confirm the upload");
    }
    upload->id.length = 0;
    return 0;
}

static int note_etag(struct hr_multipart_part *part, const struct hr_reply *reply)
{
    memcpy(part->etag, reply->etag, sizeof part->etag);
    /* A success without an ETag is a page from something other than S3. */
    return reply->etag[0] != '\0'
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server answered a PUT with no ETag");
}

static int note_failure(const struct hr_multipart_request *request)
{
    struct hr_multipart *upload = request->upload;
    const struct hr_exchange *exchange = &request->exchange;
    if (request->step == HR_STEP_PUT || request->step == HR_STEP_COMPLETE) {
        upload->may_be_done = exchange->may_have_arrived;
    }
    if (exchange->reply.status == 412 &&
        hr_access_find_header(upload->object->access, "if-none-match:") != NULL) {
        return hr_fail(HR_ERROR_SYSTEM, EEXIST, "it exists already: %s", exchange->error.cause);
    }
    return hr_error_restore(&exchange->error);
}

int hr_multipart_note(struct hr_multipart_request *request)
{
    struct hr_multipart *upload = request->upload;
    const struct hr_exchange *exchange = &request->exchange;
    if (exchange->error.code < 0) {
        return note_failure(request);
    }
    if (hr_step_has_payload(request->step)) {
        return note_etag(&upload->parts[request->part], &exchange->reply);
    }
    return (request->step == HR_STEP_CREATE ? note_id : note_completion)(upload, &exchange->reply);
}

void hr_multipart_request_clear(struct hr_multipart_request *request)
{
    hr_reply_clear(&request->exchange.reply);
    free(request->parameters.data);
    free(request->headers.data);
    free(request->body.data);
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

static struct hr_exchange deletion_of(struct hr_object *object, const struct hr_settings *settings,
                                      const char *parameters)
{
    return (struct hr_exchange){
        .object = object, .settings = settings, .method = "DELETE", .parameters = parameters};
}

static void warn_of_parts(const struct hr_object *object)
{
    hr_log(HR_LOG_WARNING, "the upload to '%s' could not be aborted, so its parts remain: %s",
           object->url, hr_last_error()->cause);
}

static int send_aborts(struct hr_exchange *aborts, size_t count, struct patience patience)
{
    struct hr_client *client = NULL;
    int rc = hr_client_take(aborts->object, aborts->settings, &client);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        hr_client_add(client, &aborts[i]);
    }
    while (rc == 0 && client->count > 0 &&
           (rc = hr_check_cancel(&(struct hr_cancel_check){check_patience, &patience})) == 0) {
        hr_client_run(client, hr_now() + CANCEL_POLL_INTERVAL);
    }
    if (rc == -ECHILD) {
        return rc;
    }
    struct hr_saved_error cause_of_stop;
    hr_error_save(&cause_of_stop);
    for (struct hr_exchange *one = aborts; one < aborts + count; one++) {
        const struct hr_saved_error *error =
            hr_exchange_is_over(one) ? &one->error : &cause_of_stop;
        if (error->code < 0 && hr_error_restore(error) != -ENOENT) {
            warn_of_parts(one->object);
        }
    }
    hr_client_return(client);
    for (size_t i = 0; i < count; i++) {
        hr_reply_clear(&aborts[i].reply);
    }
    return 0;
}

int hr_multipart_abort(const struct hr_multipart *uploads, size_t count,
                       const struct hr_cancel_check *cancel)
{
    struct hr_saved_error error;
    hr_error_save(&error);
    struct hr_array aborts = {0};
    for (const struct hr_multipart *upload = uploads; upload < uploads + count; upload++) {
        if (upload->id.length == 0) {
            continue;
        }
        struct hr_exchange *added = hr_array_add(&aborts, sizeof *added);
        if (added != NULL) {
            *added = deletion_of(upload->object, upload->settings, upload->id.data);
        } else {
            (void)hr_fail_no_memory();
            warn_of_parts(upload->object);
        }
    }
    struct patience patience = {hr_tidying_deadline(false), cancel};
    int rc = aborts.count > 0 ? send_aborts(aborts.items, aborts.count, patience) : 0;
    free(aborts.items);
    if (rc == 0) {
        hr_error_restore(&error);
    }
    return rc;
}

int hr_object_delete(struct hr_object *object, const char *upload,
                     const struct hr_settings *settings, uint64_t deadline,
                     const struct hr_cancel_check *cancel)
{
    struct hr_text parameters = {0};
    int rc = upload != NULL ? name_upload(&parameters, upload) : 0;
    struct hr_exchange exchange = deletion_of(object, settings, parameters.data);
    struct patience patience = {deadline, cancel};
    rc = rc < 0 ? rc
                : hr_exchange_run(&exchange, &(struct hr_cancel_check){check_patience, &patience});
    hr_reply_clear(&exchange.reply);
    free(parameters.data);
    return rc == -ENOENT ? 0 : rc;
}
