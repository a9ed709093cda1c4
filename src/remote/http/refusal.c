/* What a server gave as its reason for a refusal, and what follows from that. */
#include <json-c/json.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "remote/http/reply.h"
#include "remote/http/secrets.h"
#include "remote/http/xml.h"

/* Together they fit an error's cause. */
#define MAX_CODE 64
#define MAX_MESSAGE 360
#define MAX_REQUEST_ID 64

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

/* As the server sent them. Each may be empty. */
struct reason {
    struct hr_text code;
    struct hr_text message;
    struct hr_text request_id;
};

/* Each part is taken from the first place that has it. */

static void take_header(const struct hr_reply *reply, const char *name, struct hr_text *part)
{
    char value[4 * MAX_MESSAGE];
    if (part->length == 0 && hr_reply_header(reply, name, value, sizeof value)) {
        hr_text_add(part, value);
    }
}

static void take_element(struct hr_xml body, const char *name, struct hr_text *part)
{
    struct hr_xml element;
    if (part->length == 0 && hr_xml_find(body, name, &element) &&
        hr_xml_decode(element, part) < 0) {
        part->length = 0;
    }
}

static void take_member(json_object *parent, const char *name, struct hr_text *part)
{
    json_object *member = json_object_object_get(parent, name);
    if (part->length == 0 && json_object_is_type(member, json_type_string)) {
        hr_text_add(part, json_object_get_string(member));
    }
}

static void take_xml(const char *text, struct reason *reason)
{
    struct hr_xml body = hr_xml_of(text);
    take_element(body, "Code", &reason->code);
    take_element(body, "Message", &reason->message);
    take_element(body, "RequestId", &reason->request_id);
    /* Google names the missing permission only here. */
    struct hr_text details = {0};
    take_element(body, "Details", &details);
    if (details.length > 0) {
        hr_text_format(&reason->message, " %s", details.data);
    }
    free(details.data);
}

static void take_json(const char *text, struct reason *reason)
{
    json_object *root = json_tokener_parse(text);
    json_object *hadoops = json_object_object_get(root, "RemoteException");
    take_member(hadoops, "exception", &reason->code);
    take_member(hadoops, "message", &reason->message);
    /* An object from Google and Azure, and a string from the hub. */
    json_object *error = json_object_object_get(root, "error");
    json_object *causes = json_object_object_get(error, "errors");
    if (json_object_is_type(causes, json_type_array)) {
        take_member(json_object_array_get_idx(causes, 0), "reason", &reason->code);
    }
    take_member(error, "code", &reason->code);
    take_member(error, "status", &reason->code);
    take_member(error, "message", &reason->message);
    take_member(root, "error", &reason->message);
    json_object_put(root);
}

static struct reason reason_of(const struct hr_reply *reply)
{
    struct reason reason = {0};
    const char *body = reply->text.length > 0 ? reply->text.data : "";
    take_header(reply, "x-error-code", &reason.code);
    take_header(reply, "x-error-message", &reason.message);
    (body[strspn(body, " \t\r\n")] == '{' ? take_json : take_xml)(body, &reason);
    /* Google refuses a download in plain text. */
    char id[2];
    if (reason.message.length == 0 && strchr("<{", *body) == NULL &&
        hr_reply_header(reply, "x-guploader-uploadid", id, sizeof id)) {
        hr_text_add(&reason.message, body);
    }
    take_header(reply, "x-ms-error-code", &reason.code);
    take_header(reply, "x-amz-request-id", &reason.request_id);
    take_header(reply, "x-ms-request-id", &reason.request_id);
    take_header(reply, "x-request-id", &reason.request_id);
    if (reason.code.length > 0 && strspn(reason.code.data, WORD_CHARACTERS) < reason.code.length) {
        reason.code.length = 0;
    }
    return reason;
}

static void clear(struct reason *reason)
{
    free(reason->code.data);
    free(reason->message.data);
    free(reason->request_id.data);
}

static bool holds(const struct hr_text *text, const struct hr_text *part)
{
    return text->length > 0 && part->length > 0 && strstr(text->data, part->data) != NULL;
}

static void show(struct hr_text *shown, const char *before, const struct hr_text *part, size_t most,
                 const struct hr_text *secrets)
{
    if (part->length > 0) {
        hr_text_add(shown, before);
        hr_secrets_censor(secrets, part->data, most, shown);
    }
}

void hr_reply_explain(struct hr_reply *reply, const struct hr_text *secrets)
{
    struct reason reason = reason_of(reply);
    struct hr_text *shown = &reply->explanation;
    shown->length = 0;
    show(shown, ": ", &reason.code, MAX_CODE, secrets);
    if (!holds(&reason.code, &reason.message)) {
        show(shown, ": ", &reason.message, MAX_MESSAGE, secrets);
    }
    if (reason.request_id.length > 0 && !holds(shown, &reason.request_id)) {
        show(shown, " (request ", &reason.request_id, MAX_REQUEST_ID, secrets);
        hr_text_add(shown, ")");
    }
    clear(&reason);
}

bool hr_reply_has_code(const struct hr_reply *reply, const char *codes)
{
    struct reason reason = reason_of(reply);
    bool is_among = reason.code.length > 0 && hr_has_word(codes, " ", reason.code.data);
    clear(&reason);
    return is_among;
}

#define DAMAGE_CODES "BadDigest XAmzContentChecksumMismatch"

bool hr_reply_is_transient(const struct hr_reply *reply)
{
    return hr_reply_is_throttle(reply) || reply->status == 408 || reply->status == 500 ||
           reply->status == 502 || reply->status == 504 ||
           hr_reply_has_code(reply, "RequestTimeout InternalError SlowDown RetriableException "
                                    "ConditionalRequestConflict " DAMAGE_CODES);
}

bool hr_reply_refuses_keys(const struct hr_reply *reply)
{
    return reply->status == 401 || reply->status == 403 ||
           hr_reply_has_code(reply, "ExpiredToken InvalidToken TokenRefreshRequired");
}

static const char *phrase_of(unsigned status)
{
    static const struct {
        unsigned status;
        const char *phrase;
    } phrases[] = {
        {400, " Bad Request"},
        {401, " Unauthorized"},
        {403, " Forbidden"},
        {404, " Not Found"},
        {409, " Conflict"},
        {410, " Gone"},
        {412, " Precondition Failed"},
        {429, " Too Many Requests"},
        {500, " Internal Server Error"},
        {502, " Bad Gateway"},
        {503, " Service Unavailable"},
        {504, " Gateway Timeout"},
    };
    for (size_t i = 0; i < HR_COUNT_OF(phrases); i++) {
        if (phrases[i].status == status) {
            return phrases[i].phrase;
        }
    }
    return "";
}

int hr_reply_fail(const struct hr_reply *reply)
{
    struct reason reason = reason_of(reply);
    int errnum = reply->status < 400 && reason.code.length == 0 ? EPROTO : EIO;
    clear(&reason);
    errnum = reply->status == 404 || reply->status == 410 ? ENOENT : errnum;
    errnum = reply->status == 501 ? ENOSYS : errnum;
    errnum = hr_reply_refuses_keys(reply) ? EACCES : errnum;
    return hr_fail(HR_ERROR_SYSTEM, errnum, "the server answered %u%s%s%s", reply->status,
                   phrase_of(reply->status),
                   reply->explanation.length > 0 ? reply->explanation.data : "",
                   hr_reply_has_code(reply, DAMAGE_CODES)
                       ? ", so the bytes were damaged on the way, or changed during the write"
                       : "");
}
