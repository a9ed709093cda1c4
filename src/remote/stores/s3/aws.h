/* What AWS's variables and profile files say about the server. */
#ifndef HR_REMOTE_STORES_S3_AWS_H
#define HR_REMOTE_STORES_S3_AWS_H

#include "base/text.h"
#include "remote/http/access.h"

/* Which of AWS's own hosts serves a region. */
struct hr_aws_variant {
    bool is_fips;
    bool is_dual_stack;
    bool is_region_assumed; /* nothing names one, so the keys may */
};

/*
 * Fills in the unset options: the region, the certificates, the addressing style if one is
 * configured, and the endpoint unless that is AWS's own. Fails if the endpoint is in doubt.
 */
int hr_aws_complete(hr_remote *access, struct hr_aws_variant *variant);

/* Adds the name of S3's host, without a bucket. */
void hr_aws_add_host(struct hr_text *url, const char *region, struct hr_aws_variant variant);

#endif
