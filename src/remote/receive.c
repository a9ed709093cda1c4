/* Checks an attempt's reply before any byte of it is taken, and passes those bytes on. */
#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "remote/exchange.h"

/* Of a body that is not streamed, this much is kept, and this much read to keep the connection. */
#define MAX_TEXT (64 * HR_KIB)
#define MAX_UNWANTED HR_MIB

#define fail_changed(what)                                                                         \
    hr_fail(HR_ERROR_SYSTEM, ESTALE, "it has changed since it was opened: its %s differs", what)
#define fail_protocol(...) hr_fail(HR_ERROR_SYSTEM, EPROTO, __VA_ARGS__)

static int check_version(const struct hr_object *object, const struct hr_reply *reply,
                         uint64_t size)
{
    if (object->etag[0] != '\0' && reply->etag[0] == '\0') {
        return fail_protocol("the reply lacks the ETag that the object had when it was opened");
    }
    if (object->etag[0] != '\0' && strcmp(object->etag, reply->etag) != 0) {
        return fail_changed("ETag");
    }
    if (object->etag[0] == '\0' && object->modified[0] != '\0' &&
        strcmp(object->modified, reply->modified) != 0) {
        return fail_changed("date");
    }
    return size == HR_UNKNOWN || size == object->size ? 0 : fail_changed("size");
}

/* A server may send less than was asked for, and the rest is then asked for again. */
static int accept_part(struct hr_exchange *exchange)
{
    const struct hr_reply *reply = &exchange->reply;
    int rc = check_version(exchange->object, reply, reply->total);
    if (rc == 0 && (reply->first != exchange->offset || reply->end > exchange->end)) {
        return fail_protocol("the reply's Content-Range is not the bytes %" PRIu64 "-%" PRIu64
                             " that were asked for",
                             exchange->offset, exchange->end - 1);
    }
    if (rc == 0 && reply->length != HR_UNKNOWN && reply->length != reply->end - reply->first) {
        return fail_protocol("the reply's Content-Length is not that of its Content-Range");
    }
    exchange->attempt.position = reply->first;
    exchange->attempt.body_end = reply->end;
    return rc;
}

static int accept_whole(struct hr_exchange *exchange)
{
    const struct hr_object *object = exchange->object;
    if (exchange->reply.length == HR_UNKNOWN && !object->ignores_ranges) {
        return fail_protocol("the reply has neither a range nor a length to show what it is");
    }
    exchange->attempt.body_end = object->size;
    return check_version(object, &exchange->reply, exchange->reply.length);
}

/* Its replies name neither a range nor a version; see hr_object_confirm. */
static int accept_from_webhdfs(struct hr_exchange *exchange)
{
    uint64_t length = exchange->reply.length;
    exchange->attempt.position = exchange->offset;
    exchange->attempt.body_end = exchange->end;
    if (length == HR_UNKNOWN || length == exchange->end - exchange->offset) {
        return 0;
    }
    return length < exchange->end - exchange->offset
               ? fail_changed("size")
               : fail_protocol("the reply is longer than was asked for");
}

static int judge_range(struct hr_exchange *exchange)
{
    const struct hr_reply *reply = &exchange->reply;
    exchange->attempt.is_accepted = reply->status == 200 || reply->status == 206;
    if (!exchange->attempt.is_accepted) {
        return reply->status == 416 ? fail_changed("size") : 0;
    }
    if (exchange->object->protocol == HR_PROTOCOL_WEBHDFS) {
        return accept_from_webhdfs(exchange);
    }
    return reply->status == 206 || reply->first != HR_UNKNOWN ? accept_part(exchange)
                                                              : accept_whole(exchange);
}

int hr_attempt_judge(struct hr_exchange *exchange)
{
    struct hr_attempt *attempt = &exchange->attempt;
    unsigned status = exchange->reply.status;
    if (attempt->is_judged) {
        return exchange->error.code;
    }
    attempt->is_judged = true;
    if (exchange->want == HR_WANT_TEXT) {
        attempt->is_accepted = status >= 200 && status < 300;
    } else if (exchange->want == HR_WANT_START) {
        attempt->is_accepted = status == 200 || status == 206 || status == 416;
    } else if (judge_range(exchange) < 0) {
        hr_error_save(&exchange->error);
    }
    return exchange->error.code;
}

void hr_attempt_blame_owner(struct hr_exchange *exchange)
{
    hr_error_save(&exchange->error);
    exchange->is_owners_fault = true;
}

/* A server that ignores ranges sends bytes before and after those wanted. */
static bool stream_body(struct hr_exchange *exchange, const char *bytes, size_t count)
{
    struct hr_attempt *attempt = &exchange->attempt;
    if (count > attempt->body_end - attempt->position) {
        (void)fail_protocol("the reply is longer than it said");
        hr_error_save(&exchange->error);
        return false;
    }
    size_t skipped = hr_min(count, exchange->offset - hr_min(exchange->offset, attempt->position));
    size_t wanted = hr_min(count - skipped, exchange->end - exchange->offset);
    if (wanted > 0) {
        if (exchange->take(exchange, bytes + skipped, wanted) < 0) {
            hr_attempt_blame_owner(exchange);
            return false;
        }
        exchange->offset += wanted;
        exchange->failures = 0;
        exchange->silences = 0;
        exchange->has_renewed_keys = false;
    }
    exchange->progressed_at = exchange->heard_at;
    attempt->position += count;
    attempt->has_enough =
        exchange->offset == exchange->end && attempt->position < attempt->body_end;
    return !attempt->has_enough;
}

/* A whole object of unknown length has to be counted. */
static bool collect_body(struct hr_exchange *exchange, const char *bytes, size_t count)
{
    struct hr_attempt *attempt = &exchange->attempt;
    struct hr_reply *reply = &exchange->reply;
    bool is_start = exchange->want == HR_WANT_START && attempt->is_accepted;
    uint64_t kept = is_start ? exchange->end : MAX_TEXT;
    hr_text_append(&reply->text, bytes, hr_min(count, kept - hr_min(kept, reply->text.length)));
    attempt->position += count;
    bool is_counted = is_start && reply->status == 200 && reply->is_chunked;
    attempt->has_enough = !is_counted && attempt->position > (is_start ? kept : MAX_UNWANTED);
    return !attempt->has_enough;
}

size_t hr_attempt_take_body(char *bytes, size_t size, size_t count, void *argument)
{
    struct hr_exchange *exchange = argument;
    exchange->heard_at = hr_now();
    if (hr_attempt_judge(exchange) < 0) {
        return 0;
    }
    bool is_streamed = exchange->want == HR_WANT_RANGE && exchange->attempt.is_accepted;
    return (is_streamed ? stream_body : collect_body)(exchange, bytes, size * count) ? count : 0;
}

size_t hr_attempt_take_header(char *line, size_t size, size_t count, void *argument)
{
    struct hr_exchange *exchange = argument;
    exchange->heard_at = hr_now();
    if (!exchange->attempt.is_judged) {
        hr_reply_take_line(&exchange->reply, line, size * count);
        exchange->attempt.has_headers =
            count <= 2 && line[count - 1] == '\n' && exchange->reply.status >= 200;
    }
    return count;
}
