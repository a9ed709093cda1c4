/* Tells URLs from paths, and which parts of a URL may be shown. */
#ifndef HR_BASE_LOCATION_H
#define HR_BASE_LOCATION_H

#include "headrace/remote.h"

enum hr_scheme {
    HR_SCHEME_NONE,
    HR_SCHEME_HTTP,
    HR_SCHEME_HTTPS,
    HR_SCHEME_S3,
    HR_SCHEME_WEBHDFS,
    HR_SCHEME_SWEBHDFS
};

/* scheme://[user@]host/path[?query][#fragment]. Each part points into the text. */
struct hr_location {
    enum hr_scheme scheme;
    const char *authority; /* the user and the host */
    const char *host;      /* with its port */
    const char *path;
    const char *path_end; /* in an s3 URL, ? and # are part of the key */
    const char *query_end;
};

/* With HR_SCHEME_NONE, all of the text is the path. */
struct hr_location hr_locate(const char *text);

/* Does hr_redact, in place, to each name in the message that stands in single quotes. */
void hr_redact_quoted(char *message);

#endif
