/* The CRC-32 of ZIP, gzip and S3, through ISA-L. Everything here is thread-safe. */
#ifndef HR_BASE_CRC32_H
#define HR_BASE_CRC32_H

#include <stddef.h>
#include <stdint.h>

/* Loads the library, or gives -ELIBACC. */
int hr_crc32_load(void);

/* Only after hr_crc32_load has succeeded. */
uint32_t hr_crc32(const void *bytes, size_t count);

/* The same for bytes that follow those whose CRC is `crc`. */
uint32_t hr_crc32_add(uint32_t crc, const void *bytes, size_t count);

/*
 * What a piece with that CRC adds to the CRC of a whole in which `bytes_after` follow it. The
 * whole's is the XOR of its pieces' shares, so they can be hashed in any order.
 */
uint32_t hr_crc32_share(uint32_t crc, uint64_t bytes_after);

#endif
