#include "remote/stores/stores.h"

#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"

/* About what a new connection's first round trip carries. It holds most headers and small files. */
#define HEAD_SIZE (16 * HR_KIB)

static int take_size(struct hr_object *object, const struct hr_reply *reply)
{
    if (reply->status == 416) {
        bool is_empty = reply->total == 0 || reply->total == HR_UNKNOWN;
        return is_empty ? 0 : hr_reply_fail(reply);
    }
    bool is_part = reply->status == 206 || reply->first != HR_UNKNOWN;
    object->size = is_part ? reply->total : reply->length;
    object->head_size = is_part ? reply->end : hr_min(object->size, HEAD_SIZE);
    object->ignores_ranges = !is_part && object->size > HEAD_SIZE;
    if (object->size == HR_UNKNOWN) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server does not say how long it is");
    }
    bool has_other_length = reply->length != HR_UNKNOWN && reply->length != reply->end;
    if ((is_part && (reply->first != 0 || has_other_length)) ||
        object->head_size != reply->text.length) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply is not the range that was asked for");
    }
    return 0;
}

/* A whole object of just the size asked for may be a range that lacks its header. */
static int check_wholeness(struct hr_object *object, const struct hr_settings *settings,
                           const struct hr_cancel_check *cancel)
{
    struct hr_exchange exchange = {
        .object = object, .settings = settings, .want = HR_WANT_START, .end = HEAD_SIZE - 1};
    int rc = hr_exchange_run(&exchange, cancel);
    if (rc == 0 && exchange.reply.length != HEAD_SIZE && exchange.reply.total != HEAD_SIZE) {
        rc = hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server sends ranges without a Content-Range");
    }
    hr_reply_clear(&exchange.reply);
    return rc;
}

/* A GET, because a presigned URL allows no HEAD. */
static int read_start(struct hr_object *object, const struct hr_settings *settings,
                      const struct hr_cancel_check *cancel)
{
    struct hr_exchange exchange = {
        .object = object, .settings = settings, .want = HR_WANT_START, .end = HEAD_SIZE};
    struct hr_reply *reply = &exchange.reply;
    int rc = hr_exchange_run(&exchange, cancel);
    rc = rc < 0 ? rc : hr_text_check(&reply->text);
    rc = rc < 0 ? rc : take_size(object, reply);
    if (rc == 0 && object->size == HEAD_SIZE && reply->total == HR_UNKNOWN) {
        rc = check_wholeness(object, settings, cancel);
    }
    if (rc == 0) {
        memcpy(object->etag, reply->etag, sizeof object->etag);
        memcpy(object->modified, reply->modified, sizeof object->modified);
        object->head = reply->text.data;
        object->target = reply->target;
        reply->text.data = reply->target = NULL;
    }
    hr_reply_clear(reply);
    return rc;
}

/* The environment's keys may be stale, or for another service, and the bucket public. */
static int read_start_unsigned(struct hr_object *object, const struct hr_settings *settings,
                               const struct hr_cancel_check *cancel)
{
    struct hr_saved_error refusal;
    hr_error_save(&refusal);
    hr_keyring_release(object->keyring);
    object->keyring = NULL;
    int rc = read_start(object, settings, cancel);
    return rc == 0 || rc == -ECANCELED || rc == -ECHILD ? rc : hr_error_restore(&refusal);
}

static int64_t number_in(json_object *status, const char *name)
{
    json_object *value = json_object_object_get(status, name);
    return json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : -1;
}

static int parse_status(const char *text, uint64_t *size, char version[HR_VALIDATOR_MAX])
{
    json_object *root = text != NULL ? json_tokener_parse(text) : NULL;
    json_object *status = json_object_object_get(root, "FileStatus");
    const char *type = json_object_get_string(json_object_object_get(status, "type"));
    int64_t length = number_in(status, "length");
    int rc = 0;
    if (type == NULL || length < 0) {
        rc = hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply is not a WebHDFS FileStatus");
    } else if (strcmp(type, "DIRECTORY") == 0) {
        rc = hr_fail_errno(EISDIR);
    }
    *size = (uint64_t)length;
    snprintf(version, HR_VALIDATOR_MAX, "%" PRId64 " %" PRId64, number_in(status, "fileId"),
             number_in(status, "modificationTime"));
    json_object_put(root);
    return rc;
}

static int read_status(struct hr_object *object, const struct hr_settings *settings,
                       const struct hr_cancel_check *cancel, uint64_t *size,
                       char version[HR_VALIDATOR_MAX])
{
    struct hr_exchange exchange = {
        .object = object, .settings = settings, .parameters = "op=GETFILESTATUS"};
    int rc = hr_exchange_run(&exchange, cancel);
    rc = rc < 0 ? rc : parse_status(exchange.reply.text.data, size, version);
    hr_reply_clear(&exchange.reply);
    return rc;
}

int hr_object_probe(struct hr_object *object, const struct hr_settings *settings,
                    const struct hr_cancel_check *cancel)
{
    if (object->protocol == HR_PROTOCOL_WEBHDFS) {
        return read_status(object, settings, cancel, &object->size, object->modified);
    }
    const hr_remote *access = object->access;
    bool has_chosen_keys = access->keyring != NULL || access->options[HR_ACCESS_KEY_ID] != NULL ||
                           access->options[HR_ACCESS_SECRET_KEY] != NULL ||
                           access->options[HR_ACCESS_PROFILE] != NULL;
    int rc = read_start(object, settings, cancel);
    return rc == -EACCES && object->keyring != NULL && !has_chosen_keys
               ? read_start_unsigned(object, settings, cancel)
               : rc;
}

int hr_object_confirm(struct hr_object *object, const struct hr_settings *settings,
                      const struct hr_cancel_check *cancel)
{
    uint64_t size = 0;
    char version[HR_VALIDATOR_MAX] = "";
    int rc = read_status(object, settings, cancel, &size, version);
    return rc < 0 || (size == object->size && strcmp(version, object->modified) == 0)
               ? rc
               : hr_fail(HR_ERROR_SYSTEM, ESTALE,
                         "it has changed since it was opened: its status differs");
}

uint64_t hr_object_modified(const struct hr_object *object)
{
    if (object->protocol == HR_PROTOCOL_WEBHDFS) {
        const char *time = strchr(object->modified, ' ');
        long long milliseconds = time != NULL ? strtoll(time, NULL, 10) : 0;
        return milliseconds > 0 ? (uint64_t)milliseconds * HR_MILLISECOND : 0;
    }
    time_t seconds = hr_curl.getdate(object->modified, NULL);
    return seconds > 0 ? (uint64_t)seconds * HR_SECOND : 0;
}
