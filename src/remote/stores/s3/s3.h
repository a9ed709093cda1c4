/* What the requests for an S3 object must know about its bucket. */
#ifndef HR_REMOTE_STORES_S3_S3_H
#define HR_REMOTE_STORES_S3_S3_H

#include "remote/http/object.h"

/*
 * Whether the object is in a directory bucket of S3 Express. Such a bucket takes no Content-MD5,
 * lists its keys unsorted, and lists only by prefixes that end in a slash.
 */
bool hr_s3_is_express(const struct hr_object *object);

/* The store's hook. */
int hr_s3_sign(const struct hr_object *object, const char *method, const char *url,
               const hr_credentials *keys, struct hr_text *headers);

#endif
