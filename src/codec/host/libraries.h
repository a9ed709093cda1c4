/* The libraries behind the table of decoder.c. Each is loaded at first use. */
#ifndef HR_CODEC_HOST_LIBRARIES_H
#define HR_CODEC_HOST_LIBRARIES_H

#include <stddef.h>

#include "codec/coded.h"

/* For a list of functions: a struct's members, and their names in the same order. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the second use is a declarator. */
#define HR_FUNCTION_MEMBER(name) __typeof__(name) *name;
#define HR_FUNCTION_NAME(name) #name,

struct hr_library {
    const char *soname;
    const char *package; /* Debian's, for the message if the library is missing */
    const char *names[8];
    const void *_Atomic functions; /* their struct, once it is loaded */
};

/* Thread-safe. Errors: -ELIBACC and -ENOMEM. */
int hr_library_load(struct hr_library *library);

int hr_snappy_load(void);
void hr_snappy_decode(struct hr_coded *stream);

int hr_lz4_load(void);
void hr_lz4_decode(struct hr_coded *stream);
void hr_hadoop_lz4_decode(struct hr_coded *stream);

int hr_zstd_load(void);
void hr_zstd_decode(struct hr_coded *stream);

int hr_deflate_load(void);
void hr_deflate_decode(struct hr_coded *stream);
void hr_zlib_decode(struct hr_coded *stream);
void hr_gzip_decode(struct hr_coded *stream);

int hr_brotli_load(void);
void hr_brotli_decode(struct hr_coded *stream);

void hr_lzo_decode(struct hr_coded *stream);

#endif
