/* For headers that are compiled both as C and as CUDA. */
#ifndef HR_BASE_PORTABLE_H
#define HR_BASE_PORTABLE_H

#include <stdbool.h>
#include <stdint.h>

/* The second is for rare paths, which should not swell their callers. */
#ifdef __CUDACC__
#define HR_INLINE static __device__ __forceinline__
#define HR_OUTLINE static __device__ __noinline__
#define hr_leading_zeros(word) __clzll(word)
#define hr_trailing_zeros(word) (__ffsll((long long)(word)) - 1)
#define HR_NEEDS_ALIGNED_LOADS
#else
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define HR_INLINE static inline /* with their checks, forcing it makes a build take minutes */
#else
#define HR_INLINE static inline __attribute__((always_inline))
#endif
#define HR_OUTLINE static __attribute__((noinline, unused))
#define hr_leading_zeros(word) __builtin_clzll(word)
#define hr_trailing_zeros(word) __builtin_ctzll(word)
#endif

typedef unsigned __int128 hr_uint128;

#endif
