/* S3's operations. Each answers a request, and returns whether the connection can go on. */
#ifndef BENCH_S3_H
#define BENCH_S3_H

#include "http.h"

#define XML_START "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
#define XML_NAMESPACE " xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\""
#define XML_DATE "%Y-%m-%dT%H:%M:%S.000Z"

/* Whether replies confirm x-amz-checksum headers. Older servers pass over them. */
extern bool knows_checksums;

void print_element(FILE *stream, const char *name, const char *value);

/* For HEAD too. */
bool get_object(struct request *request);
bool list_objects(struct request *request);

bool put_object(struct request *request);
bool create_upload(struct request *request);
bool upload_part(struct request *request);
bool complete_upload(struct request *request);
bool abort_upload(struct request *request);
bool list_uploads(struct request *request);

#endif
