/* Sends one request of an exchange. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/text.h"
#include "remote/http/exchange.h"
#include "remote/http/secrets.h"
#include "remote/http/trust.h"
#include "remote/http/url.h"

/* Large, since each refill may be a copy from the GPU. */
#define UPLOAD_BUFFER_SIZE (256L << 10)

#define MAX_SPINS 100000

static size_t on_read(char *bytes, size_t size, size_t count, void *argument)
{
    struct hr_exchange *exchange = argument;
    size_t length = hr_min(size * count, exchange->body_size - exchange->attempt.given);
    if (length > 0 && exchange->give(exchange, exchange->attempt.given, bytes, length) < 0) {
        hr_attempt_blame_owner(exchange);
        return CURL_READFUNC_ABORT;
    }
    exchange->attempt.given += length;
    exchange->progressed_at = exchange->heard_at = hr_now();
    return length;
}

/* On a slow link one buffer can take longer to send than the timeout. */
static int on_traffic(void *argument, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                      curl_off_t sent)
{
    (void)to_get;
    (void)got;
    (void)to_send;
    struct hr_exchange *exchange = argument;
    /* libcurl does not return while a proxy's answer keeps coming, but calls this per byte. */
    if (!exchange->attempt.has_headers && ++exchange->attempt.spins > MAX_SPINS) {
        (void)hr_fail(HR_ERROR_SYSTEM, EPROTO, "the proxy's reply does not end");
        hr_error_save(&exchange->error);
        return 1;
    }
    exchange->heard_at = (uint64_t)sent != exchange->attempt.sent ? hr_now() : exchange->heard_at;
    exchange->attempt.sent = (uint64_t)sent;
    return 0;
}

/* libcurl sends a request again if a kept connection turns out to be closed. */
static int on_seek(void *argument, curl_off_t offset, int origin)
{
    struct hr_exchange *exchange = argument;
    exchange->may_have_arrived |= exchange->attempt.given == exchange->body_size;
    exchange->attempt.given = (uint64_t)offset;
    return origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_FAIL;
}

static curl_socket_t open_socket(void *argument, curlsocktype purpose,
                                 struct curl_sockaddr *address)
{
    (void)purpose;
    struct hr_attempt *attempt = argument;
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    /* libcurl goes on to the host's addresses of another family. */
    if (fd < 0 && errno != EAFNOSUPPORT) {
        attempt->socket_error = errno;
    }
    return fd;
}

static void add_own_address(const struct hr_exchange *exchange, struct hr_text *url)
{
    const struct hr_remote_store *store = exchange->object->store;
    struct hr_text range = {0};
    if (exchange->want == HR_WANT_RANGE && store->range_query != NULL) {
        store->range_query(exchange->offset, exchange->end, &range);
    }
    store->address(exchange->object, range.data != NULL ? range.data : exchange->parameters, url);
    url->has_failed |= range.has_failed;
    free(range.data);
}

static const char *method_of(const struct hr_exchange *exchange)
{
    return exchange->method != NULL ? exchange->method : "GET";
}

static int add_signature(struct hr_exchange *exchange, struct hr_text *headers)
{
    const struct hr_object *object = exchange->object;
    hr_credentials keys;
    int rc = hr_keyring_get(object->keyring, &exchange->claim, &keys);
    if (rc != 0 || (keys.access_key_id[0] == '\0' && keys.session_token[0] == '\0')) {
        return rc;
    }
    hr_secrets_add_keys(&exchange->attempt.secrets, &keys);
    if (object->store->trade_keys != NULL) {
        rc = object->store->trade_keys(object, exchange->settings, &exchange->session_claim, &keys);
        hr_secrets_add_keys(&exchange->attempt.secrets, &keys);
    }
    /* The keys that were refused a session may have been replaced since. */
    if (rc == -EACCES && !exchange->has_renewed_keys) {
        exchange->has_renewed_keys = exchange->claim.wants_newer = true;
        return HR_KEYS_PENDING;
    }
    return rc != 0 ? rc
                   : object->store->sign(object, method_of(exchange), exchange->attempt.url.data,
                                         &keys, headers);
}

static bool exposes_customer_key(const struct hr_exchange *exchange, const struct hr_text *headers)
{
    for (size_t at = 0; at < headers->length; at += strcspn(headers->data + at, "\n") + 1) {
        if (hr_is_customer_key(headers->data + at)) {
            return !hr_url_is_private(exchange->attempt.url.data);
        }
    }
    return false;
}

/* Chooses the URL, and adds those headers that only the object's own server may see. */
static int address_request(struct hr_exchange *exchange, struct hr_text *headers)
{
    const struct hr_object *object = exchange->object;
    struct hr_text *url = &exchange->attempt.url;
    add_own_address(exchange, url);
    int rc = hr_text_check(url);
    if (rc != 0) {
        return rc;
    }
    if (exchange->redirect == NULL && !exchange->avoids_shortcut) {
        exchange->redirect = hr_object_shortcut(object);
        exchange->is_on_shortcut = exchange->redirect != NULL;
    }
    rc = object->store->prepare != NULL ? object->store->prepare(exchange) : 0;
    if (rc != 0) {
        return rc;
    }
    bool is_own_server =
        exchange->redirect == NULL || hr_url_same_origin(exchange->redirect, url->data);
    if (is_own_server && object->store->add_headers != NULL) {
        object->store->add_headers(object, method_of(exchange), exchange->parameters, headers);
    } else if (is_own_server) {
        hr_access_add_headers(object->access, headers);
    }
    if (exposes_customer_key(exchange, headers)) {
        return hr_fail_argument("a customer key is sent only over https, or to this machine");
    }
    if (exchange->headers != NULL) {
        hr_text_add(headers, exchange->headers);
    }
    if (exchange->redirect == NULL) {
        return object->keyring != NULL ? add_signature(exchange, headers) : 0;
    }
    /* On the same server, the URL's user and password still hold. */
    url->length = is_own_server ? (size_t)(hr_locate(url->data).host - url->data) : 0;
    hr_url_add(url, is_own_server ? hr_locate(exchange->redirect).host : exchange->redirect,
               HR_ESCAPE_STRAYS);
    return hr_text_check(url);
}

static bool add_header(struct hr_attempt *attempt, const char *line)
{
    struct curl_slist *longer = hr_curl.slist_append(attempt->headers, line);
    attempt->headers = longer != NULL ? longer : attempt->headers;
    return longer != NULL;
}

static int list_headers(struct hr_exchange *exchange, struct hr_text *lines)
{
    hr_text_add(lines, "Accept-Encoding: identity\n");
    if (exchange->want != HR_WANT_TEXT && exchange->object->store->range_query == NULL &&
        !exchange->attempt.omits_range) {
        hr_text_format(lines, "Range: bytes=%" PRIu64 "-%" PRIu64 "\n", exchange->offset,
                       exchange->end - 1);
    }
    const struct hr_object *object = exchange->object;
    int rc = object->store->sign_last != NULL && exchange->redirect == NULL
                 ? object->store->sign_last(object, exchange->attempt.url.data, lines)
                 : 0;
    if (rc != 0) {
        return rc;
    }
    /* An empty Expect header stops libcurl from waiting for permission to send a body. */
    bool has_memory = !lines->has_failed && add_header(&exchange->attempt, "Expect:");
    for (char *line = lines->data, *end; has_memory && *line != '\0'; line = end + 1) {
        end = strchr(line, '\n');
        *end = '\0';
        /* A final semicolon tells libcurl to send a header with no value. */
        if (strchr(line, ':') == end - 1) {
            end[-1] = ';';
        }
        has_memory = add_header(&exchange->attempt, line);
    }
    return has_memory ? 0 : hr_fail_no_memory();
}

static int set_options(struct hr_exchange *exchange, long buffer_size)
{
    struct hr_attempt *attempt = &exchange->attempt;
    const char *ca_file = exchange->object->access->options[HR_ACCESS_CA_FILE];
    unsigned refusals = 0;
#define SET(option, value) refusals |= hr_curl.easy_setopt(attempt->handle, CURLOPT_##option, value)
    SET(URL, attempt->url.data);
    /* In a key, . and .. are ordinary names. */
    SET(PATH_AS_IS, (long)hr_locate(exchange->object->url).is_bucket);
    SET(HTTPHEADER, attempt->headers);
    SET(USERAGENT, "headrace/" HR_VERSION);
    /* HTTP/2 would put all requests on one connection, and get that one's rate. */
    SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(NOSIGNAL, 1L);
    SET(TCP_KEEPALIVE, 1L);
    SET(SUPPRESS_CONNECT_HEADERS, 1L);
    SET(BUFFERSIZE, buffer_size);
    SET(ERRORBUFFER, attempt->curl_message);
    SET(PRIVATE, exchange);
    SET(OPENSOCKETFUNCTION, open_socket);
    SET(OPENSOCKETDATA, attempt);
    SET(HEADERFUNCTION, hr_attempt_take_header);
    SET(HEADERDATA, exchange);
    SET(WRITEFUNCTION, hr_attempt_take_body);
    SET(WRITEDATA, exchange);
    SET(NOPROGRESS, 0L);
    SET(XFERINFOFUNCTION, on_traffic);
    SET(XFERINFODATA, exchange);
    SET(CUSTOMREQUEST, exchange->method);
    if (attempt->is_head) {
        SET(NOBODY, 1L);
    }
    if (attempt->decodes) {
        SET(ACCEPT_ENCODING, "identity");
    }
    if (hr_locate(attempt->url.data).scheme == HR_SCHEME_HTTPS) {
        refusals |=
            !hr_trust_apply(attempt->handle, ca_file != NULL && *ca_file != '\0' ? ca_file : NULL);
    }
    if (exchange->give != NULL) {
        SET(UPLOAD, 1L);
        SET(INFILESIZE_LARGE, (curl_off_t)exchange->body_size);
        SET(READFUNCTION, on_read);
        SET(READDATA, exchange);
        SET(SEEKFUNCTION, on_seek);
        SET(SEEKDATA, exchange);
    }
#undef SET
    /* An older libcurl refuses the options below, and works without them. */
#if LIBCURL_VERSION_NUM >= 0x073E00
    hr_curl.easy_setopt(attempt->handle, CURLOPT_UPLOAD_BUFFERSIZE, UPLOAD_BUFFER_SIZE);
#endif
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Otherwise the end of an attempt waits for its name lookup. */
    hr_curl.easy_setopt(attempt->handle, CURLOPT_QUICK_EXIT, 1L);
#endif
    return refusals == 0 ? 0 : hr_fail(HR_ERROR_SYSTEM, ELIBACC, "libcurl refused an option");
}

int hr_attempt_begin(struct hr_exchange *exchange, long buffer_size)
{
    hr_reply_clear(&exchange->reply);
    struct hr_text headers = {0};
    int rc = address_request(exchange, &headers);
    rc = rc != 0 ? rc : list_headers(exchange, &headers);
    free(headers.data);
    if (rc == 0) {
        exchange->attempt.handle = hr_curl.easy_init();
        rc = exchange->attempt.handle != NULL ? set_options(exchange, buffer_size)
                                              : hr_fail_no_memory();
    }
    if (rc != 0) {
        hr_attempt_end(exchange);
    }
    return rc;
}

void hr_attempt_explain(struct hr_exchange *exchange)
{
    const struct hr_object *object = exchange->object;
    struct hr_attempt *attempt = &exchange->attempt;
    hr_secrets_add_url(&attempt->secrets, object->url, NULL);
    hr_secrets_add_url(&attempt->secrets, attempt->url.data, exchange->parameters);
    for (const struct curl_slist *sent = attempt->headers; sent != NULL; sent = sent->next) {
        hr_secrets_add_header(&attempt->secrets, sent->data);
    }
    /* Other requests may have carried those that this one did not. */
    for (size_t i = 0; i < object->access->headers.count; i++) {
        hr_secrets_add_header(&attempt->secrets, hr_access_header(object->access, i));
    }
    hr_reply_explain(&exchange->reply, &attempt->secrets);
}

void hr_attempt_end(struct hr_exchange *exchange)
{
    struct hr_attempt *attempt = &exchange->attempt;
    if (attempt->handle != NULL) {
        hr_curl.easy_cleanup(attempt->handle);
    }
    hr_curl.slist_free_all(attempt->headers);
    free(attempt->url.data);
    if (attempt->secrets.data != NULL) {
        explicit_bzero(attempt->secrets.data, attempt->secrets.length);
    }
    free(attempt->secrets.data);
    *attempt = (struct hr_attempt){0};
}
