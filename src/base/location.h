/* Tells URLs from paths, and which parts of a URL may be shown. */
#ifndef HR_BASE_LOCATION_H
#define HR_BASE_LOCATION_H

#include "headrace/remote.h"

enum hr_scheme {
    HR_SCHEME_NONE,
    HR_SCHEME_HTTP,
    HR_SCHEME_HTTPS,
    HR_SCHEME_S3,
    HR_SCHEME_HF,
    HR_SCHEME_WEBHDFS,
    HR_SCHEME_SWEBHDFS,
    HR_SCHEME_GS,
    HR_SCHEME_GCS,
    HR_SCHEME_AZ, /* this and all that follow are Azure's */
    HR_SCHEME_ABFS,
    HR_SCHEME_ABFSS,
    HR_SCHEME_WASB,
    HR_SCHEME_WASBS
};

/* scheme://[user@]host/path[?query][#fragment]. Each part points into the text. */
struct hr_location {
    enum hr_scheme scheme;
    bool is_bucket;        /* the host is a bucket's name, and the path is an unescaped key */
    const char *authority; /* the user and the host */
    const char *host;      /* with its port */
    const char *path;
    const char *path_end; /* in a bucket, ? and # are part of the key, but for Azure's SAS */
    const char *query_end;
};

/* With HR_SCHEME_NONE, all of the text is the path. */
struct hr_location hr_locate(const char *text);

bool hr_path_ends_with(const struct hr_location *url, const char *suffix);

/* The start of the query parameter after `at`, or of the first for NULL. NULL after the last. */
const char *hr_next_parameter(const struct hr_location *url, const char *at);

/* Whether a path is such as ftp://host, or s3:/bucket from pathlib, and no folder has that name. */
bool hr_is_mistaken_url(const char *path);

/* Does hr_redact, in place, to each name in the message that stands in single quotes. */
void hr_redact_quoted(char *message);

#endif
