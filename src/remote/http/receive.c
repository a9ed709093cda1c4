/* Checks an attempt's reply before any byte of it is taken, and passes those bytes on. */
#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "remote/http/read_ahead.h"

/* Of an unwanted body, MAX_KEPT is kept and MAX_UNWANTED is read, to keep the connection. */
#define MAX_KEPT (64 * HR_KIB)
#define MAX_UNWANTED HR_MIB

/* Enough for a listing of a thousand of the longest keys. */
#define MAX_TEXT (8 * HR_MIB)

/* For all of a reply's headers, including interim replies and trailers. */
#define MAX_HEADERS (256 * HR_KIB)

/* S3 may take minutes to join an upload's parts, and sends spaces meanwhile. */
#define TIMEOUTS_FOR_A_POST 10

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

/* The reply to a range in the query names no range or version, so only its length is checked. */
static int accept_by_length(struct hr_exchange *exchange)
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
    if (exchange->object->store->range_query != NULL) {
        return accept_by_length(exchange);
    }
    int rc = exchange->is_on_shortcut && exchange->redirects == 0
                 ? 0
                 : hr_object_check_target(exchange->object, exchange->redirect);
    if (rc < 0) {
        return rc;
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
    const struct hr_remote_store *store = exchange->object->store;
    int verdict = store->review != NULL ? store->review(exchange) : 0;
    if (verdict != 0) {
        attempt->is_repeated = verdict == HR_ASK_AGAIN;
    } else if (exchange->want == HR_WANT_TEXT) {
        attempt->is_accepted = status >= 200 && status < 300;
    } else if (exchange->want == HR_WANT_START) {
        attempt->is_accepted = status == 200 || status == 206 || status == 416;
    } else {
        verdict = judge_range(exchange);
    }
    if (verdict < 0) {
        hr_error_save(&exchange->error);
    }
    return exchange->error.code;
}

void hr_attempt_blame_owner(struct hr_exchange *exchange)
{
    hr_error_save(&exchange->error);
    exchange->is_owners_fault = true;
}

static void note_progress(struct hr_exchange *exchange, size_t heard, size_t gained)
{
    exchange->progressed_at = hr_now();
    exchange->attempt.unheard += heard;
    if (exchange->attempt.unheard >= HR_LEAST_PROGRESS) {
        exchange->attempt.unheard = 0;
        exchange->heard_at = exchange->progressed_at;
    }
    exchange->gained += gained;
    if (exchange->gained >= HR_LEAST_PROGRESS) {
        exchange->gained = 0;
        exchange->failures = 0;
        exchange->silences = 0;
        exchange->short_ranges = 0;
        exchange->has_renewed_keys = false;
    }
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
    }
    note_progress(exchange, count, wanted);
    attempt->position += count;
    if (attempt->arrivals != NULL) {
        ++*attempt->arrivals;
        hr_tls_steer_read_ahead(exchange);
    }
    attempt->has_enough =
        exchange->offset == exchange->end && attempt->position < attempt->body_end;
    return !attempt->has_enough;
}

static bool is_overdue(const struct hr_exchange *exchange)
{
    bool may_last = exchange->attempt.is_accepted && exchange->method != NULL &&
                    strcmp(exchange->method, "POST") == 0;
    uint64_t seconds = exchange->settings->remote_timeout * (may_last ? TIMEOUTS_FOR_A_POST : 1);
    return exchange->heard_at > exchange->attempt.answered_at + (seconds * HR_SECOND);
}

/* Nothing but time and size tells a long body from an endless one. */
static int check_bounds(const struct hr_exchange *exchange, bool is_counted)
{
    if (is_overdue(exchange)) {
        return hr_fail(
            HR_ERROR_SYSTEM, ETIMEDOUT, "%s in the time that the setting remote_timeout allows",
            is_counted ? "the server gives neither a range nor a length, and its reply did not end"
                       : "the reply did not end");
    }
    return exchange->want == HR_WANT_TEXT && exchange->attempt.position > MAX_TEXT
               ? fail_protocol("the reply is far too long")
               : 0;
}

/* A whole object of unknown length has to be counted. */
static bool collect_body(struct hr_exchange *exchange, const char *bytes, size_t count)
{
    struct hr_attempt *attempt = &exchange->attempt;
    struct hr_reply *reply = &exchange->reply;
    bool is_start = exchange->want == HR_WANT_START;
    uint64_t wanted = is_start ? exchange->end : MAX_TEXT;
    uint64_t kept = attempt->is_accepted ? wanted : MAX_KEPT;
    hr_text_append(&reply->text, bytes, hr_min(count, kept - hr_min(kept, reply->text.length)));
    attempt->position += count;
    exchange->heard_at = hr_now();
    if (!attempt->is_accepted) {
        attempt->has_enough = attempt->position > MAX_UNWANTED || is_overdue(exchange);
        return !attempt->has_enough;
    }
    bool is_counted = is_start && reply->status == 200 && reply->is_chunked;
    attempt->has_enough = is_start && !is_counted && attempt->position > kept;
    if (!attempt->has_enough && check_bounds(exchange, is_counted) < 0) {
        hr_error_save(&exchange->error);
        return false;
    }
    return !attempt->has_enough;
}

size_t hr_attempt_take_body(char *bytes, size_t size, size_t count, void *argument)
{
    struct hr_exchange *exchange = argument;
    if (hr_attempt_judge(exchange) < 0) {
        return 0;
    }
    bool is_streamed = exchange->want == HR_WANT_RANGE && exchange->attempt.is_accepted;
    return (is_streamed ? stream_body : collect_body)(exchange, bytes, size * count) ? count : 0;
}

/* Only the end of the headers counts as news, so all of them must come within the timeout. */
size_t hr_attempt_take_header(char *line, size_t size, size_t count, void *argument)
{
    struct hr_exchange *exchange = argument;
    struct hr_attempt *attempt = &exchange->attempt;
    attempt->header_size += size * count;
    if (attempt->header_size > MAX_HEADERS) {
        (void)fail_protocol("the reply's headers do not end");
        hr_error_save(&exchange->error);
        return 0;
    }
    if (!attempt->has_headers) {
        hr_reply_take_line(&exchange->reply, line, size * count);
        if (exchange->object->store->review != NULL || exchange->reply.status >= 300) {
            hr_text_append(&exchange->reply.headers, line, size * count);
        }
        if (count <= 2 && line[count - 1] == '\n' && exchange->reply.status >= 200) {
            attempt->has_headers = true;
            attempt->answered_at = exchange->heard_at = hr_now();
        }
    }
    return count;
}
