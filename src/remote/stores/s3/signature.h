/*
 * Signs an S3 request with AWS Signature Version 4. libcurl's own signer leaves out headers that
 * S3 requires in the releases that common distributions have.
 */
#ifndef HR_REMOTE_STORES_S3_SIGNATURE_H
#define HR_REMOTE_STORES_S3_SIGNATURE_H

#include <time.h>

#include "base/text.h"
#include "remote/http/access.h"

struct hr_signing {
    const char *method;
    const char *url; /* in canonical form: escaped, with its parameters sorted and each with an = */
    const char *region;
    const hr_credentials *keys;
    time_t now;
    bool is_express;
    bool is_in_session; /* the keys are from S3 Express's CreateSession */
};

/* Adds to the request's headers those that sign it. Each is "name:value" and a newline. */
int hr_sign(const struct hr_signing *request, struct hr_text *headers);

#endif
