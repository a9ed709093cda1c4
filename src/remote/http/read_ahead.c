#include "remote/http/read_ahead.h"

#include "remote/http/openssl.h"

/* Four records. OpenSSL 3.0 moves the rest of its buffer after each, so more would be slower. */
#define BUFFER_SIZE (66 * HR_KIB)

static bool steers(void)
{
    return hr_openssl != NULL && hr_openssl->passes_each_record;
}

void hr_tls_prepare_read_ahead(void *context)
{
    if (steers()) {
        hr_openssl->SSL_CTX_set_default_read_buffer_len(context, BUFFER_SIZE);
    }
}

/*
 * Such a libcurl waits for the socket even while OpenSSL holds whole records. So reading ahead
 * ends well before the body does, while the socket is sure to have more.
 */
void hr_tls_steer_read_ahead(struct hr_exchange *exchange)
{
    struct hr_attempt *attempt = &exchange->attempt;
    /* The hub's compressed replies count as chunked, and have the length of what they decode to. */
    bool has_wire_length = exchange->reply.length != HR_UNKNOWN && !exchange->reply.is_chunked;
    bool is_wanted =
        steers() && has_wire_length && attempt->body_end - attempt->position > 2 * BUFFER_SIZE;
    if (is_wanted == attempt->reads_ahead) {
        return;
    }
    attempt->reads_ahead = is_wanted;
    struct curl_tlssessioninfo *session = NULL;
    hr_curl.easy_getinfo(attempt->handle, CURLINFO_TLS_SSL_PTR, &session);
    if (session != NULL && session->backend == CURLSSLBACKEND_OPENSSL &&
        session->internals != NULL) {
        hr_openssl->SSL_set_read_ahead(session->internals, is_wanted);
    }
}
