/* Writes and compares URLs. */
#ifndef HR_REMOTE_HTTP_URL_H
#define HR_REMOTE_HTTP_URL_H

#include "base/location.h"
#include "base/text.h"

static inline bool hr_url_is_http(const struct hr_location *url)
{
    return url->scheme == HR_SCHEME_HTTP || url->scheme == HR_SCHEME_HTTPS;
}

/* What is to be percent-encoded. */
enum hr_escape {
    HR_ESCAPE_STRAYS, /* only what no URL may hold, such as spaces; the text is a URL already */
    HR_ESCAPE_PATH,   /* all but slashes and what RFC 3986 leaves unreserved */
    HR_ESCAPE_VALUE   /* all but what RFC 3986 leaves unreserved */
};

void hr_url_append(struct hr_text *url, const char *start, const char *end, enum hr_escape escape);
void hr_url_add(struct hr_text *url, const char *text, enum hr_escape escape);

/*
 * Undoes percent-encoding in place. With `is_form`, a + stands for a space. A % without two digits
 * stays. False if the result would hold a zero byte.
 */
bool hr_url_decode(struct hr_text *text, bool is_form);

/* Adds a ? and the parameters, which are escaped already. Ignores NULL. */
void hr_url_add_query(struct hr_text *url, const char *parameters);

/* Fails unless it is an http or https URL with no user or query. `name` says where it is from. */
int hr_url_check_endpoint(const char *endpoint, const char *name);

/* Whether the scheme, the host and the port are the same. */
bool hr_url_same_origin(const char *one, const char *other);

/* Whether a request to it is encrypted, or stays on this machine. */
bool hr_url_is_private(const char *url);

/* Adds the URL of the file `name` in the folder that is the first `length` bytes of `url`. */
void hr_url_add_child(struct hr_text *child, const char *url, size_t length, const char *name);

/* The length of the URL up to and with the last slash of its path. */
size_t hr_url_folder_length(const char *url);

#endif
