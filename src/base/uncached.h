/* A copy into memory that no CPU will read soon. */
#ifndef HR_BASE_UNCACHED_H
#define HR_BASE_UNCACHED_H

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define HR_CACHE_LINE 64

/* Below this the fence costs more than the cache gains. */
#define HR_MIN_UNCACHED_COPY 4096

/* As memcpy, but the destination is not first fetched into the cache, and displaces nothing. */
static inline void hr_copy_uncached(char *to, const char *from, size_t size)
{
    size_t done = 0;
#ifdef __SSE2__
    if (size >= HR_MIN_UNCACHED_COPY) {
        done = -(uintptr_t)to % HR_CACHE_LINE;
        memcpy(to, from, done);
        for (size_t end = size - ((size - done) % HR_CACHE_LINE); done < end;
             done += sizeof(__m128i)) {
            _mm_stream_si128((__m128i *)(to + done),
                             _mm_loadu_si128((const __m128i *)(from + done)));
        }
        _mm_sfence();
    }
#endif
    memcpy(to + done, from + done, size - done);
}

#endif
