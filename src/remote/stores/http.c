/* Any web server. A presigned URL is plain HTTP too, since it carries its own signature. */
#include <string.h>

#include "remote/http/date.h"
#include "remote/http/url.h"
#include "remote/stores/stores.h"

/* About what a new connection's first round trip carries: most file headers, and small files. */
#define HEAD_SIZE (16 * HR_KIB)

static int take_size(struct hr_object *object, const struct hr_exchange *start)
{
    const struct hr_reply *reply = &start->reply;
    if (reply->status == 416) {
        bool is_empty = reply->total == 0 || reply->total == HR_UNKNOWN;
        return is_empty ? 0 : hr_reply_fail(reply);
    }
    bool is_part = reply->status == 206 || reply->first != HR_UNKNOWN;
    object->size = is_part ? reply->total : reply->length;
    object->head_size = is_part ? reply->end : hr_min(object->size, start->end);
    object->ignores_ranges = !is_part && object->size > start->end;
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
        .object = object, .settings = settings, .want = HR_WANT_START, .end = object->size - 1};
    int rc = hr_exchange_run(&exchange, cancel);
    if (rc == 0 && exchange.reply.length != object->size && exchange.reply.total != object->size) {
        rc = hr_fail(HR_ERROR_SYSTEM, EPROTO, "the server sends ranges without a Content-Range");
    }
    hr_reply_clear(&exchange.reply);
    return rc;
}

/* A GET, because a presigned URL allows no HEAD. */
static struct hr_exchange start_of(struct hr_object *object, uint64_t head_size,
                                   const struct hr_settings *settings)
{
    return (struct hr_exchange){.object = object,
                                .settings = settings,
                                .want = HR_WANT_START,
                                .end = hr_max(head_size, HEAD_SIZE)};
}

int hr_object_prepare_start(struct hr_object *object, uint64_t head_size,
                            const struct hr_settings *settings)
{
    object->start = malloc(sizeof *object->start);
    if (object->start == NULL) {
        return hr_fail_no_memory();
    }
    *object->start = start_of(object, head_size, settings);
    return 0;
}

/* Takes the exchange that has run already, or runs one. */
static int get_start(struct hr_object *object, const struct hr_settings *settings,
                     const struct hr_cancel_check *cancel, struct hr_exchange *exchange)
{
    if (object->start == NULL) {
        *exchange = start_of(object, 0, settings);
        return hr_exchange_run(exchange, cancel);
    }
    *exchange = *object->start;
    free(object->start);
    object->start = NULL;
    return exchange->error.code < 0 ? hr_error_restore(&exchange->error) : 0;
}

static int read_start(struct hr_object *object, const struct hr_settings *settings,
                      const struct hr_cancel_check *cancel)
{
    struct hr_exchange exchange;
    struct hr_reply *reply = &exchange.reply;
    int rc = get_start(object, settings, cancel, &exchange);
    rc = rc < 0 ? rc : hr_text_check(&reply->text);
    rc = rc < 0 ? rc : take_size(object, &exchange);
    if (rc == 0 && object->size == exchange.end && reply->total == HR_UNKNOWN) {
        rc = check_wholeness(object, settings, cancel);
    }
    if (rc == 0) {
        memcpy(object->etag, reply->etag, sizeof object->etag);
        memcpy(object->modified, reply->modified, sizeof object->modified);
        object->modified_at = hr_parse_http_date(reply->modified);
        object->head = reply->text.data;
        object->target = reply->target;
        reply->text.data = reply->target = NULL;
    }
    hr_reply_clear(reply);
    return rc;
}

static void address(const struct hr_object *object, const char *parameters, struct hr_text *url)
{
    (void)parameters;
    struct hr_location given = hr_locate(object->url);
    hr_text_add(url, given.scheme == HR_SCHEME_HTTPS ? "https://" : "http://");
    hr_text_append(url, given.authority, (size_t)(given.path - given.authority));
    hr_url_append(url, given.path, given.query_end, HR_ESCAPE_STRAYS);
}

const struct hr_remote_store hr_http_store = {
    .address = address, .probe = read_start, .keeps_redirects = true};
