/* Which of the caller's headers each S3 request carries. S3 refuses many of them out of place. */
#ifndef HR_REMOTE_STORES_S3_HEADERS_H
#define HR_REMOTE_STORES_S3_HEADERS_H

#include "remote/http/object.h"

/* Adds the headers that a customer key needs beside it, where they are left out. */
int hr_s3_complete_headers(hr_remote *access);

/* Removes the conditions and checksums, which can be true of only one object. */
void hr_s3_drop_conditions(hr_remote *access);

/* The store's hook. */
void hr_s3_add_headers(const struct hr_object *object, const char *method, const char *parameters,
                       struct hr_text *headers);

#endif
