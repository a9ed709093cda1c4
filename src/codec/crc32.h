/* The CRC-32 of ZIP and gzip, through ISA-L. Everything here is thread-safe. */
#ifndef HR_CODEC_CRC32_H
#define HR_CODEC_CRC32_H

#include <stddef.h>
#include <stdint.h>

/* Loads the library, or gives -ELIBACC. */
int hr_crc32_load(void);

/* Only after hr_crc32_load has succeeded. */
uint32_t hr_crc32(const void *bytes, size_t count);

/*
 * What a piece with that CRC adds to the CRC of a whole in which `bytes_after` follow it. The
 * whole's is the XOR of its pieces' shares, so they can be hashed in any order.
 */
uint32_t hr_crc32_share(uint32_t crc, uint64_t bytes_after);

#endif
