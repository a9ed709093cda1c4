/* Shapes each request for the hub or a target, and takes what its reply says of the file. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "remote/stores/hub/account.h"
#include "remote/stores/hub/failure.h"
#include "remote/stores/hub/snapshot.h"
#include "remote/stores/hub/target.h"

#define TARGET_POLL_INTERVAL (2 * HR_MILLISECOND)

static bool is_for_a_file(const struct hr_exchange *exchange)
{
    return exchange->parameters == NULL;
}

/* A renamed repository redirects to its new name, and a small file to a target on the hub. */
static bool goes_to_target(const struct hr_exchange *exchange)
{
    if (exchange->redirect == NULL || !is_for_a_file(exchange)) {
        return false;
    }
    struct hr_location url = hr_locate(exchange->redirect);
    const char *resolve = strstr(url.path, "/resolve/");
    return exchange->is_on_shortcut || !hr_goes_to_hub(exchange) || resolve == NULL ||
           resolve > url.path_end;
}

static int wait_until(struct hr_exchange *exchange, uint64_t time)
{
    exchange->heard_at = hr_now();
    exchange->resume_at = time;
    return HR_KEYS_PENDING;
}

int hr_hub_prepare(struct hr_exchange *exchange)
{
    struct hr_hub *hub = hr_hub_of(exchange->object);
    if (is_for_a_file(exchange) && hub->known_error != 0) {
        return hr_hub_fail_known(hub);
    }
    if (hub->environment.is_offline) {
        return hr_hub_fail_offline();
    }
    uint64_t now = hr_now();
    uint64_t limit_end = hr_hub_limit_end(exchange);
    if (now < limit_end) {
        return exchange->settings->remote_retries > 0
                   ? wait_until(exchange, limit_end)
                   : hr_hub_fail_limited(hr_divide_up(limit_end - now, HR_SECOND));
    }
    if (is_for_a_file(exchange) && exchange->redirect == NULL && !hr_target_may_ask(exchange)) {
        return wait_until(exchange, now + TARGET_POLL_INTERVAL);
    }
    struct hr_attempt *attempt = &exchange->attempt;
    attempt->is_head =
        is_for_a_file(exchange) && !goes_to_target(exchange) && hr_target_comes_by_head(exchange);
    attempt->omits_range = attempt->is_head || hub->omits_range;
    attempt->decodes = true;
    return 0;
}

static bool is_encoded(const struct hr_reply *reply)
{
    char encoding[32];
    return hr_reply_header(reply, "content-encoding", encoding, sizeof encoding) &&
           *encoding != '\0' && strcasecmp(encoding, "identity") != 0;
}

/* Empty unless the header is a hash, perhaps in quotes as a strong or weak ETag. */
static void take_hash(const struct hr_reply *reply, const char *name, char hash[HR_HUB_HASH_MAX])
{
    char value[HR_VALIDATOR_MAX];
    hr_reply_header(reply, name, value, sizeof value);
    char *start = value + strspn(value, "W/\"");
    start[strcspn(start, "\"")] = '\0';
    snprintf(hash, HR_HUB_HASH_MAX, "%.64s", hr_hub_is_hash(start) ? start : "");
}

/* A redirect's own ETag and length are those of its body. */
static uint64_t size_in(const struct hr_reply *reply)
{
    char value[32];
    if (hr_reply_header(reply, "x-linked-size", value, sizeof value)) {
        bool is_number = *value != '\0' && value[strspn(value, "0123456789")] == '\0';
        return is_number ? strtoull(value, NULL, 10) : HR_UNKNOWN;
    }
    if (is_encoded(reply)) {
        return HR_UNKNOWN;
    }
    return reply->status == 200 && reply->first == HR_UNKNOWN ? reply->length : reply->total;
}

static void content_in(const struct hr_reply *reply, char content[HR_HUB_HASH_MAX])
{
    take_hash(reply, "x-linked-etag", content);
    if (*content == '\0' && reply->status < 300) {
        take_hash(reply, "etag", content);
    }
}

/* Ends the exchange with -EALREADY if the client's cache turns out to have the file. */
static int learn_of_file(struct hr_object *object, const struct hr_reply *reply, bool is_target)
{
    struct hr_hub *hub = hr_hub_of(object);
    if (hub->commit[0] == '\0') {
        take_hash(reply, "x-repo-commit", hub->commit);
    }
    hub->has_answered = hub->commit[0] != '\0';
    if (is_target) {
        return 0;
    }
    if (hub->content[0] == '\0') {
        content_in(reply, hub->content);
    }
    hub->size = hub->size != HR_UNKNOWN ? hub->size : size_in(reply);
    int rc = hub->size != HR_UNKNOWN ? hr_snapshot_find_copy(object, hub->size) : 0;
    return rc == 0 && object->local_path != NULL ? hr_fail_errno(EALREADY) : rc;
}

static int check_content(const struct hr_hub *hub, const struct hr_reply *reply)
{
    char content[HR_HUB_HASH_MAX];
    content_in(reply, content);
    return *content == '\0' || hub->content[0] == '\0' || strcmp(content, hub->content) == 0
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, ESTALE,
                         "it has changed since it was opened: the hub gives it another hash");
}

/* Targets need not agree on an ETag, but each must keep its own. */
static int check_own_etag(const struct hr_exchange *exchange)
{
    const char *etag = exchange->reply.etag;
    bool is_strong = *etag != '\0' && !hr_starts_with(etag, "W/") && !is_encoded(&exchange->reply);
    return !is_strong || hr_target_keeps_etag(exchange)
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, ESTALE,
                         "it has changed since it was opened: its ETag differs");
}

/* Rewrites the reply for the usual checks: with the hub's version, and the decoded length. */
static int take_bytes(struct hr_exchange *exchange)
{
    struct hr_hub *hub = hr_hub_of(exchange->object);
    struct hr_reply *reply = &exchange->reply;
    if (is_encoded(reply) && reply->status == 206 && !exchange->attempt.omits_range) {
        /* Nothing tells whether that is a range of the file, or of its compressed form. */
        hub->omits_range = true;
        return HR_ASK_AGAIN;
    }
    int rc = hub->commit[0] != '\0' ? check_own_etag(exchange) : hr_hub_fail_no_commit();
    if (rc != 0) {
        return rc;
    }
    if (is_encoded(reply) && reply->status == 200) {
        reply->is_chunked = true;
        reply->length = exchange->want == HR_WANT_RANGE ? exchange->object->size : HR_UNKNOWN;
    }
    hub->is_open = true;
    snprintf(reply->etag, sizeof reply->etag, "%s",
             hub->content[0] != '\0' ? hub->content : hub->commit);
    reply->modified[0] = '\0';
    hr_target_take_success(exchange, goes_to_target(exchange));
    return 0;
}

static int take_refusal(struct hr_exchange *exchange)
{
    unsigned status = exchange->reply.status;
    if (hr_reply_is_transient(&exchange->reply)) {
        return 0;
    }
    if (exchange->attempt.is_head && (status == 405 || status == 501)) {
        hr_target_give_up_head(exchange);
        return HR_ASK_AGAIN;
    }
    return goes_to_target(exchange) && hr_target_take_refusal(exchange) ? HR_ASK_AGAIN : 0;
}

static int review(struct hr_exchange *exchange)
{
    const struct hr_hub *hub = hr_hub_of(exchange->object);
    const struct hr_reply *reply = &exchange->reply;
    bool is_target = goes_to_target(exchange);
    int rc = hr_hub_heed_limit(exchange);
    /* 416 is for an empty file. */
    if (rc != 0 || (reply->status >= 400 && (reply->status != 416 || !is_for_a_file(exchange)))) {
        return rc != 0 ? rc : take_refusal(exchange);
    }
    if (!is_for_a_file(exchange)) {
        return 0;
    }
    if (!hub->is_open) {
        rc = learn_of_file(exchange->object, reply, is_target);
    } else if (!is_target) {
        rc = check_content(hub, reply);
    }
    if (rc != 0 || (reply->status >= 300 && reply->status != 416)) {
        return rc;
    }
    if (exchange->attempt.is_head) {
        hr_target_give_up_head(exchange);
        return HR_ASK_AGAIN;
    }
    return take_bytes(exchange);
}

int hr_hub_review(struct hr_exchange *exchange)
{
    int rc = review(exchange);
    if (rc < 0) {
        hr_target_stop_asking(exchange);
    }
    return rc;
}

void hr_hub_explain(const struct hr_exchange *exchange)
{
    hr_target_stop_asking(exchange);
    if (goes_to_target(exchange)) {
        hr_hub_blame_target();
    } else {
        hr_hub_blame_request(exchange);
    }
}
