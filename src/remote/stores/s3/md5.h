/*
 * MD5, the one checksum of an upload that every S3 server verifies. Each of its steps needs the one
 * before, so a core is only kept busy by hashing several messages at once, one in each vector lane.
 */
#ifndef HR_REMOTE_STORES_S3_MD5_H
#define HR_REMOTE_STORES_S3_MD5_H

#include <stddef.h>
#include <stdint.h>

#define HR_MD5_LANES 16

/* In base64, as the header Content-MD5 has it. */
struct hr_md5 {
    char text[25];
};

/* Messages that are cut from one run of bytes. All but the last have `message_size` of them. */
struct hr_md5_input {
    int (*read)(void *argument, uint64_t offset, char *bytes, size_t count);
    void *argument;
    uint64_t offset;
    uint64_t end;
    uint64_t message_size;
    size_t count; /* from 1 to HR_MD5_LANES */
};

/* Gives a digest for each message. Thread-safe. Errors: those of `read`, and -ENOMEM. */
int hr_md5_compute(const struct hr_md5_input *input, struct hr_md5 *digests);

#endif
