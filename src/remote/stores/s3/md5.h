/*
 * MD5, the one checksum of an upload that every S3 server verifies. Each of its steps needs the one
 * before, so a core is only kept busy by hashing several messages at once, one in each vector lane.
 */
#ifndef HR_REMOTE_STORES_S3_MD5_H
#define HR_REMOTE_STORES_S3_MD5_H

#include <stddef.h>
#include <stdint.h>

#define HR_MD5_LANES 16
#define HR_MD5_BLOCK 64

/* One message's state. After hr_md5_finish, its bytes are the digest. */
struct hr_md5 {
    uint32_t words[4];
};

struct hr_md5 hr_md5_start(void);

/* Adds `size` bytes, in whole blocks, to each of up to HR_MD5_LANES messages. */
void hr_md5_add(struct hr_md5 *states, const char *const *bytes, size_t count, size_t size);

/* `tail` has what follows the last whole block of a message of `size` bytes. */
void hr_md5_finish(struct hr_md5 *state, const char *tail, uint64_t size);

#endif
