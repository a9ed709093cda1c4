#include "base/crc32.h"

#include <isa-l/crc.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/symbol.h"

/* In a CRC the highest bit is the coefficient of x^0, and the lowest that of x^31. */
#define ONE 0x80000000U
#define X_TO_THE_8 (ONE >> 8)
#define X_TO_THE_32 0xEDB88320U /* modulo the CRC's polynomial */

static _Atomic(__typeof__(crc32_gzip_refl) *) compute;

int hr_crc32_load(void)
{
    if (compute != NULL) {
        return 0;
    }
    void *library = dlopen(HR_CARRIED_LIBRARY("isal.so.2"), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    __typeof__(crc32_gzip_refl) *found;
    if (library == NULL || !hr_find_function(library, "crc32_gzip_refl", (void *)&found)) {
        return hr_fail(HR_ERROR_SYSTEM, ELIBACC, "its checksums need libisal2: %s", dlerror());
    }
    compute = found;
    return 0;
}

uint32_t hr_crc32(const void *bytes, size_t count)
{
    return hr_crc32_add(0, bytes, count);
}

uint32_t hr_crc32_add(uint32_t crc, const void *bytes, size_t count)
{
    return atomic_load(&compute)(crc, bytes, count);
}

static uint32_t multiply(uint32_t one, uint32_t other)
{
    uint32_t product = 0;
    for (; one != 0; one <<= 1) {
        product ^= (one & ONE) != 0 ? other : 0;
        other = (other >> 1) ^ ((other & 1) != 0 ? X_TO_THE_32 : 0);
    }
    return product;
}

/* Each byte that follows multiplies the CRC by x^8. */
uint32_t hr_crc32_share(uint32_t crc, uint64_t bytes_after)
{
    for (uint32_t power = X_TO_THE_8; bytes_after != 0; bytes_after >>= 1) {
        crc = (bytes_after & 1) != 0 ? multiply(crc, power) : crc;
        power = multiply(power, power);
    }
    return crc;
}
