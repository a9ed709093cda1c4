/* Which checksum goes with the bodies of an upload, and how S3's requests spell it. */
#ifndef HR_REMOTE_STORES_S3_CHECKSUM_H
#define HR_REMOTE_STORES_S3_CHECKSUM_H

#include "remote/http/object.h"
#include "remote/stores/s3/md5.h"

enum hr_checksum_kind {
    HR_CHECKSUM_MD5,
    HR_CHECKSUM_CRC32
};

/* In base64. */
struct hr_checksum {
    char text[25];
};

/* How much it matters to the object's server that the checksum is CRC-32. */
enum hr_crc32_support {
    HR_CRC32_UNKNOWN, /* it may ignore or refuse one */
    HR_CRC32_VERIFIED,
    HR_CRC32_REQUIRED
};

/* It sends no request. */
enum hr_crc32_support hr_crc32_support_of(const struct hr_object *object);

struct hr_checksum hr_checksum_of_md5(const struct hr_md5 *digest);
struct hr_checksum hr_checksum_of_crc32(uint32_t crc);

/* Adds the headers that announce the parts' checksums when an upload is created. */
void hr_checksum_announce(const struct hr_object *object, enum hr_checksum_kind kind,
                          struct hr_text *headers);

/* Adds the headers that carry a body's checksum, unless the caller's own go in its place. */
void hr_checksum_add_headers(const struct hr_object *object, enum hr_checksum_kind kind,
                             const struct hr_checksum *checksum, bool is_part,
                             struct hr_text *headers);

#endif
