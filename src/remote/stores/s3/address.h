/* Where a bucket is, and what its server's refusals have taught. Everything is thread-safe. */
#ifndef HR_REMOTE_STORES_S3_ADDRESS_H
#define HR_REMOTE_STORES_S3_ADDRESS_H

#include "remote/http/object.h"
#include "remote/stores/s3/aws.h"

#define HR_S3_REGION_SIZE 64

/* An S3 object's `state`. A reply on any thread may change it, so read it with hr_s3_place_of. */
struct hr_s3_place {
    uint64_t id;                   /* a hash of the bucket and of how it was configured */
    struct hr_aws_variant variant; /* its hosts count only without an endpoint */
    char region[HR_S3_REGION_SIZE];
    bool is_in_host;      /* the bucket is named there, and not in the path */
    int64_t clock_offset; /* the seconds by which the server's clock is ahead */
};

/* Sets the object's state, from its completed options. */
int hr_s3_place_object(struct hr_object *object, struct hr_aws_variant variant);

struct hr_s3_place hr_s3_place_of(const struct hr_object *object);

/* True if the object's region was only assumed, and is now this one. */
bool hr_s3_suggest_region(const struct hr_object *object, const char *region);

/* The store's hooks. */
void hr_s3_address(const struct hr_object *object, const char *parameters, struct hr_text *url);
bool hr_s3_relocate(struct hr_object *object, const struct hr_reply *refusal, unsigned *tried);

/* Adds to the thread's error, if the refusal may be of the path but does not say so. */
void hr_s3_suggest_style(const struct hr_exchange *exchange);

#endif
