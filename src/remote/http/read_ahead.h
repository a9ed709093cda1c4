/*
 * Has OpenSSL take several TLS records from a socket at a time, in place of two system calls for
 * each. It serves libcurl before 8.6: later ones may call back too late to stop it, and from 8.15
 * on they read ahead themselves.
 */
#ifndef HR_REMOTE_HTTP_READ_AHEAD_H
#define HR_REMOTE_HTTP_READ_AHEAD_H

#include "remote/http/exchange.h"

/* For a new connection's SSL_CTX. */
void hr_tls_prepare_read_ahead(void *context);

/* Call it whenever bytes of a range's body have come. */
void hr_tls_steer_read_ahead(struct hr_exchange *exchange);

#endif
