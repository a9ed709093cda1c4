/* Makes a server's words fit to show: it may echo anything that it was sent. */
#ifndef HR_REMOTE_HTTP_SECRETS_H
#define HR_REMOTE_HTTP_SECRETS_H

#include "remote/http/access.h"

/* `secrets` is a list with a newline after each. These add to it. */

void hr_secrets_add_keys(struct hr_text *secrets, const hr_credentials *keys);

/* The password and the query's values, but for those of `parameters`. Either may be NULL. */
void hr_secrets_add_url(struct hr_text *secrets, const char *url, const char *parameters);

/* The value of "name:value", unless it is one of a few public words. */
void hr_secrets_add_header(struct hr_text *secrets, const char *line);

/*
 * Adds about `most` bytes of `words` at most, as valid UTF-8 on one line. Each word that holds a
 * secret, a long part of one, or a signature becomes ***, and a URL loses its query.
 */
void hr_secrets_censor(const struct hr_text *secrets, const char *words, size_t most,
                       struct hr_text *shown);

#endif
