/* Decides what follows an attempt: a result, a redirect or a retry. */
#include "remote/http/exchange.h"

#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/shortage.h"
#include "remote/http/url.h"
#include "remote/http/xml.h"

#define FIRST_PAUSE (100 * HR_MILLISECOND)
#define LONGEST_PAUSE (10 * HR_SECOND)
#define MAX_REDIRECTS 10

/* The most short replies that HR_LEAST_PROGRESS bytes may take before a retry is counted. */
#define MAX_SHORT_RANGES 16

/* Few, since each retry after silence has cost a whole timeout. */
#define MAX_SILENT_RETRIES 2

static void forget_redirect(struct hr_exchange *exchange)
{
    free(exchange->redirect);
    exchange->redirect = NULL;
    exchange->redirects = 0;
    exchange->is_on_shortcut = false;
}

static void end_as(struct hr_exchange *exchange, enum hr_exchange_state state)
{
    forget_redirect(exchange);
    exchange->state = state;
}

void hr_exchange_fail(struct hr_exchange *exchange)
{
    hr_error_save(&exchange->error);
    end_as(exchange, HR_EXCHANGE_FAILED);
}

static void start_again(struct hr_exchange *exchange, uint64_t pause)
{
    forget_redirect(exchange);
    exchange->resume_at = hr_now() + pause;
}

/* The calling thread's error is the cause. */
static void retry(struct hr_exchange *exchange)
{
    struct hr_saved_error cause;
    hr_error_save(&cause);
    if (exchange->failures >= exchange->settings->remote_retries ||
        exchange->silences > MAX_SILENT_RETRIES) {
        if (exchange->failures > 0) {
            hr_error_set(cause.kind, -cause.code, "%s (tried %u times)", cause.cause,
                         exchange->failures + 1);
        }
        hr_exchange_fail(exchange);
        return;
    }
    uint64_t longest = hr_min(FIRST_PAUSE << hr_min(exchange->failures, 16), LONGEST_PAUSE);
    uint64_t pause = exchange->reply.retry_after + (longest / 2) + (hr_random() % (longest / 2));
    hr_log(HR_LOG_DEBUG, "a request is retried in %" PRIu64 " ms: %s", pause / HR_MILLISECOND,
           cause.cause);
    exchange->failures++;
    exchange->retries++;
    /* A redirect may lead elsewhere by now, so its old target gets a second chance. */
    exchange->avoids_shortcut |=
        exchange->failures > 1 || exchange->failures == exchange->settings->remote_retries;
    start_again(exchange, pause);
}

/* What CURLE_PEER_FAILED_VERIFICATION was before libcurl 7.62. */
#define OLD_PEER_FAILED_VERIFICATION 51

static int errno_of(CURLcode result)
{
    switch ((int)result) {
    case CURLE_OPERATION_TIMEDOUT:
        return ETIMEDOUT;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
        return EHOSTUNREACH;
    case CURLE_PEER_FAILED_VERIFICATION:
    case OLD_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return EKEYREJECTED;
    case CURLE_WEIRD_SERVER_REPLY:
    case CURLE_UNSUPPORTED_PROTOCOL:
        return EPROTO;
    default:
        return EIO;
    }
}

/* libcurl's message is the same for every cause, so this finds the errno. */
static int fail_to_connect(const struct hr_attempt *attempt, const char *message)
{
    if (attempt->socket_error != 0) {
        return hr_fail(HR_ERROR_SYSTEM, attempt->socket_error, "no socket can be opened: %s",
                       hr_errno_text(attempt->socket_error));
    }
    long cause = 0;
    hr_curl.easy_getinfo(attempt->handle, CURLINFO_OS_ERRNO, &cause);
    int errnum = cause > 0 ? (int)cause : ECONNREFUSED;
    return hr_fail(HR_ERROR_SYSTEM, errnum, "%s (%s)", hr_errno_text(errnum), message);
}

static bool may_be_shortage(CURLcode result)
{
    return errno_of(result) == EHOSTUNREACH || result == CURLE_SSL_CACERT_BADFILE ||
           result == CURLE_OUT_OF_MEMORY || result == CURLE_FAILED_INIT;
}

static int fail_with_curl_error(const struct hr_exchange *exchange, CURLcode result)
{
    const char *curl_message = exchange->attempt.curl_message;
    const char *message = *curl_message != '\0' ? curl_message : hr_curl.easy_strerror(result);
    int rc = may_be_shortage(result) ? hr_blame_shortage(message) : 0;
    if (rc < 0) {
        return rc;
    }
    if (result == CURLE_COULDNT_CONNECT) {
        return fail_to_connect(&exchange->attempt, message);
    }
    if (result == CURLE_URL_MALFORMAT) {
        /* libcurl's own message could repeat the URL. */
        return hr_fail_argument("the URL is malformed");
    }
    if (result == CURLE_OUT_OF_MEMORY) {
        /* With memory to spare, that is libcurl's answer to a line of more than 100 KiB. */
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "a header is too long for libcurl");
    }
    if (result == CURLE_OPERATION_TIMEDOUT && *curl_message == '\0') {
        return hr_fail(HR_ERROR_SYSTEM, ETIMEDOUT,
                       "the server was silent, or nearly so, for %" PRIu64
                       " s, which is the setting remote_timeout",
                       exchange->settings->remote_timeout);
    }
    return hr_fail(HR_ERROR_SYSTEM, errno_of(result), "%s", message);
}

static void settle_curl_error(struct hr_exchange *exchange, CURLcode result)
{
    int errnum = -fail_with_curl_error(exchange, result);
    exchange->silences += errnum == ETIMEDOUT;
    if (errnum == EINVAL || errnum == EKEYREJECTED || errnum == EPROTO) {
        hr_exchange_fail(exchange);
    } else {
        retry(exchange);
    }
}

static const char *fault_of_redirect(const struct hr_exchange *exchange, const char *target)
{
    if (target == NULL) {
        return "the server sent a redirect with no address";
    }
    struct hr_location to = hr_locate(target);
    if (!hr_url_is_http(&to)) {
        return "the server redirects to something other than http or https";
    }
    if (to.scheme == HR_SCHEME_HTTP && hr_locate(exchange->attempt.url.data).scheme != to.scheme) {
        return "the server redirects from https to http";
    }
    if (exchange->method != NULL) {
        return "the server redirects a write; check the endpoint and the region";
    }
    return exchange->redirects < MAX_REDIRECTS ? NULL : "the server redirects too many times";
}

static void follow_redirect(struct hr_exchange *exchange)
{
    char *target = NULL;
    hr_curl.easy_getinfo(exchange->attempt.handle, CURLINFO_REDIRECT_URL, &target);
    const char *fault = fault_of_redirect(exchange, target);
    free(exchange->redirect);
    exchange->redirect = fault == NULL ? strdup(target) : NULL;
    exchange->redirects++;
    if (exchange->redirect == NULL) {
        const struct hr_text *reason = &exchange->reply.explanation;
        (void)(fault != NULL ? hr_fail(HR_ERROR_SYSTEM, EPROTO, "%s%s", fault,
                                       reason->length > 0 ? reason->data : "")
                             : hr_fail_no_memory());
        hr_exchange_fail(exchange);
    }
}

static void settle_refusal(struct hr_exchange *exchange)
{
    struct hr_reply *reply = &exchange->reply;
    const struct hr_remote_store *store = exchange->object->store;
    hr_attempt_explain(exchange);
    if (store->relocate != NULL && exchange->redirect == NULL &&
        store->relocate(exchange->object, reply, &exchange->relocations)) {
        start_again(exchange, 0);
    } else if (hr_reply_is_redirect(reply)) {
        follow_redirect(exchange);
    } else if (hr_reply_is_throttle(reply) && exchange->yields != NULL &&
               exchange->yields(exchange)) {
        exchange->retries++;
        end_as(exchange, HR_EXCHANGE_YIELDED);
    } else if (hr_reply_is_transient(reply)) {
        hr_reply_fail(reply);
        retry(exchange);
    } else if (exchange->is_on_shortcut) {
        /* The address that a redirect gave may have expired. */
        hr_object_set_shortcut(exchange->object, NULL);
        exchange->avoids_shortcut = true;
        start_again(exchange, 0);
    } else if (hr_reply_refuses_keys(reply) && exchange->object->keyring != NULL &&
               !exchange->has_renewed_keys) {
        exchange->has_renewed_keys = true;
        exchange->claim.wants_newer = exchange->session_claim.wants_newer = true;
        start_again(exchange, 0);
    } else {
        hr_reply_fail(reply);
        if (store->explain != NULL) {
            store->explain(exchange);
        }
        hr_exchange_fail(exchange);
    }
}

static void settle_acceptance(struct hr_exchange *exchange)
{
    const struct hr_attempt *attempt = &exchange->attempt;
    if (exchange->redirects > 0 && exchange->object->store->keeps_redirects) {
        hr_object_set_shortcut(exchange->object, exchange->redirect);
    }
    if (exchange->want == HR_WANT_START && exchange->reply.is_chunked && !attempt->has_enough) {
        exchange->reply.length = attempt->position;
    }
    if (exchange->want == HR_WANT_START) {
        exchange->reply.target = exchange->redirect;
        exchange->redirect = NULL;
    }
    if (exchange->want != HR_WANT_RANGE || exchange->offset == exchange->end) {
        end_as(exchange, HR_EXCHANGE_SUCCEEDED);
    } else if (attempt->position == attempt->body_end &&
               exchange->short_ranges++ < MAX_SHORT_RANGES) {
        start_again(exchange, 0);
    } else {
        hr_error_set(HR_ERROR_SYSTEM, EIO, "the reply was cut short");
        retry(exchange);
    }
}

/* S3 starts its reply to a long request before it knows the outcome. */
static bool hides_an_error(const struct hr_exchange *exchange)
{
    struct hr_xml error;
    return exchange->method != NULL &&
           hr_xml_find(hr_xml_of(exchange->reply.text.data), "Error", &error);
}

void hr_exchange_settle(struct hr_exchange *exchange, CURLcode result)
{
    struct hr_attempt *attempt = &exchange->attempt;
    unsigned status = attempt->has_headers ? exchange->reply.status : 0;
    /* Some releases of libcurl take a reply that ends among its headers for a whole one. */
    result = result == CURLE_OK && status == 0 ? CURLE_PARTIAL_FILE : result;
    bool has_all = exchange->want == HR_WANT_RANGE && exchange->offset == exchange->end;
    /* A server that refuses an upload may hang up without reading the rest of it. */
    bool is_answered = result == CURLE_OK || attempt->has_enough || has_all || status >= 400;
    exchange->may_have_arrived |=
        attempt->given == exchange->body_size && result != CURLE_COULDNT_CONNECT &&
        result != CURLE_COULDNT_RESOLVE_HOST && (!is_answered || (status >= 500 && status != 503));
    exchange->state = HR_EXCHANGE_PAUSED;
    exchange->resume_at = 0;
    if (exchange->error.code < 0 || (is_answered && hr_attempt_judge(exchange) < 0)) {
        end_as(exchange, HR_EXCHANGE_FAILED);
    } else if (!is_answered) {
        settle_curl_error(exchange, result);
    } else if (attempt->is_repeated) {
        start_again(exchange, 0);
    } else if (attempt->is_accepted && !hides_an_error(exchange)) {
        settle_acceptance(exchange);
    } else {
        settle_refusal(exchange);
    }
    hr_attempt_end(exchange);
}
