/*
 * The certificates to trust, shared by all connections. libcurl would parse the whole bundle for
 * each, which takes 50 ms with OpenSSL 3.
 */
#ifndef HR_REMOTE_HTTP_TRUST_H
#define HR_REMOTE_HTTP_TRUST_H

#include "remote/http/curl.h"

/*
 * Has the handle trust that bundle, or the system's for NULL, and resume the TLS sessions of
 * others that did. False if libcurl refuses an option. Thread-safe.
 */
bool hr_trust_apply(CURL *handle, const char *ca_file);

#endif
